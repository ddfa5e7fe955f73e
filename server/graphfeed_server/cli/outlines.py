"""What a source holds under --samples-only, as a table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphfeed_common.contents import Collection, is_view, outline_to_json
from graphfeed_common.sample_types import SparseTensor
from graphfeed_common.store import kind_of
from graphfeed_protos.dtypes import DTYPE_NAMES

from ..memory import size_text
from ..options import child_name
from .tables import table

_MOST_ROWS = 40


class Row(NamedTuple):
    name: str
    holds: str
    bytes: int


def outline_summary(name: str, outline: Any) -> list[str]:
    rows = list(rows_of(outline))
    shown = [[row.name or "(all)", row.holds, size_text(row.bytes)] for row in rows[:_MOST_ROWS]]
    return [
        f"{name}: as saved, {size_text(_bytes_of(outline))}",
        *(table([["entry", "holds", "size"], *shown]) if rows else ()),
        *[f"  and {len(rows) - _MOST_ROWS:,} more"] * (len(rows) > _MOST_ROWS),
    ]


def rows_of(outline: Any, name: str = "") -> Iterator[Row]:
    """For its collections and arrays, and not for small values."""
    if isinstance(outline, Collection):
        count = outline.store.count - len(outline.store.skipped)
        yield Row(name, f"{count:,} samples" + " by id" * (outline.ids is not None), _bytes_of(outline))
    elif isinstance(outline, SparseTensor):
        yield Row(name, f"sparse {list(outline.shape)}", _bytes_of(outline))
    elif is_view(outline):
        yield Row(name, f"{DTYPE_NAMES[outline.dtype]} {list(outline.shape)}", outline.nbytes)
    elif kind_of(type(outline)):
        for key, item in outline.items() if isinstance(outline, dict) else enumerate(outline):
            yield from rows_of(item, child_name(name, key))


def _bytes_of(outline: Any) -> int:
    arrays: dict[int, np.ndarray] = {}
    outline_to_json(outline, lambda array: id(arrays.setdefault(id(array), array)))
    return sum(array.nbytes for array in arrays.values())
