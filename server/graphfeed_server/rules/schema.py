"""A dataset, ready to be batched: a rule and a flat array for each field, and one table of starts and lengths."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphfeed_common.store import FIRST_STORED as FIRST_STORED
from graphfeed_common.store import ONE as ONE
from graphfeed_common.store import ROW as ROW
from graphfeed_common.store import Ref as Ref
from graphfeed_common.store import Store

from ..options import child_name as child_name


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
    padding: int | float = 0
    categories: list[Any] | None = None
    sparse: tuple[str, str] | None = None  # the layout, and the rule by which the client joins this list
    has_given_rule: bool = False  # by the user, or a PyG subclass
    has_given_dtype: bool = False
    reason: str = ""  # for its rule
    hashed_dtype: str = ""  # of an index, in its fingerprint
    from_python: bool = False  # the dtype is our choice for Python numbers
    fingerprint: str = ""

    @property
    def rule(self) -> str:
        return self.sparse[1] if self.sparse else "category" if self.categories is not None else self.join

    @property
    def full_rule(self) -> str:
        return f"pad:{self.padding}" if self.rule == "pad" else self.rule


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
    store: Store | None = None  # the samples as they were saved; a version 1 pack has none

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
    def arrays(self) -> list[np.ndarray]:
        return [self.table, *(each.data for each in self.fields), *(self.store.arrays() if self.store else ())]

    @property
    def nbytes(self) -> int:
        return sum({id(array): array.nbytes for array in self.arrays}.values())


def walk(node: Group | Field) -> Iterator[Group | Field]:
    yield node
    if isinstance(node, Group):
        for child in node.children.values():
            yield from walk(child)


def is_unicode(text: str) -> bool:
    """JSON can spell half a surrogate pair, which no protobuf string can carry."""
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)
