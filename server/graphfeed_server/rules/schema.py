"""A loaded dataset: one flat array for each field, and one table of starts and lengths."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# The two columns that no table stores: 1, and the sample's row. Stored columns are numbered after them.
ONE, ROW, FIRST_STORED = 0, 1, 2


class Ref(NamedTuple):
    """A number for each sample: a column of the table, times a scale."""

    column: int
    scale: int = 1


@dataclass
class Field:
    name: str
    join: str  # "concat", "index", "stack", "pad" or "list"
    dtype: str  # in a batch; "" for a list
    shape: tuple[int | None, ...]  # in one sample; None where it varies
    # Flat, and nearly always the store's own array. It has the batch's dtype, or is an unsigned integer type to be
    # widened to it, or float64 to be rounded to float32. For a list, it is msgpack bytes.
    data: np.ndarray
    start: Ref  # in elements of data
    dims: tuple[Ref, ...]  # for a list, its bytes
    axis: int = 0  # along which samples are joined
    nodes: tuple[Ref, ...] = ()  # of an index: what its first row counts, and what its other rows count
    is_transposed: bool = False  # an index that rests as [E, k], although shape and dims are the batch's [k, E]
    numbers: str = "nodes"  # what an index numbers: "nodes", "edges", or "other" things that the batch does not count
    rows_tie: bool = False  # in every sample it has as many rows as nodes and as edges, and nothing says which
    is_position: bool = False  # the nodes' coordinates
    fill: int | float = 0
    categories: list[Any] | None = None
    sparse: tuple[str, str] | None = None  # the layout, and the rule by which the client joins this list
    chosen: bool = False  # the rule is the user's, not our default
    from_python: bool = False  # the dtype is our choice for Python numbers
    fingerprint: str = ""

    @property
    def rule(self) -> str:
        return self.sparse[1] if self.sparse else "category" if self.categories is not None else self.join

    @property
    def full_rule(self) -> str:
        return f"pad:{self.fill}" if self.rule == "pad" else self.rule


@dataclass
class Group:
    name: str
    kind: str  # "dict", "data", "hetero", "tuple" or "list"
    children: dict[Any, "Group | Field"]
    nodes: Ref | None = None  # set in a graph
    node_sets: dict[str, Ref] = field(default_factory=dict)  # by field, in a graph that has several
    edges: tuple[Ref, ...] = ()
    names: tuple[str, ...] = ()  # of a named tuple: its type's, then its items'

    @property
    def is_mapping(self) -> bool:
        return self.kind not in ("tuple", "list")

    @property
    def is_graph(self) -> bool:
        return self.nodes is not None or self.kind == "hetero"


@dataclass
class Dataset:
    name: str
    root: Group | Field
    table: np.ndarray  # [samples, stored columns]; one sample's numbers share a cache line
    positions: Ref  # sample_index
    source_samples: int
    warnings: list[str] = field(default_factory=list)  # for the trainer's user
    drops: list[str] = field(default_factory=list)  # why samples were left out
    mapped: bool = False
    fingerprint: str = ""

    def __len__(self) -> int:
        return len(self.table)

    def values(self, ref: Ref) -> np.ndarray:
        if ref.column == ONE:
            return np.full(len(self), ref.scale, np.int64)
        column = np.arange(len(self)) if ref.column == ROW else self.table[:, ref.column - FIRST_STORED]
        return column.astype(np.int64) * ref.scale

    def total(self, refs: list[Ref]) -> np.ndarray:
        return sum((self.values(ref) for ref in refs), np.zeros(len(self), np.int64))

    def sizes(self, of: Field) -> np.ndarray:
        """Each sample's elements."""
        sizes = np.ones(len(self), np.int64)
        for dim in of.dims:
            sizes *= self.values(dim)
        return sizes

    @property
    def fields(self) -> list[Field]:
        return [node for node in walk(self.root) if isinstance(node, Field)]

    @property
    def groups(self) -> list[Group]:
        return [node for node in walk(self.root) if isinstance(node, Group)]

    @property
    def node_counts(self) -> list[Ref]:
        return [ref for group in self.groups if group.nodes for ref in group.node_sets.values() or [group.nodes]]

    @property
    def edge_counts(self) -> list[Ref]:
        return [ref for group in self.groups for ref in group.edges]

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + sum(each.data.nbytes for each in self.fields)


def walk(node: Group | Field) -> Iterator[Group | Field]:
    yield node
    if isinstance(node, Group):
        for child in node.children.values():
            yield from walk(child)


def key_text(key: Any) -> str:
    return "__".join(map(str, key)) if isinstance(key, tuple) else str(key)


def is_unicode(text: str) -> bool:
    """JSON can spell half a surrogate pair, which no protobuf string can carry."""
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


def child_name(parent: str, key: Any) -> str:
    return f"{parent}.{key_text(key)}" if parent else key_text(key)
