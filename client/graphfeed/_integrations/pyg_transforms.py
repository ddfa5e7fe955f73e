"""PyG's transforms are written for one graph. Given a batch, they raise no error, and treat it as one large graph."""

import sys
import warnings
from typing import Any


def warn_of_pyg_transform(transform: Any) -> None:
    if found := _find(transform):
        warnings.warn(
            f"graphfeed: transform= gets a whole batch, so PyG's {type(found).__name__} would treat all its graphs as "
            "one: one draw, one centre, and new edges between graphs. Pass it as sample_transform= instead.",
            stacklevel=3,
        )


def _find(transform: Any) -> Any:
    """Also inside a `partial`, a bound method, or another library's `Compose`."""
    pyg = sys.modules.get("torch_geometric.transforms")
    if not pyg or transform is None:
        return None
    transform = getattr(transform, "__self__", getattr(transform, "func", transform))
    parts = getattr(transform, "transforms", None) if callable(transform) else None
    candidates = [transform, *(parts if isinstance(parts, list | tuple) else ())]
    return next((each for each in candidates if isinstance(each, pyg.BaseTransform)), None)
