"""One sample of a dataset as a graph to sample from: its types of nodes and of edges, and their fields."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfeed_common import roles
from graphfeed_common.batches.schema import key_text
from graphfeed_common.narrow import widened
from graphfeed_common.pyg_names import EDGE_INDEX, NODE_COUNT
from graphfeed_common.roles import Role
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError, choices

from ..rules.schema import Dataset, Field, Group, Ref


@dataclass
class Values:
    """A field of the one graph."""

    field: Field
    start: int
    shape: tuple[int, ...]

    def stored(self) -> np.ndarray:
        """In the narrow type in which it rests, and no copy unless it is coded."""
        flat = self.field.data[self.start : self.start + math.prod(self.shape)]
        return flat.reshape(self.shape[::-1]).T if self.field.is_transposed else flat.reshape(self.shape)

    def whole(self) -> np.ndarray:
        return self._wide(self.stored())

    def take(self, ids: np.ndarray, axis: int) -> np.ndarray:
        if isinstance(self.field.data, np.ndarray):
            return self._wide(self.stored().swapaxes(0, axis)[ids].swapaxes(0, axis))
        mesh = np.ix_(*(ids if dim == axis else np.arange(size) for dim, size in enumerate(self.shape)))
        return self.field.data.take(self.start + np.ravel_multi_index(mesh, self.shape))

    def _wide(self, stored: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a float64 beyond float32 is infinite in any batch
            return widened(stored, DTYPES[self.field.dtype])


@dataclass(eq=False)
class NodeType:
    key: Any  # None in a graph without types
    group: Group
    count: int


@dataclass(eq=False)
class EdgeType:
    key: Any
    group: Group
    source: NodeType
    target: NodeType
    fields: list[Field]  # that hold its ends: one of pairs, one for each end, or none
    ends: tuple[np.ndarray, np.ndarray]

    @property
    def count(self) -> int:
        return len(self.ends[0])


class Graph:
    nodes: dict[Any, NodeType]
    edges: dict[Any, EdgeType]

    def __init__(self, dataset: Dataset, sampling: pb.Sampling) -> None:
        self.dataset, self.name, self._row = dataset, dataset.name, _row_of(dataset, sampling)
        if not isinstance(root := dataset.root, Group) or not root.is_mapping:
            raise UsageError(f"{self.name} holds no graph. Save a Data, a HeteroData, or a dict with an edge_index.")
        self.root = root
        groups = {key: child for key, child in root.children.items() if isinstance(child, Group) and child.is_mapping}
        typed = {key: group for key, group in groups.items() if isinstance(key, tuple) and len(key) == 3}
        for key in root.children.keys() - groups.keys():
            if isinstance(key, tuple) and len(key) == 3:
                raise self.without_edges(root.children[key])
        self.has_types = root.kind == "hetero" or bool(typed)
        if not self.has_types:
            self.nodes = {None: NodeType(None, root, self._count_of_edges_nodes(root))}
            self.edges = {None: self._edge_type(None, root, self.nodes[None], self.nodes[None])}
            return
        ends = {end for key in typed for end in (key[0], key[2])}
        self.nodes = {
            key: NodeType(key, group, self._count_nodes(group))
            for key, group in groups.items()
            if key not in typed and (key in ends or group.kind == "data" or self._counting_field(group))
        }
        for end in ends - self.nodes.keys():
            raise UsageError(f"{self.name} has edges at the type {end}, and no such nodes. Give it {end}.num_nodes.")
        self.edges = {key: self._edge_type(key, typed[key], self.nodes[key[0]], self.nodes[key[2]]) for key in typed}

    def number(self, ref: Ref) -> int:
        return int(self.dataset.values(ref)[self._row])

    def values(self, field: Field) -> Values:
        return Values(field, self.number(field.start), tuple(map(self.number, field.dims)))

    def saved_value(self, keys: tuple[Any, ...]) -> Any:
        """As Python had it."""
        store = self.dataset.store
        assert store
        node = store.root
        for key in keys:
            node = node.children[key]
        return store.value(node, self.number(self.dataset.positions))

    def node_type(self, name: str) -> NodeType:
        if name not in self.nodes:
            raise UsageError(f"{self.name} has no node type {name}. {self._choices(name, self.nodes)}")
        return self.nodes[name]

    def edge_type(self, words: list[str]) -> EdgeType:
        """By its three names, or as in PyG, by its relation or its two ends."""
        spellings = {key: ([*key], [key[1]], [key[0], key[2]], [key_text(key)]) for key in self.edges if key}
        if len(found := [key for key, each in spellings.items() if words in each]) != 1:
            name = key_text(tuple(words))
            problem = f"has {len(found)} edge types that fit" if found else "has no edge type"
            raise UsageError(f"{self.name} {problem} {name}. {self._choices(name, found or self.edges)}")
        return self.edges[found[0]]

    def without_edges(self, group: Group | Field) -> UsageError:
        return UsageError(
            f"{self.name} has no edge_index{f' in {group.name}' * bool(group.name)} to sample from. If its edges have "
            "another name there, serve it with --rename NAME=edge_index, or for two arrays --rule src=index,dst=index. "
            "Otherwise, as for a sparse matrix or a dict around the graph, save a Data or HeteroData that has one."
        )

    def _choices(self, wanted: str, keys: Any) -> str:
        return choices(wanted, list(map(key_text, keys))) if self.has_types else "It has no types, so leave that out."

    def _count_of_edges_nodes(self, group: Group) -> int:
        if not (fields := self._end_fields(group)):
            raise self.without_edges(group)
        return self.number(fields[0].nodes[0])

    def _counting_field(self, group: Group) -> Field | None:
        named = (group.children.get(key) for key in roles.node_count_names("", pyg=True))
        return next((each for each in named if isinstance(each, Field) and each.dtype), None)

    def _count_nodes(self, group: Group) -> int:
        if group.nodes:
            return self.number(group.nodes)
        if not (field := self._counting_field(group)):
            raise UsageError(f"{self.name}: nothing says how many nodes {group.name} has. Give it num_nodes.")
        values = self.values(field)
        return int(values.whole().item()) if field is group.children.get(NODE_COUNT) else values.shape[0]

    def _end_fields(self, group: Group) -> list[Field]:
        indexes = {
            key: each for key, each in group.children.items() if isinstance(each, Field) and each.join == "index"
        }
        pairs = {
            key: each
            for key, each in indexes.items()
            if len(each.dims) == 2
            and self.number(each.dims[1 - each.axis]) == 2
            and not roles.has(key, Role.TO_PREDICT)
        }
        if EDGE_INDEX in group.children:
            if EDGE_INDEX not in pairs:
                name = group.children[EDGE_INDEX].name
                raise UsageError(f"{self.name}, field {name}: it is no [2, E] index. Serve it as one, with no --rule.")
            return [pairs[EDGE_INDEX]]
        flat = [key for key, each in indexes.items() if len(each.dims) == 1]
        ways = [[key] for key in pairs] + [[key, other] for key in flat if (other := roles.target_end(key, flat))]
        found = [[indexes[key] for key in keys] for keys in ways if not roles.has(keys[0], Role.HELD_OUT)]
        if len(found) > 1:
            raise UsageError(
                f"{self.name}: each of {', '.join(fields[0].name for fields in found)} could be its edges. Serve it "
                "with --rename NAME=edge_index for the right one, or --drop the others."
            )
        return next(iter(found), [])

    def _edge_type(self, key: Any, group: Group, source: NodeType, target: NodeType) -> EdgeType:
        fields = self._end_fields(group)
        arrays = [self.values(each).stored() for each in fields] or [np.empty(0, np.uint8)] * 2
        first, second = arrays if len(arrays) == 2 else arrays[0] if fields[0].axis else arrays[0].T
        counts = fields and (self.number(fields[0].nodes[0]), self.number(fields[-1].nodes[-1]))
        if fields and (counts != (source.count, target.count) or len(first) != len(second)):
            raise UsageError(
                f"{self.name}, field {fields[0].name}: its two ends do not count the same nodes, or are not equally "
                "many. Save a graph with several kinds of node as a HeteroData, or as its to_dict()."
            )
        return EdgeType(key, group, source, target, fields, (first, second))


def _row_of(dataset: Dataset, sampling: pb.Sampling) -> int:
    if not sampling.graph and len(dataset) == 1:
        return 0
    if len(sampling.graph) != 1:
        raise UsageError(
            f"neighbors() and links() sample from one graph, and {dataset.name} has {len(dataset):,} samples. If its "
            "file is one graph's arrays, serve it with --single. To choose one graph, call subset([INDEX]) first."
        )
    for row in np.flatnonzero(dataset.values(dataset.positions) == sampling.graph[0]):
        return int(row)
    raise UsageError(f"{dataset.name} has no sample with sample_index {sampling.graph[0]}.")
