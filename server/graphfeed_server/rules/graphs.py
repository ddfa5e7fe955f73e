"""Finds the graphs in a sample's tree: which fields are indexes, and where their nodes are counted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphfeed_common import pyg_names, roles
from graphfeed_common.roles import Role
from graphfeed_common.store import Store
from graphfeed_protos.errors import choices

from ..options import Rule, child_name
from ..store.context import Context
from . import evidence, pyg
from .indexes import range_of
from .shapes import common_shape, voters
from .tree import Family, Item, families_in

EDGES = "(edges)"  # in place of a count's name: the graph's edges, which are known once its indexes have their rules


@dataclass
class Counts:
    """What the indexes are offset by: a number for each position, under a name."""

    nodes: dict[str, np.ndarray] = field(default_factory=dict)  # mostly by the field that has them
    others: dict[str, np.ndarray] = field(default_factory=dict)  # of edges, hyperedges and the like

    def __getitem__(self, name: str) -> np.ndarray:
        return self.nodes[name] if name in self.nodes else self.others[name]


class GraphFinder:
    def __init__(self, root: Family | Item, store: Store, context: Context) -> None:
        self.counts = Counts()
        self._store, self._context, self._faults, self._kept = store, context, context.faults, context.faults.kept
        self._families = list(families_in(root))
        self._by_name = {item.name: item for family in self._families for item in family.items.values()}

    def mark(self) -> None:
        for family in self._families:
            for child, answer in pyg.subclass_answers(family, self._store, self._faults):
                self._follow_subclass(child, answer)
        guesses = []
        for family in self._families:
            family.is_graph = self._is_graph(family)
            if family.is_graph and (main := self._node_field(family, None)):
                self._count_nodes(main)
                guesses.append((family, main))
        for item in self._by_name.values():
            item.counts = item.counts or (self._counts_for(item) if self._is_index(item) else self._as_pyg_does(item))
            for name in filter(self._by_name.__contains__, item.counts):
                self._count_nodes(name)
        for family, main in guesses:
            self._reconsider(family, main)
        for family in self._families:
            is_uncounted = family.kind == "data" and not family.node_sets and pyg.place_of(family) != "edges"
            if is_uncounted and (data := pyg.node_data_of(family)):  # or its batches would lack `batch`
                self._count_nodes(data.name)
                family.checks_rows = False
            elif is_uncounted and (edges := family.items.get(pyg_names.EDGE_INDEX)) and edges.counts:
                name = edges.counts[0]
                if name in self.counts.others and edges.rule and edges.axis is not None:  # a subclass's own count
                    family.node_sets[name] = self.counts.nodes[name] = self.counts.others.pop(name)

    def _follow_subclass(self, child: Family | Item, answer: pyg.Answer | None) -> None:
        if isinstance(child, Item) and answer and (child.leaf.dtype or not answer.offsets.any()):
            leaf, child.reason = child.leaf, "its PyG subclass says so"
            if not answer.offsets.any():
                child.rule = Rule("stack" if answer.axis is None or not leaf.ndim else "concat")
                child.axis = answer.axis if leaf.ndim else None
                return
            is_whole = bool(answer.answered[self._kept()].all())
            is_joined = answer.axis in (0 if leaf.ndim < 3 else None, leaf.ndim - 1) and answer.axis is not None
            if leaf.is_integer and (is_joined or not leaf.ndim):
                found = [self._count_like(child, each, answer.answered) for each in answer.offsets.T]
                if all(found) or is_whole:
                    names = [
                        name or f"what the class adds to row {end} of {child.name}" for end, name in enumerate(found)
                    ]
                    self.counts.others |= {
                        name: each for name, each in zip(names, answer.offsets.T) if name not in found
                    }
                    child.rule, child.axis, child.counts = Rule("index"), answer.axis or 0, (names[0], names[-1])
                    return
        kind = "concat, stack or list" if isinstance(child, Item) else "list"
        raise self._faults.stop(
            child.name,
            "its PyG subclass batches it through its own __inc__ or __cat_dim__, in a way that no rule matches.",
            f"Say how to batch it with --rule {child.name}=RULE, such as {kind}.",
        )

    def _count_like(self, index: Item, offsets: np.ndarray, among: np.ndarray) -> str:
        """The field whose rows or value a subclass must have meant."""
        assert index.family
        items = [item for end in pyg.end_types(index.family) if end for item in end.items.values()]
        items = [item for item in items if self._is_count(item) or not roles.has(item.key, Role.INDEX)]
        items.sort(
            key=lambda item: (not roles.has(item.key, Role.NODE_COUNT), not roles.has(item.key, Role.LIKELY_COUNTS))
        )
        usable = (item for item in items if self._can_count(item) and item is not index)
        return next((item.name for item in usable if (self._counts_in(item) == offsets)[among].all()), "")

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
        if family.is_pyg or any(self._is_index(item) or _is_adjacency(item) for item in items.values()):
            return True
        for key in filter(items.__contains__, roles.names_with(Role.NODE_DATA)):
            item = items[key]
            if item.rule:
                return item.rule.name == "concat"
            if (rows := item.leaf.rows) is not None and np.ptp(rows[self._kept()]):
                return True
        return bool(self._node_field(family, None)) and any(map(other_end_of, items.values()))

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
        if item.rule or not way or not way.offset_by or not leaf.is_plain_integer:
            return ()
        lowest, highest = range_of(leaf)
        if way.offset_by == "largest":
            if not leaf.ndim or (lowest < 0).any() or (leaf.ndim > 2 and not way.is_joined_last):
                return ()
            self.counts.others[name := "its largest value, plus 1, in " + item.name] = highest + 1
            item.reason = "PyG offsets it, for the batch in its name"
            item.axis = leaf.ndim - 1 if way.is_joined_last else 0
            return name, name
        if way.place == "edges" and leaf.ndim != 2:
            return ()
        names = self._named_counts(item, way.graph, way.key)
        if leaf.ndim and not names:
            names = self._unnamed_counts(item, way.graph)
        if not names or ((lowest < 0) | (highest >= np.maximum(*map(self._counts_named, names))))[kept].any():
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
        names = self._named_counts(item, family, key)
        if not names and pyg_leaves_it and not roles.has(key, Role.EDGES):
            return ()
        names = names or (way and self._named_counts(item, way.graph, key)) or self._unnamed_counts(item, family)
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

    def _named_counts(self, item: Item, family: Family, key: Any) -> tuple[str, ...]:
        ends = pyg.end_types(family) if family.is_pyg else [family, family]
        found = [end and self._node_field(end, key) for end in ends]
        if family.is_pyg:
            found = [name or getattr(end and pyg.node_data_of(end), "name", None) for name, end in zip(found, ends)]
        return (found[0], found[1]) if found[0] and found[1] else ()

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
        (lowest, highest), nodes = range_of(leaf), np.maximum(*map(self._counts_named, names))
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
            if item and self._can_count(item) and not (wanted == "edges" and self._is_index(item)):
                return name
        if wanted == "edges":
            return EDGES
        usable = [name for name, item in self._by_name.items() if self._can_count(item) and not self._is_index(item)]
        problem = f"its --rule counts nodes in {wanted}, which is no tensor or count."
        raise self._faults.stop(index_name, problem, choices(wanted, [*usable, "edges"]))

    def _node_field(self, family: Family, index_key: Any) -> str | None:
        items, count_name = family.items, roles.names_with(Role.NODE_COUNT)[0]
        for key in filter(items.__contains__, roles.node_count_names(index_key, pyg=family.is_pyg)):
            if self._is_count(items[key]) if count_name in key else items[key].leaf.rows is not None:
                return items[key].name
        matrices = [item for item in items.values() if _is_adjacency(item)]
        if family.is_pyg and pyg.place_of(family) == "data":
            matrices += [item for item in items.values() if item.leaf.sparse and is_diagonal(item) and not item.rule]
        return matrices[0].name if matrices else None

    def _can_count(self, item: Item) -> bool:
        return self._is_count(item) or item.leaf.rows is not None

    def _is_count(self, item: Item) -> bool:
        single = item.leaf.is_plain_integer and (item.leaf.shapes[self._kept()] == 1).all()
        return bool(single and not roles.has(item.key, Role.NODE_DATA))

    def _counts_in(self, item: Item) -> np.ndarray:
        if item.leaf.rows is not None and not self._is_count(item):
            return item.leaf.rows
        counts, kept = np.zeros(self._store.count, np.int64), self._kept()
        counts[kept] = item.leaf.data[item.leaf.starts[kept]]
        return counts

    def _counts_named(self, name: str) -> np.ndarray:
        return self._counts_in(self._by_name[name]) if name in self._by_name else self.counts[name]

    def _count_nodes(self, name: str) -> None:
        item = self._by_name[name]
        if name not in self.counts.nodes:
            counts = self.counts.nodes[name] = self._counts_in(item)
            wrong = np.flatnonzero((counts < 0) | (counts >= 2**32))
            self._faults.samples(wrong, name, lambda at: f"is {counts[at]}, which is no number of nodes.")
        assert item.family
        item.family.is_graph = True
        item.family.node_sets[name] = self.counts.nodes[name]


def other_end_of(item: Item) -> str | None:
    """`dst` for `src`, if both could be the ends of edges."""

    def could_be(other: Item | None) -> bool:
        return bool(other and other.leaf.is_plain_integer and other.leaf.ndim == 1)

    items = item.family.items if item.family and not item.rule and could_be(item) else {}
    partner = roles.other_end(item.key, items) if items else None
    return partner if could_be(items.get(partner)) else None


def is_diagonal(item: Item) -> bool:
    """Of a sparse tensor in a graph."""
    return roles.has(item.key, Role.ADJACENCY | Role.SURE_INDEX)


def _is_adjacency(item: Item) -> bool:
    return bool(item.leaf.sparse and roles.has(item.key, Role.ADJACENCY) and not item.rule)
