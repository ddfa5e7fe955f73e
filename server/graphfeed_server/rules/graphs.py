"""Finds the graphs in a sample's tree: which fields are indexes, and where their nodes are counted."""

import numpy as np

from graphfeed_common import pyg_names, roles
from graphfeed_common.batches.schema import Count
from graphfeed_common.roles import Role
from graphfeed_common.store import Store
from graphfeed_protos.errors import choices

from ..options import Rule, child_name
from ..store.context import Context
from . import evidence, pyg
from .counts import EDGES, Counts, is_adjacency
from .indexes import range_of
from .shapes import common_shape, voters
from .subclasses import follow_subclass
from .tree import Family, Item, families_in, items_in


class GraphFinder:
    def __init__(self, root: Family | Item, store: Store, context: Context) -> None:
        self.counts = Counts(items_in(root), context.faults)
        self._store, self._context, self._faults, self._kept = store, context, context.faults, context.faults.kept
        self._families = list(families_in(root))
        self._by_name = {name: item for name, item in self.counts.items.items() if item.family}

    def mark(self) -> None:
        for family in self._families:
            follow_subclass(family, self._store, self.counts, self._faults)
        guesses = []
        for family in self._families:
            family.is_graph = self._is_graph(family)
            if family.is_graph and (main := self.counts.field_for(family, None)):
                self.counts.add_node_set(main)
                guesses.append((family, main))
        for item in self._by_name.values():
            item.counts = item.counts or (self._counts_for(item) if self._is_index(item) else self._as_pyg_does(item))
            for name in filter(self._by_name.__contains__, item.counts):
                self.counts.add_node_set(name)
        for family, main in guesses:
            self._reconsider(family, main)
        for family in self._families:
            is_uncounted = family.kind == "data" and not family.node_sets and pyg.place_of(family) != "edges"
            if is_uncounted and (data := self.counts.as_pyg_finds(family)):  # or its batches would lack `batch`
                self.counts.add_node_set(data)
                family.checks_rows = False
            elif is_uncounted and (edges := family.items.get(pyg_names.EDGE_INDEX)) and edges.counts:
                name = edges.counts[0]
                if name in self.counts.others and edges.is_by_subclass:
                    family.node_sets[name] = self.counts.nodes[name] = self.counts.others.pop(name)

    def _reconsider(self, family: Family, main: str) -> None:
        """The main nodes were guessed from a name. The indexes know better, and no node may be counted twice."""
        sets, kept, key = family.node_sets, self._kept(), self._by_name[main].key
        twins = [name for name in sets if name != main and (sets[name] == sets[main])[kept].all()]
        edges = [
            item for item in family.items.values() if item.counts and item.leaf.ndim == 2 and item.counts[0] in sets
        ]
        if any(main in item.counts for item in self._by_name.values()):
            for name in twins:  # x_s and x_t are two kinds of node, even where they are equally many
                if roles.has(self._by_name[name].key, Role.NODE_COUNT | Role.NODE_DATA):
                    del sets[name]
        elif twins or (edges and roles.has(key, Role.MAYBE_PER_GRAPH)):
            del sets[main], self.counts.nodes[main]
            family.node_sets = {name: sets[name] for name in (*twins, *sets)}
        elif not family.is_pyg and any(item.rule for item in edges):
            sets[main] = sets.pop(main)

    def _is_graph(self, family: Family) -> bool:
        items = family.items
        if family.is_pyg or family.is_structure:
            return True
        if any(self._is_index(item) or is_adjacency(item) for item in items.values()):
            return True
        for key in filter(items.__contains__, roles.names_with(Role.NODE_DATA)):
            item = items[key]
            if item.rule:
                return item.rule.name == "concat"
            if (rows := item.leaf.rows) is not None and np.ptp(rows[self._kept()]):
                return True
        return bool(self.counts.field_for(family, None)) and any(map(other_end_of, items.values()))

    def _is_index(self, item: Item) -> bool:
        """By a rule, or by the table of names."""
        leaf, key, family = item.leaf, item.key, item.family
        assert family
        if item.rule or not leaf.dtype:
            return bool(item.rule and item.rule.name == "index" and not leaf.sparse)
        if not leaf.shapes[self._kept()].all(1).any() and leaf.ndim in (1, 2):
            return roles.has(key, Role.SURE_INDEX | Role.ONE_END | Role.EDGE_FEATURES_BESIDE_ENDS)
        if roles.has(key, Role.ONE_END):
            return leaf.ndim == 1
        has_ends = roles.names_with(Role.ONE_END)[0] in family.children
        if (
            leaf.ndim != 2
            or not roles.has(key, Role.INDEX)
            or (has_ends and roles.has(key, Role.EDGE_FEATURES_BESIDE_ENDS))
        ):
            return False
        if roles.has(key, Role.SURE_INDEX) and (leaf.is_integer or not roles.has(key, Role.TRIANGLES)):
            return True
        shapes = leaf.shapes[voters(leaf.shapes, self._kept())]
        is_pyg_name = pyg_names.is_index(key, "edges")
        as_pyg_has_it = is_pyg_name and (family.is_pyg or common_shape(shapes)[1] is None)
        return leaf.is_integer and (as_pyg_has_it or bool((shapes == 2).mean(0).max() > 0.5))

    def _as_pyg_does(self, item: Item) -> tuple[str, ...]:
        """For the integers that PyG offsets, and the table of names says nothing sure of."""
        leaf, way, kept = item.leaf, pyg.way_of(item), self._kept()
        if item.rule or not way or not way.is_plainly_offset or not leaf.is_plain_integer:
            return ()
        lowest, highest = range_of(leaf)
        if way.offset_by == "largest":
            if not leaf.ndim or (lowest < 0).any() or (leaf.ndim > 2 and not way.is_joined_last):
                return ()
            self.counts.others[name := "its largest value, plus 1, in " + item.name] = highest + 1
            self.counts.described[name] = Count("largest", item.name)
            item.reason = "PyG offsets it, for the batch in its name"
            item.axis = leaf.ndim - 1 if way.is_joined_last else 0
            return name, name
        if way.place == "edges" and leaf.ndim != 2:
            return ()
        names = self.counts.by_names(way.graph, way.key)
        if leaf.ndim and not names:
            names = self._unnamed_counts(item, way.graph)
        if not names or ((lowest < 0) | (highest >= np.maximum(*map(self.counts.__getitem__, names))))[kept].any():
            return ()
        item.reason, item.axis = "PyG offsets it, for the index in its name", max(leaf.ndim - 1, 0)
        return names

    def _counts_for(self, item: Item) -> tuple[str, ...]:
        key, family, way = item.key, item.family, pyg.way_of(item)
        assert family
        if family.is_sequence and family.parent and roles.has(family.key, Role.INDEX):  # as in edge_index=(src, dst)
            key, family = family.key, family.parent
        if item.rule and item.rule.argument:
            source, _, target = item.rule.argument.partition("+")
            return tuple(self._find(part, family, item.name) for part in (source, target or source))
        pyg_leaves_it = bool(way and not way.offset_by and not item.rule)
        if pyg_leaves_it and way and way.place == "nodes" and family.parent and family.parent.kind == "hetero":
            return ()
        names = self.counts.by_names(family, key)
        if not names and pyg_leaves_it and (family.kind == "hetero" or not roles.has(key, Role.EDGES)):
            return ()
        names = names or (way and self.counts.by_names(way.graph, key)) or self._unnamed_counts(item, family)
        if not names:
            raise self._faults.stop(
                item.name,
                "nothing says how many nodes each graph has, and the largest index would miss isolated nodes.",
                f"Pass --rule {item.name}=index:NODES, where NODES is a field that has a row for each node, or holds "
                "their number (index:SOURCES+TARGETS between two kinds of node). If it is no index, pass "
                f"--rule {item.name}=pad.",
            )
        if self._holds_codes(item, names, way):
            return ()
        item.reason = item.reason or (
            "PyG offsets it" if way and way.offset_by else "its name says that it numbers nodes"
        )
        return names

    def _unnamed_counts(self, item: Item, family: Family) -> tuple[str, ...]:
        """From the values, where no name says which field has the nodes."""
        if family.is_pyg and pyg.place_of(family) != "data":
            return ()
        items = family.items.values()
        indexes = [each for each in items if self._is_index(each) and not (each.rule and each.rule.argument)]
        indexes = [each for each in indexes if each.leaf.is_integer and each.leaf.ndim in (1, 2)] or [item]
        others = [each for each in items if not self._is_index(each) and each is not item]
        if item.leaf.is_integer and (found := evidence.agreed_node_data(others, indexes, self._kept())):
            return found.name, found.name
        edges = next((each for each in indexes if each.key in pyg_names.COUNTING_INDEXES), None)
        if not family.is_pyg or not edges or not edges.leaf.is_integer:
            return ()
        name = f"the largest number in {edges.name}"
        self.counts.nodes[name] = family.node_sets[name] = np.maximum(range_of(edges.leaf)[1] + 1, 0)
        self.counts.described[name] = Count("largest", edges.name)
        self._context.warn(
            f"no field says how many nodes a graph has, so as in PyG they end at {name}, which misses isolated nodes "
            f"after it. Give the graphs num_nodes, or pass --rule {edges.name}=index:NODES with a field that has a row "
            "for each."
        )
        return name, name

    def _holds_codes(self, item: Item, names: tuple[str, ...], way: pyg.Way | None) -> bool:
        """A table such as atom_type_indices, whose values cannot be its graph's nodes."""
        leaf, kept = item.leaf, self._kept()
        if item.rule or roles.has(item.key, Role.EDGES) or (way and way.offset_by) or not leaf.is_integer:
            return False
        (lowest, highest), nodes = range_of(leaf), np.maximum(*map(self.counts.__getitem__, names))
        outside = int(np.count_nonzero(((lowest < 0) | (highest >= nodes)) & kept))
        if (
            not outside
            or self._faults.would_skip(outside)
            or None in common_shape(leaf.shapes[voters(leaf.shapes, kept)])[1:]
        ):
            return False
        assert item.family
        lengths = [
            sizes
            for each in item.family.items.values()
            if roles.has(each.key, Role.EDGES)
            for sizes in each.leaf.shapes.T
        ]
        if not way and not any((leaf.shapes[:, 0] == each)[kept].all() for each in (nodes, *lengths)):
            return False
        item.rule, item.reason = Rule("concat"), "it has values that no node has"
        if not way:
            self._context.warn(
                f"{item.name} is named like an index, but has values that no node has, so it is joined without "
                f"offsets. Pass --rule {item.name}=concat to confirm that, or --rule {item.name}=index to find the bad "
                "samples."
            )
        return True

    def _find(self, wanted: str, family: Family, index_name: str) -> str:
        numbers = {name: key for key, name in family.item_names.items()}
        for name in (child_name(family.name, numbers.get(wanted, wanted)), wanted):
            item = self._by_name.get(name)
            if item and self.counts.can_count(item) and not (wanted == "edges" and self._is_index(item)):
                return name
        if wanted == "edges":
            return EDGES
        usable = [
            name for name, item in self._by_name.items() if self.counts.can_count(item) and not self._is_index(item)
        ]
        problem = f"its --rule counts nodes in {wanted}, which is no tensor or count."
        raise self._faults.stop(index_name, problem, choices(wanted, [*usable, "edges"]))


def other_end_of(item: Item) -> str | None:
    """`dst` for `src`, if both could be the ends of edges."""

    def could_be(other: Item | None) -> bool:
        return bool(other and other.leaf.is_plain_integer and other.leaf.ndim == 1)

    items = item.family.items if item.family and not item.rule and could_be(item) else {}
    partner = roles.other_end(item.key, items) if items else None
    return partner if could_be(items.get(partner)) else None
