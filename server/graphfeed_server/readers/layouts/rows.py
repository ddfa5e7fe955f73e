"""Describes columns, whose first dimension counts the samples, and turns them into those samples."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPE_NAMES
from graphfeed_protos.text import printable

from ...limits import MAX_DIMENSIONS
from ...memory import require
from ..samples import CHUNK_SAMPLES, SLICED_AT_ONCE, LateTensor, bytes_of, damaged, slices_of

PYTHON_REMEDY = "or build the samples in a Python function and serve it as FILE.py:NAME."


def is_array(value: Any) -> bool:
    return isinstance(value, (np.ndarray, LateTensor))


def length_of(value: Any) -> int | None:
    """None for what has no rows."""
    if is_array(value):
        return value.shape[0] if value.shape else None
    return len(value) if isinstance(value, (list, tuple)) else None


def kind_of(value: Any) -> tuple[int, str]:
    """Its dimensions and innermost type: equal across one dataset's samples. It never loads a tensor."""
    for depth in range(MAX_DIMENSIONS):
        if type(value) is LateTensor:
            return depth + len(value.shape), value.dtype
        if isinstance(value, np.ndarray) and value.dtype != object:
            return depth + value.ndim, DTYPE_NAMES.get(value.dtype, value.dtype.kind)
        if length_of(value) is None:
            break
        value = next((item for item in value if item is not None and length_of(item) != 0), 0)
    if isinstance(value, dict):
        return depth, "mapping"
    return depth, "number" if isinstance(value, (int, float)) else type(value).__name__


def shape_of(value: Any) -> tuple[int, ...]:
    """Of nested lists, by their first items."""
    lengths: tuple[int, ...] = ()
    while not is_array(value) and length_of(value) and len(lengths) < MAX_DIMENSIONS:
        lengths, value = (*lengths, len(value)), value[0]
    return lengths + (value.shape if is_array(value) else ())


def listed(items: Iterable[Any]) -> str:
    shown = [printable(str(item)[:60]) for item in islice(items, 7)]
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "")


def python_values(array: np.ndarray) -> Any:
    try:
        return array.tolist()
    except SystemError:  # how numpy reports a character beyond Unicode
        raise damaged("an array of strings is not text") from None


def rows_of(column: Any) -> Iterable[Any]:
    if not is_array(column):
        return column
    if (count := column.shape[0]) > CHUNK_SAMPLES:
        require(8 * count)  # an array with no elements can claim any number of rows
    if type(column) is LateTensor:
        step = min(max(SLICED_AT_ONCE * count // max(bytes_of(column), 1), 1), CHUNK_SAMPLES)
        return (row for part in slices_of(column, [*range(0, count, step), count], 0) for row in rows_of(part))
    if column.dtype.names and column.dtype not in DTYPE_NAMES:
        return dict_rows({name: column[name] for name in column.dtype.names})
    if column.dtype.kind in "OSUT":
        starts = range(0, len(column), CHUNK_SAMPLES)
        return (row for start in starts for row in python_values(column[start : start + CHUNK_SAMPLES]))
    if not column.dtype.isnative:
        require(column.nbytes)
        column = column.astype(column.dtype.newbyteorder("="))
    return (column[row, ...] for row in range(len(column)))  # the dots keep a scalar an array


def dict_rows(columns: dict[Any, Any]) -> Iterator[dict[Any, Any]]:
    return (dict(zip(columns, row)) for row in zip(*map(rows_of, columns.values())))
