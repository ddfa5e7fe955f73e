"""Python numbers, and rectangles of them, rest as arrays. They wait encoded until every sample has been seen."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from graphfeed_common import stored_values
from graphfeed_common.store import Arrays
from graphfeed_protos.dtypes import DTYPES

from ..limits import MAX_DIMENSIONS
from ..readers.chunks import JoinedTensors
from .buffer import BYTE
from .columns import Columns
from .gatherers import ArrayGatherer, ValueGatherer, encoded_chunks
from .narrowing import decimals_of, narrowed

NUMBER_TYPES = frozenset([bool, int, float])


class _Rectangles(NamedTuple):
    """One chunk's values."""

    numbers: list[Any]
    types: set[type]
    nesting: tuple[str, ...]
    dims: list[np.ndarray]


def as_arrays(values: ValueGatherer, columns: Columns) -> Arrays | None:
    """None, unless every value is such a rectangle and comes back from the arrays just as it is."""
    if not values.encoder.is_plain or not (found := _survey(values)):
        return None
    dtype, nesting, marked = found
    arrays = ArrayGatherer(values.name, values.context, dtype, len(nesting))
    marks = {kind: bytearray() for kind in marked}
    for chunk, positions in _chunks(values):
        assert chunk
        shapes = np.zeros((len(positions), len(nesting)), np.int64)
        shapes[:, : len(chunk.dims)] = np.transpose(chunk.dims)
        arrays.add_joined(JoinedTensors(np.array(chunk.numbers, DTYPES[dtype]), shapes), positions)
        for kind, bits in marks.items():
            bits.extend(map(is_, map(type, chunk.numbers), repeat(kind)))
    values.buffer.release(0, values.buffer.size)

    form, context = arrays.form("python", columns), values.context
    form.nesting = nesting
    if isinstance(form.data, np.ndarray) and form.data.dtype == np.float64:
        form.decimals = decimals_of(form.data, context.progress)
    if form.decimals:
        form.data = narrowed(arrays.buffer.drained(), DTYPES["float32"], context.allocator, context.progress)
    if marks:
        form.marks = {kind.__name__: np.packbits(np.frombuffer(bits, BYTE)) for kind, bits in marks.items()}
        shapes = arrays.numbers()[2]
        form.mark_start = columns.starts(np.cumsum(shapes.prod(1)) - shapes.prod(1), shapes)
    return form


def _survey(values: ValueGatherer) -> tuple[str, tuple[str, ...], list[type]] | None:
    """The dtype, the nesting, and the types that are not the dtype's own."""
    types: set[type] = set()
    nestings: set[tuple[tuple[str, ...], bool]] = set()
    lowest = highest = 0
    for chunk, _ in _chunks(values):
        if not chunk:
            return None
        types |= chunk.types
        nestings.add((chunk.nesting, bool(chunk.numbers)))
        if int in chunk.types:
            integers = [each for each in chunk.numbers if type(each) is int] if float in chunk.types else chunk.numbers
            lowest, highest = min(lowest, min(integers)), max(highest, max(integers))
    longest = max((nesting for nesting, _ in nestings), key=len)
    # Empty lists may end before the full depth.
    if any(nesting != (longest if has_numbers else longest[: len(nesting)]) for nesting, has_numbers in nestings):
        return None
    widest = float if float in types else bool if types == {bool} else int
    exact = 2**53 if widest is float else 2**63
    if not -exact <= lowest <= highest < exact:
        return None
    dtype = {float: "float64", int: "int64", bool: "bool"}[widest]
    return dtype, longest, [kind for kind in (int, bool) if kind in types and kind is not widest]


def _chunks(values: ValueGatherer) -> Iterator[tuple[_Rectangles | None, Sequence[int]]]:
    every, starts, lengths = values.numbers()
    for packed, positions in encoded_chunks(values.buffer.array(BYTE), every, starts, lengths[:, 0]):
        values.context.progress.tick()
        yield _rectangles(stored_values.decode(packed, len(positions))), positions


def _rectangles(items: list[Any]) -> _Rectangles | None:
    """A level at a time, so that the work for each number runs in C."""
    counts = np.ones(len(items), np.int64)  # of each value's items at this level
    nesting: list[str] = []
    dims: list[np.ndarray] = []
    while not (types := set(map(type, items))) <= NUMBER_TYPES:
        if types not in ({list}, {tuple}) or len(dims) == MAX_DIMENSIONS:
            return None
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        sizes = lengths.take(np.cumsum(counts) - counts, mode="clip") * (counts > 0)
        if (np.repeat(sizes, counts) != lengths).any():
            return None
        nesting.append(types.pop().__name__)
        dims.append(sizes)
        items, counts = list(chain.from_iterable(items)), counts * sizes
    return _Rectangles(items, types, tuple(nesting), dims)
