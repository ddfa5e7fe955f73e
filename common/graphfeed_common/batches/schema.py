"""The tree of a sample's fields, each with the rule by which it is batched."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..narrow import Flat
from ..store import Ref

ROOT_NAME = "sample"  # of the one field, where a sample is a bare tensor or value


def key_text(key: Any) -> str:
    return "__".join(map(str, key)) if isinstance(key, tuple) else str(key)


def child_name(parent: str, key: Any) -> str:
    return f"{parent}.{key_text(key)}" if parent else key_text(key)


class Count(NamedTuple):
    """Where a sample says how many nodes, or other things, it has. A transformed sample is counted again by this."""

    # "size": of a dimension; "value"; "largest": its largest value, plus 1; "edges": of an index;
    # "class": what a PyG subclass adds to a row of it
    how: str
    field: str
    at: int = 0  # that dimension, or that row
    saved_key: str = ""  # by which the class knows the field


@dataclass
class Field:
    name: str
    join: str  # "concat", "index", "stack", "pad" or "list"
    dtype: str  # in a batch; "" for a list
    shape: tuple[int | None, ...]  # in one sample; None where it varies
    # Nearly always the store's own. It has the batch's dtype or one of its `narrower_types`, or is float64 to be
    # rounded to float32. An index is never `Coded`. For a list, it is msgpack bytes.
    data: Flat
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
    counted: tuple[Count, ...] = ()  # for each of `nodes`
    fill: str | None = None  # as given to --fill

    @property
    def rule(self) -> str:
        return self.sparse[1] if self.sparse else "category" if self.categories is not None else self.join

    @property
    def varying_dims(self) -> list[Ref]:
        return [dim for dim, size in zip(self.dims, self.shape) if size is None]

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
    counted: tuple[Count, ...] = ()  # for each of `node_counts`

    @property
    def is_mapping(self) -> bool:
        return self.kind not in ("tuple", "list")

    @property
    def is_graph(self) -> bool:
        return self.nodes is not None or self.kind == "hetero"

    @property
    def node_counts(self) -> list[Ref]:
        return list(self.node_sets.values()) or ([self.nodes] if self.nodes else [])


@dataclass
class Schema:
    name: str
    root: Group | Field

    @property
    def fields(self) -> list[Field]:
        return [node for node in walk(self.root) if isinstance(node, Field)]

    @property
    def groups(self) -> list[Group]:
        return [node for node in walk(self.root) if isinstance(node, Group)]


def walk(node: Group | Field) -> Iterator[Group | Field]:
    yield node
    if isinstance(node, Group):
        for child in node.children.values():
            yield from walk(child)
