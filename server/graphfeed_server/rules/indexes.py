"""Index fields: checked against their graphs' nodes, then stored in the narrowest integer type."""

import numpy as np

from ..native import address_of, compiled, copy_bytes, load8, load16, load32, load64
from ..store.buffer import Buffer
from ..store.columns import Context
from ..store.faults import Faults
from ..store.shared_data import distinct_runs
from .leaves import Leaf

_BLOCK = 1 << 20


def extremes_of(leaf: Leaf, axis: int) -> np.ndarray:
    """For each sample: its lowest value, the highest of its first row, and the highest of the other rows."""
    sizes = leaf.shapes.prod(1)
    first, which = distinct_runs(leaf.starts, sizes)
    data = leaf.data
    rows = int(leaf.shapes[:, 1 - axis].max()) if leaf.ndim == 2 else 1
    return _extremes(
        address_of(data),
        data.itemsize,
        data.dtype.kind == "i",
        leaf.starts[first],
        sizes[first],
        max(rows, 1),
        axis == 0,
    )[which]


def check_range(name: str, extremes: np.ndarray, counts: list[np.ndarray], faults: Faults) -> None:
    """`counts` has the nodes that the first row refers to, then those of the others."""
    lowest, highest = extremes[:, 0], extremes[:, 1:]

    def problem(at: int) -> str:
        if lowest[at] < 0:
            return f"refers to node {lowest[at]}, but nodes are counted from 0."
        end = int(highest[at, 0] < counts[0][at])
        return f"refers to node {highest[at, end]}, but the graph has {counts[end][at]} nodes."

    wrong = (lowest < 0) | (highest[:, 0] >= counts[0]) | (highest[:, 1] >= counts[1])
    faults.samples(np.flatnonzero(wrong & faults.kept(len(wrong))), name, problem)


def narrowed(leaf: Leaf, largest: int, context: Context) -> np.ndarray:
    """Frees the wide data as it goes."""
    wide, dtype = leaf.data, np.min_scalar_type(max(largest, 0))
    if dtype.itemsize == wide.itemsize:
        return wide.view(dtype)
    buffer, released = Buffer(context.allocator), 0
    buffer.extend(len(wide) * dtype.itemsize, replaces_more=True)
    narrow = buffer.array(dtype)
    for start in range(0, len(wide), _BLOCK):
        np.copyto(narrow[start : start + _BLOCK], wide[start : start + _BLOCK], "unsafe")
        released = leaf.buffer.release(released, (start + _BLOCK) * wide.itemsize)
        context.progress.tick()
    return narrow


def transpose(data: np.ndarray, starts: np.ndarray, shapes: np.ndarray) -> None:
    """Every sample's matrix, in place."""
    first, _ = distinct_runs(starts, shapes.prod(1))
    scratch = np.empty(int(shapes.prod(1).max()), data.dtype)
    _transpose(address_of(data), address_of(scratch), data.itemsize, starts[first], shapes[first])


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
    for run in range(len(starts)):
        length = sizes[run] // rows
        lowest, step = 0, rows if interleaved else 1
        extremes[run, 1] = extremes[run, 2] = -1
        for row in range(rows):
            highest, at = -1, starts[run] + (row if interleaved else row * length)
            for _ in range(length):
                if itemsize == 8:
                    value = load64(data, at)
                else:
                    value = (
                        load32(data, at) if itemsize == 4 else load16(data, at) if itemsize == 2 else load8(data, at)
                    )
                    value = (value << shift) >> shift
                lowest, highest, at = min(lowest, value), max(highest, value), at + step
            extremes[run, 1 + min(row, 1)] = max(extremes[run, 1 + min(row, 1)], highest)
        extremes[run, 0] = lowest
    return extremes


@compiled
def _transpose(data: int, scratch: int, itemsize: int, starts: np.ndarray, shapes: np.ndarray) -> None:
    for run in range(len(starts)):
        matrix, rows, columns = data + starts[run] * itemsize, shapes[run, 0], shapes[run, 1]
        copy_bytes(scratch, matrix, rows * columns * itemsize)
        for row in range(rows):
            for column in range(columns):
                copy_bytes(
                    matrix + (column * rows + row) * itemsize,
                    scratch + (row * columns + column) * itemsize,
                    itemsize,
                )
