"""Numbers among a field's Python values, one sample at a time: for fields that the store could not make arrays of."""

import reprlib
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPES

from ..limits import MAX_DIMENSIONS
from ..options import parse_number
from ..store.context import Context
from ..store.gatherers import ArrayGatherer
from ..store.python_numbers import NUMBER_TYPES
from .casting import Piece
from .lists import Chunks

Flat = tuple[Sequence[Any], tuple[int, ...], set[type]]


def flatten(value: Any, *, unquotes: bool = False) -> Flat | None:
    """The numbers, their shape and their types; None unless they form a rectangle."""
    items: Sequence[Any] = [value]
    shape: tuple[int, ...] = ()
    while len(shape) <= MAX_DIMENSIONS:
        kinds = set(map(type, items))
        if unquotes and str in kinds:
            try:
                items = [parse_number(item) if type(item) is str else item for item in items]
            except ValueError:
                return None
            kinds = set(map(type, items))
        if kinds <= NUMBER_TYPES:
            return items, shape, kinds
        if not kinds <= {list, tuple} or len(lengths := set(map(len, items))) > 1:
            return None
        shape += tuple(lengths)
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    return None


def number_types(chunks: Chunks, *, insist: bool) -> set[type] | None:
    """None, if this is not a field of numbers. With `insist` it is, and the other values are to be blamed."""
    kinds: set[type] = set()
    ranks: set[int] = set()
    for chunk, _ in chunks:
        for value in chunk:
            flat = flatten(value)
            if flat is None and not insist:
                return None
            if flat and flat[0]:
                kinds |= flat[2]
                ranks.add(len(flat[1]))
    return kinds if insist or len(ranks) < 2 else None


def batch_dtype(kinds: set[type]) -> str:
    return "float32" if float in kinds else "bool" if kinds == {bool} else "int64"


def pieces_of(chunks: Chunks, dtype: str, name: str, context: Context, remedy: str, *, unquotes: bool) -> list[Piece]:
    """Still exact, on their way to `dtype`. What is no rectangle of numbers is blamed."""
    gatherers: dict[tuple[str, int], ArrayGatherer] = {}
    others: dict[int, str] = {}
    for chunk, positions in chunks:
        for value, position in zip(chunk, positions):
            flat = flatten(value, unquotes=unquotes)
            if flat is None:
                others[position] = f"{reprlib.repr(value)} is not a tensor or a rectangle of numbers."
                continue
            if float in flat[2] and DTYPES[dtype].kind in "iu" and all(each % 1 == 0 for each in flat[0]):
                flat = (list(map(int, flat[0])), flat[1], {int})  # float64 would round a large integer beside them
            exact = (
                "float64"
                if float in flat[2] or DTYPES[dtype].kind in "fc"
                else "uint64"
                if dtype == "uint64"
                else "int64"
            )
            try:
                array = np.array(flat[0], exact).reshape(flat[1])
            except OverflowError:
                others[position] = f"{reprlib.repr(value)} does not fit the field's dtype, {dtype}."
                continue
            if (exact, array.ndim) not in gatherers:
                gatherers[exact, array.ndim] = ArrayGatherer(name, context, exact, array.ndim)
            gatherers[exact, array.ndim].add([array], [position])
    context.faults.samples(sorted(others), name, others.__getitem__, remedy)
    return [gathered_piece(each) for each in gatherers.values()]


def gathered_piece(gatherer: ArrayGatherer) -> Piece:
    numbers = gatherer.numbers(DTYPES[gatherer.dtype].itemsize)
    return Piece(gatherer.dtype, gatherer.buffer.finish(), *numbers, "python", is_stored=False)
