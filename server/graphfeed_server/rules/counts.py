"""What indexes are offset by: each sample's number of nodes, or of other things, and the fields that say it."""

from typing import Any

import numpy as np

from graphfeed_common import roles
from graphfeed_common.batches.schema import Count
from graphfeed_common.roles import Role

from ..store.faults import Faults
from . import pyg
from .tree import Family, Item

EDGES = "(edges)"  # in place of a count's name: the graph's edges, which are known once its indexes have their rules


class Counts:
    """Each is a number for every position, under the name of its field, or else under a description."""

    def __init__(self, items: list[Item], faults: Faults) -> None:
        self.items = {item.name: item for item in items}
        self.nodes: dict[str, np.ndarray] = {}
        self.others: dict[str, np.ndarray] = {}  # of edges, hyperedges and the like
        self.described: dict[str, Count] = {}  # how each that is named by a description was found
        self._faults, self._kept = faults, faults.kept

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.nodes or name in self.others:
            return (self.nodes | self.others)[name]
        return self.held_by(self.items[name])

    def source_of(self, name: str) -> Count:
        return self.described.get(name) or Count("value" if self.is_count(self.items[name]) else "size", name)

    def field_for(self, family: Family, index_key: Any) -> str | None:
        items, count_name = family.items, roles.names_with(Role.NODE_COUNT)[0]
        for key in filter(items.__contains__, roles.node_count_names(index_key, pyg=family.is_pyg)):
            if self.is_count(items[key]) if count_name in key else items[key].leaf.rows is not None:
                return items[key].name
        matrices = [item for item in items.values() if is_adjacency(item)]
        if family.is_pyg and pyg.place_of(family) == "data":
            matrices += [item for item in items.values() if item.leaf.sparse and is_diagonal(item) and not item.rule]
        return matrices[0].name if matrices else None

    def by_names(self, family: Family, key: Any) -> tuple[str, ...]:
        ends = pyg.end_types(family) if family.is_pyg else [family, family]
        if not family.is_pyg and not self.field_for(family, key):
            ends = pyg.types_named_by(family) or ends  # as in a HeteroData's to_dict()
        found = [end and self.field_for(end, key) for end in ends]
        if family.is_pyg:
            found = [name or (end and self.as_pyg_finds(end)) for name, end in zip(found, ends)]
        return (found[0], found[1]) if found[0] and found[1] else ()

    def can_count(self, item: Item) -> bool:
        return self.is_count(item) or item.leaf.rows is not None

    def is_count(self, item: Item) -> bool:
        single = item.leaf.is_plain_integer and (item.leaf.shapes[self._kept()] == 1).all()
        return bool(single and not roles.has(item.key, Role.NODE_DATA))

    def held_by(self, item: Item) -> np.ndarray:
        if item.leaf.rows is not None and not self.is_count(item):
            return item.leaf.rows
        counts, kept = np.zeros(self._faults.count, np.int64), self._kept()
        counts[kept] = item.leaf.data[item.leaf.starts[kept]]
        return counts

    def add_node_set(self, name: str) -> None:
        item = self.items[name]
        if name not in self.nodes:
            counts = self.nodes[name] = self.held_by(item)
            wrong = np.flatnonzero((counts < 0) | (counts >= 2**32))
            self._faults.samples(wrong, name, lambda at: f"is {counts[at]}, which is no number of nodes.")
        assert item.family
        item.family.is_graph = True
        item.family.node_sets[name] = self.nodes[name]

    def as_pyg_finds(self, graph: Family) -> str | None:
        """But never one number that merely has `node` in its name."""
        data = pyg.node_data_of(graph, self._kept())
        return data.name if data and not self.is_count(data) else None


def is_diagonal(item: Item) -> bool:
    """Of a sparse tensor in a graph."""
    return roles.has(item.key, Role.ADJACENCY | Role.SURE_INDEX) and not roles.has(item.key, Role.TRIANGLES)


def is_adjacency(item: Item) -> bool:
    return bool(item.leaf.sparse and roles.has(item.key, Role.ADJACENCY) and not item.rule)
