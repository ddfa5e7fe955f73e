"""The lowest and highest values in each sample of an integer field."""

import numpy as np

from graphfeed_common.narrow import Coded

from ..native import address_of, compiled, load8, load16, load32, load64
from ..store.shared_data import distinct_parts, in_groups
from .tree import Leaf


def extremes_of(leaf: Leaf, axis: int) -> np.ndarray:
    """For each sample: its lowest value or 0, the highest of its first row, and the highest of the other rows."""
    rows = int(np.delete(leaf.shapes, axis, 1).prod(1).max()) if leaf.ndim > 1 else 1
    return _extremes_in_rows(leaf, max(rows, 1), interleaved=axis == 0)


def range_of(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """For each sample: its lowest value or 0, and its highest or -1."""
    extremes = _extremes_in_rows(leaf, 1, interleaved=False)
    return extremes[:, 0], extremes[:, 1]


def _extremes_in_rows(leaf: Leaf, rows: int, *, interleaved: bool) -> np.ndarray:
    sizes = leaf.shapes.prod(1) * bool(len(leaf.data))
    first, which = distinct_parts(leaf.starts, sizes)
    found = [np.empty((0, 3), np.int64)]
    for data, starts, lengths in in_groups(leaf.data, leaf.starts[first], sizes[first]):
        if isinstance(data, Coded):
            data, starts = data[starts[0] : starts[0] + lengths[0]], 0 * starts
        is_signed = data.dtype.kind == "i"
        found.append(_extremes(address_of(data), data.itemsize, is_signed, starts, lengths, rows, interleaved))
    return np.concatenate(found)[which]


@compiled
def _extremes(
    data: int,
    itemsize: int,
    signed: bool,
    starts: np.ndarray,
    sizes: np.ndarray,
    rows: int,
    interleaved: bool,
) -> np.ndarray:
    extremes = np.empty((len(starts), 3), np.int64)
    shift = 64 - 8 * itemsize if signed else 0
    for part in range(len(starts)):
        length = sizes[part] // rows
        lowest, step = 0, rows if interleaved else 1
        extremes[part, 1] = extremes[part, 2] = -1
        for row in range(rows):
            highest, at = -1, starts[part] + (row if interleaved else row * length)
            for _ in range(length):
                if itemsize == 8:
                    value = load64(data, at)
                else:
                    value = (
                        load32(data, at) if itemsize == 4 else load16(data, at) if itemsize == 2 else load8(data, at)
                    )
                    value = (value << shift) >> shift
                lowest, highest, at = min(lowest, value), max(highest, value), at + step
            extremes[part, 1 + min(row, 1)] = max(extremes[part, 1 + min(row, 1)], highest)
        extremes[part, 0] = lowest
    return extremes
