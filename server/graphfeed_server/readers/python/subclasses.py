"""Asks a PyG subclass's own `__inc__` and `__cat_dim__` about each attribute, so that they are never ignored."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_OVERRIDES = ("__inc__", "__cat_dim__", "num_nodes")
_STRANGE = np.empty(0, np.int64)


def is_pyg_graph(value: Any) -> bool:
    pyg = sys.modules.get("torch_geometric.data")
    return bool(pyg and isinstance(value, pyg.Data | pyg.HeteroData | pyg.TemporalData))


def counts_own_nodes(data: Any) -> bool:
    base = _base_of(data)
    return (
        not hasattr(data, "_global_store") and type(data).num_nodes is not base.num_nodes and data.num_nodes is not None
    )


def answers_of(data: Any, store: Any) -> dict[str, np.ndarray] | None:
    """What goes under SUBCLASS_ANSWERS. None for a class that batches as PyG's own do."""
    base, torch = _base_of(data), sys.modules["torch"]
    if all(getattr(type(data), name) is getattr(base, name) for name in _OVERRIDES):
        return None
    answers = {}
    for key, value in store.items():
        is_tensor = isinstance(value, torch.Tensor)
        if isinstance(value, Mapping | list | tuple) or (is_tensor and value.layout != torch.strided):
            if not _is_batched_as_usual(data, base, store, key, value):
                answers[key] = _STRANGE
        elif not isinstance(value, str | None):
            answer = _answer(data, store, key, value)
            if is_tensor or (answer[1:].any() and key != "num_nodes"):
                answers[key] = answer if is_tensor or isinstance(value, int) else _STRANGE
    return answers


def _base_of(data: Any) -> Any:
    pyg = sys.modules["torch_geometric.data"]
    return pyg.HeteroData if isinstance(data, pyg.HeteroData) else pyg.Data


def _answer(data: Any, store: Any, key: str, value: Any) -> np.ndarray:
    try:
        axis, increment = data.__cat_dim__(key, value, store), data.__inc__(key, value, store)
        steps = sys.modules["torch"].as_tensor(0 if increment is None else increment)
        ndim = getattr(value, "ndim", 0)
        code = 0 if axis is None or not ndim else 1 + range(ndim)[axis]
    except Exception:  # the user's code
        return _STRANGE
    # Two steps must be a column, one for each row of [2, E].
    is_for_rows = steps.numel() == 1 or (tuple(steps.shape) == (2, 1) and ndim == 2 and len(value) == 2)
    if not steps.any():
        return np.array([code, 0])
    if not is_for_rows or (steps < 0).any() or (steps % 1).any():
        return _STRANGE
    return np.array([code, *steps.flatten().tolist()], np.int64)


def _is_batched_as_usual(data: Any, base: Any, store: Any, key: str, value: Any) -> bool:
    """For sparse tensors and what is nested, where we honour no override."""
    torch = sys.modules["torch"]
    if isinstance(value, Mapping):
        return all(_is_batched_as_usual(data, base, store, *item) for item in value.items())
    if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor) for item in value[:1]):
        return all(_is_batched_as_usual(data, base, store, key, item) for item in value)
    if not isinstance(value, torch.Tensor | int | float):
        return True
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:  # which PyG never offsets
        return bool(data.__cat_dim__(key, value, store) == base.__cat_dim__(data, key, value, store))
    answers = [
        (kind.__cat_dim__(data, key, value, store), kind.__inc__(data, key, value, store))
        for kind in (type(data), base)
    ]
    return repr(answers[0]) == repr(answers[1])
