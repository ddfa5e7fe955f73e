"""Once every sample is in, each column becomes one kind of thing: a `Leaf`."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPES

from .. import memory
from ..options import Rule
from ..store import python_numbers
from ..store.buffer import Buffer
from ..store.columns import BYTE, Column, Tensors, Values, as_list
from .schema import is_unicode


@dataclass
class Leaf:
    """Its arrays run over the source's positions, dropped ones included."""

    name: str
    dtype: str  # "" for values
    buffer: Buffer
    starts: np.ndarray  # in elements
    shapes: np.ndarray  # [positions, dimensions]; for values, their bytes
    from_python: bool = False
    categories: list[Any] | None = None
    sparse: "SparseFacts | None" = None

    @property
    def ndim(self) -> int:
        return self.shapes.shape[1]

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def data(self) -> np.ndarray:
        return self.buffer.array(DTYPES[self.dtype] if self.dtype else BYTE)


@dataclass
class SparseFacts:
    layout: str
    dtype: str
    sparse_dimensions: int
    shapes: np.ndarray
    entries: np.ndarray


def settle(column: Column, rule: Rule | None, count: int, *, named_as_tensor: bool) -> Leaf:
    context, tensors, values = column.context, column.tensors, column.values
    kept = context.faults.kept(count)
    has_tensors = bool(tensors.kind or tensors.odd_empties)
    if column.sparse:
        return _settle_sparse(column, kept)
    if rule and rule.name == "category":
        return _settle_category(column, kept)
    if not tensors.kind and values.positions:
        insist = bool(rule) or has_tensors
        kinds = None if rule and rule.name == "list" else _number_kinds(values, kept, insist=insist)
        if kinds is None and named_as_tensor and not rule:
            # One ragged x must be blamed, and not turn every graph's x into a list.
            kinds = _number_kinds(values, kept, insist=True) or None
        if kinds is None:
            return _values_leaf(values, count)
        _convert(values, tensors, python_numbers.dtype_for(kinds), kept)
        return _tensor_leaf(tensors, count, from_python=True)
    if tensors.kind:
        _convert(values, tensors, tensors.kind[0], kept)
    return _tensor_leaf(tensors, count)


def _number_kinds(values: Values, kept: np.ndarray, *, insist: bool) -> set[type] | None:
    """None, if this is not a field of numbers. With `insist` it is, and `_convert` blames the other values."""
    kinds: set[type] = set()
    ranks: set[int] = set()
    for chunk, _ in values.chunks(kept):
        for value in chunk:
            flat = python_numbers.flatten(value)
            if flat is None and not insist:
                return None
            if flat and flat[0]:
                kinds |= flat[2]
                ranks.add(len(flat[1]))
    return kinds if insist or len(ranks) < 2 else None


def _convert(values: Values, tensors: Tensors, dtype: str, kept: np.ndarray) -> None:
    for chunk, positions in values.chunks(kept):
        arrays, good = [], []
        for value, position in zip(chunk, positions):
            flat = python_numbers.flatten(value)
            array = flat and python_numbers.to_array(flat[0], flat[2], DTYPES[dtype])
            if flat and array is not None:
                arrays.append(array.reshape(flat[1]))
                good.append(position)
            else:
                why = (
                    f"does not fit the field's dtype, {dtype}" if flat else "is not a tensor or a rectangle of numbers"
                )
                values.context.faults.sample(
                    position, values.name, f"{reprlib.repr(value)} {why}.", as_list(values.name)
                )
        if arrays:
            tensors.add(arrays, good)


def _spread(positions: Any, packed: Any, count: int, width: int | None = None) -> np.ndarray:
    shape = () if width is None else (width,)
    memory.require_unless_small(8 * count * (width or 1))
    spread = np.zeros((count, *shape), np.int64)
    spread[np.frombuffer(positions, np.int64)] = np.frombuffer(packed, np.int64).reshape(len(positions), *shape)
    return spread


def _tensor_leaf(tensors: Tensors, count: int, *, from_python: bool = False) -> Leaf:
    empties = tensors.odd_empties
    usual = max(empties, key=lambda kind: (len(kind[1]), len(empties[kind])), default=("float32", (0,)))
    dtype, ndim = tensors.kind or (usual[0], len(usual[1]))
    shapes = _spread(tensors.positions, tensors.shapes, count, ndim)
    for (_, shape), positions in empties.items():
        if not ndim:
            report = tensors.context.faults.samples
            report(
                positions,
                tensors.name,
                lambda _: "is empty, but in other samples a number.",
                as_list(tensors.name),
            )
        elif len(shape) == ndim:
            shapes[positions] = shape
    tensors.buffer.seal()
    starts = _spread(tensors.positions, tensors.starts, count) // DTYPES[dtype].itemsize
    return Leaf(tensors.name, dtype, tensors.buffer, starts, shapes, from_python)


def _values_leaf(values: Values, count: int) -> Leaf:
    values.buffer.seal()
    starts, lengths = (
        _spread(values.positions, values.starts, count),
        _spread(values.positions, values.lengths, count, 1),
    )
    return Leaf(values.name, "", values.buffer, starts, lengths)


def _settle_sparse(column: Column, kept: np.ndarray) -> Leaf:
    sparse, count = column.sparse, len(kept)
    assert sparse
    leaf = _values_leaf(sparse.values, count)
    dense = np.flatnonzero(kept & (leaf.shapes[:, 0] == 0))
    column.context.faults.samples(dense, column.name, lambda _: "is not sparse, but in other samples it is.")
    layout, dtype, ndim, sparse_dimensions = sparse.kind
    positions = sparse.values.positions
    shapes, entries = (
        _spread(positions, sparse.shapes, count, ndim),
        _spread(positions, sparse.entries, count),
    )
    leaf.sparse = SparseFacts(layout, dtype, sparse_dimensions, shapes, entries)
    return leaf


def _settle_category(column: Column, kept: np.ndarray) -> Leaf:
    """The codes count names as they first appear. `agreement.py` sorts them, over all the datasets."""
    codes: dict[Any, int] = {}
    result = Tensors(column.name, column.context)
    for chunk, positions in _labels(column, kept):
        arrays, good = [], []
        for value, position in zip(chunk, positions):
            names = value if type(value) in (list, tuple) else [value]
            kinds = {int if kind is bool else kind for kind in map(type, [*names, *islice(codes, 1)])}
            is_text = kinds <= {str} and all(map(is_unicode, names))
            if is_text or (kinds <= {int} and all(abs(name) < 2**63 for name in names)):
                found = np.array([codes.setdefault(name, len(codes)) for name in names], np.int64)
                arrays.append(found if names is value else found.reshape(()))
                good.append(position)
            else:
                problem = f"{reprlib.repr(value)} is no category: they are all valid strings, or all int64."
                column.context.faults.sample(position, column.name, problem)
        if arrays:
            result.add(arrays, good)
    leaf = _tensor_leaf(result, len(kept))
    leaf.dtype, leaf.categories = "int64", [int(name) if type(name) is bool else name for name in codes]
    return leaf


def _labels(column: Column, kept: np.ndarray) -> Iterator[tuple[list[Any], list[int]]]:
    yield from column.values.chunks(kept)
    tensors = column.tensors
    leaf = _tensor_leaf(tensors, len(kept))
    data = leaf.data
    everywhere = [tensors.positions, *tensors.odd_empties.values()]
    for position in (position for positions in everywhere for position in positions if kept[position]):
        shape = leaf.shapes[position]
        yield [data[leaf.starts[position] :][: shape.prod()].reshape(shape).tolist()], [position]
