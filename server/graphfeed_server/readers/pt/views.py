"""Tensors as views of a file's records: checked, cut into work of a bounded size, and copied."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from graphfeed_protos.errors import LoadError

from ... import memory
from ...limits import MAX_DIMENSIONS, MAX_ELEMENTS
from ...native import compiled, copy_bytes
from ..samples import TensorArray, damaged

PIECE_BYTES = 4 << 20


class Views(NamedTuple):
    """Tensors of one dtype and rank. Offsets and strides count elements."""

    records: np.ndarray
    offsets: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray

    def chosen(self, which: Any) -> "Views":
        return Views(*(part[which] for part in self))

    def compact(self) -> "Views":
        """For keeping millions, and not for arithmetic."""
        return Views(*(part.astype(np.min_scalar_type(part.max(initial=0))) for part in self))

    def wide(self) -> "Views":
        return Views(*(part.astype(np.int64) for part in self))


def matrix(rows: Sequence[Sequence[int]], width: int) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * width).reshape(len(rows), width)


def view_of(storage: np.ndarray, dtype: np.dtype, offset: int, shape: Any, strides: Any) -> TensorArray:
    """A tensor over the bytes of its storage. numpy checks that it lies within them."""
    if 0 in shape:
        return TensorArray(shape, dtype)
    return TensorArray(shape, dtype, storage, offset * dtype.itemsize, [step * dtype.itemsize for step in strides])


def require_room_for(view: np.ndarray, storage: np.ndarray) -> None:
    if view.nbytes > storage.nbytes + PIECE_BYTES:  # with a stride of 0, whoever copies it needs more than the file
        memory.require(2 * view.nbytes)


def pieces_of(view: np.ndarray) -> Iterator[np.ndarray]:
    """Small views that, each read row-major, give the whole one after another."""
    if view.nbytes <= PIECE_BYTES:
        yield view
    elif len(view) == 1:
        yield from pieces_of(view[0])
    else:
        rows = max(PIECE_BYTES // (view.nbytes // len(view)), 1)
        for start in range(0, len(view), rows):
            yield from pieces_of(view[start : start + rows])


def in_file_order(views: Views) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of views of the very same bytes, as the file has them, and for each view, its set."""
    every = np.arange(len(views.records))
    later_record, same_record = np.diff(views.records) > 0, np.diff(views.records) == 0
    if (later_record | (same_record & (np.diff(views.offsets) > 0))).all():
        return every, every
    order = np.lexsort([*views.strides.T, *views.shapes.T, views.offsets, views.records])
    is_first = every == 0
    for column in (views.records, views.offsets, *views.shapes.T, *views.strides.T):
        is_first[1:] |= np.diff(column[order]) != 0
    sets = np.empty_like(every)
    sets[order] = np.cumsum(is_first) - 1
    return order[is_first], sets


def check_bounds(views: Views, capacities: np.ndarray) -> None:
    if views.offsets.ndim != 1 or any(numbers.size and numbers.min() < 0 for numbers in views[1:]):
        raise damaged("a tensor has a broken description")
    shapes = views.shapes.astype(np.float64)  # products of integers could wrap around
    if shapes.shape[1] > MAX_DIMENSIONS or (np.maximum(shapes, 1).prod(1) > MAX_ELEMENTS).any():
        raise LoadError(
            f"a tensor has more than {MAX_ELEMENTS:,} elements or {MAX_DIMENSIONS} dimensions.\n"
            "Check that this file is a dataset, and save it again."
        )
    last = views.offsets + ((shapes - 1) * views.strides).sum(1)
    if ((last >= capacities) & shapes.all(1)).any():
        raise damaged("a tensor reaches past the end of its data")


@compiled
def walk(
    sources: np.ndarray, shapes: np.ndarray, steps: np.ndarray, itemsize: int, out: int, block: int, marks: np.ndarray
) -> None:
    """Copies views that are not empty to `out`, row-major and end to end. Their `steps` count bytes.

    If `out` is 0 it reads nothing, and marks each block that they touch. `sources` then count from the file's start.
    """
    counters = np.zeros(shapes.shape[1], np.int64)
    for view in range(len(sources)):
        outer, run = shapes.shape[1], itemsize  # the dimensions from `outer` on are one contiguous run
        while outer and (steps[view, outer - 1] == run or shapes[view, outer - 1] == 1):
            outer -= 1
            run *= shapes[view, outer]
        source, axis, marked, marked_end = sources[view], 0, 0, 0
        while axis >= 0:
            if out:
                copy_bytes(out, source, run)
                out += run
            elif source < marked or source + run > marked_end:
                first, last = source // block, (source + run - 1) // block + 1
                marks[first:last], marked, marked_end = True, first * block, last * block
            axis = outer - 1
            while axis >= 0:
                counters[axis] += 1
                source += steps[view, axis]
                if counters[axis] < shapes[view, axis]:
                    break
                source -= counters[axis] * steps[view, axis]
                counters[axis] = 0
                axis -= 1
