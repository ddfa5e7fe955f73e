"""A store: samples taken apart into flat arrays, and the way back from those to each sample as it was saved.

It is a tree of `Node`s, one for each place in a sample. Each node sorts the samples that have it into `Form`s.
Where all samples are alike, as they nearly always are, a node has one form.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError

from . import stored_values
from .narrow import Flat, array_behind, widened
from .sample_types import Graph, HeteroGraph, OrderedFields, SparseTensor, TensorArray, standing_for
from .sample_types import saved_class_of as saved_class_of

# The two columns that need no storing: 1, and the row's own number. Stored columns are numbered after them.
ONE, ROW, FIRST_STORED = 0, 1, 2
MAPPINGS: dict[str, type[dict[Any, Any]]] = {
    "hetero": HeteroGraph,
    "data": Graph,
    "ordered": OrderedFields,
    "dict": dict,
}
SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list}


class Ref(NamedTuple):
    """A number for each row: a column, times a scale."""

    column: int
    scale: int = 1


@dataclass
class Form:
    """Its `Ref`s have a row for each of its samples."""

    count: int
    positions: Ref  # in the source, rising


@dataclass
class Containers(Form):
    kind: str  # of MAPPINGS or SEQUENCES
    keys: tuple[Any, ...]  # among the node's children
    names: tuple[str, ...] = ()  # of a named tuple: its type's, then its items'
    saved_class: str = ""  # the user's own: a PyG subclass, a dataclass, a named tuple or another mapping


@dataclass
class Arrays(Form):
    holder: str  # "tensor", "numpy", "scalar" for numpy's, or "python" for numbers and rectangles of them
    dtype: str  # as saved; for Python's numbers, the one of bool, int64 and float64 that holds them all
    data: Flat
    start: Ref  # in elements of data; samples may share theirs
    dims: tuple[Ref, ...]
    nesting: tuple[str, ...] = ()  # of Python's: "list" or "tuple" for each dimension
    decimals: int = 0  # if not 0, data holds float32, and rounding it to this many decimals gives the float64 back
    # Where Python's numbers are of several types: a bit for each number that is an int, or a bool.
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    mark_start: Ref = Ref(ONE, 0)  # noqa: RUF009

    def restored(self, part: np.ndarray) -> np.ndarray:
        """A fresh copy of a part of `data`, as it was saved."""
        saved = widened(part, DTYPES[self.dtype], copy=True)
        return saved.round(self.decimals) if self.decimals else saved


@dataclass
class Encoded(Form):
    data: np.ndarray  # the bytes of `stored_values`
    start: Ref
    length: Ref
    is_plain: bool  # then those are also the bytes of `graphfeed_protos.values`


@dataclass
class SparseTensors(Encoded):
    """Each is encoded as its coordinates, values and shape."""

    layout: str
    dtype: str
    sparse_dimensions: int
    dims: tuple[Ref, ...]
    entries: Ref


@dataclass
class Node:
    forms: list[Form]
    children: dict[Any, "Node"]
    saved_key: Any = None  # before any renaming


@dataclass
class Store:
    root: Node
    count: int  # positions in the source
    nones: np.ndarray  # the positions of the samples that are None
    skipped: np.ndarray  # and of those that could not be read or held
    columns: list[np.ndarray | int]  # a number stands for that column of `table`
    table: np.ndarray | None = None  # someone else's, whose columns need not be held twice

    def values(self, ref: Ref, count: int) -> np.ndarray:
        if ref.column == ONE:
            return np.full(count, ref.scale, np.int64)
        return (np.arange(count) if ref.column == ROW else self.column(ref).astype(np.int64)) * ref.scale

    def sample(self, position: int) -> Any:
        """A fresh copy of what was saved there."""
        if not 0 <= position < self.count:
            raise IndexError(position)
        if _holds(self.skipped, position):
            raise UsageError(f"Sample {position} was skipped as bad. Fix it in the source.")
        return None if _holds(self.nones, position) else self.value(self.root, position)

    def value(self, node: Node, position: int) -> Any:
        for form in node.forms:
            if (row := self.row_in(form, position)) is not None:
                return self._read(node, form, row, position)
        raise KeyError(position)

    def forms(self) -> Iterator[Form]:
        pending = [self.root]
        while pending:
            node = pending.pop()
            pending += node.children.values()
            yield from node.forms

    def arrays(self) -> Iterator[np.ndarray]:
        yield from (each for each in (self.nones, self.skipped, *self.columns) if isinstance(each, np.ndarray))
        for form in self.forms():
            if isinstance(form, Arrays | Encoded):
                yield array_behind(form.data)
                yield from getattr(form, "marks", {}).values()

    def column(self, ref: Ref) -> np.ndarray:
        column = self.columns[ref.column - FIRST_STORED]
        if isinstance(column, np.ndarray):
            return column
        assert self.table is not None
        return self.table[:, column]

    def _number(self, ref: Ref, row: int) -> int:
        return ref.scale * (1 if ref.column == ONE else row if ref.column == ROW else int(self.column(ref)[row]))

    def row_in(self, form: Form, position: int) -> int | None:
        ref = form.positions
        if ref.column < FIRST_STORED:
            row = position // max(ref.scale, 1) if ref.column == ROW else 0
        else:
            column = self.column(ref)
            row = int(column.searchsorted(column.dtype.type(position)))
        return row if row < form.count and self._number(ref, row) == position else None

    def _read(self, node: Node, form: Form, row: int, position: int) -> Any:
        if isinstance(form, Containers):
            items = [self.value(node.children[key], position) for key in form.keys]
            return container_of(form.kind, form.saved_class, form.names, form.keys, items)
        assert isinstance(form, Arrays | Encoded)
        start = self._number(form.start, row)
        if isinstance(form, Encoded):
            (value,) = stored_values.decode(form.data[start : start + self._number(form.length, row)].data, 1)
            if isinstance(form, SparseTensors):
                return SparseTensor(form.layout, value[0], value[1], tuple(value[2]))
            return value
        shape = [self._number(dim, row) for dim in form.dims]
        flat = form.restored(form.data[start : start + math.prod(shape)])
        if form.holder == "python":
            return _python_numbers(form, flat, shape, self._number(form.mark_start, row))
        array = flat.reshape(shape)
        return array.view(TensorArray) if form.holder == "tensor" else array[()] if form.holder == "scalar" else array


def kind_of(value_type: type) -> str:
    """Empty for what is no container."""
    if not issubclass(value_type, dict | list | tuple):
        return ""
    return next(kind for kind, base in (MAPPINGS | SEQUENCES).items() if issubclass(value_type, base))


def container_of(kind: str, saved_class: str, names: tuple[str, ...], keys: Iterable[Any], items: list[Any]) -> Any:
    if kind in MAPPINGS:
        return standing_for(MAPPINGS[kind], saved_class)(zip(keys, items))
    if not names:
        return SEQUENCES[kind](items)
    named = stored_values.named_tuple(*names)
    return tuple.__new__(standing_for(named, saved_class), items)


def _python_numbers(form: Arrays, flat: np.ndarray, shape: list[int], first_mark: int) -> Any:
    items = flat.tolist()
    for kind, bits in form.marks.items():
        marks = np.unpackbits(bits[first_mark // 8 : (first_mark + len(items)) // 8 + 1])[first_mark % 8 :]
        for at in np.flatnonzero(marks[: len(items)]).tolist():
            items[at] = int(items[at]) if kind == "int" else bool(items[at])
    for dim in reversed(range(len(shape))):
        size, make = shape[dim], SEQUENCES[form.nesting[dim]]
        items = [make(items[at * size : (at + 1) * size]) for at in range(math.prod(shape[:dim]))]
    return items[0]


def _holds(rising: np.ndarray, value: int) -> bool:
    at = rising.searchsorted(value)
    return bool(at < len(rising) and rising[at] == value)
