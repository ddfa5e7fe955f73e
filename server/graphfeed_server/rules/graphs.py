"""Finds the graphs in a sample's tree: which fields are indexes, and where their nodes are counted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphfeed_protos.errors import choices

from ..options import Options, Rule
from ..store.builder import Branch
from ..store.columns import Column
from ..store.faults import Faults
from . import names
from .leaves import Leaf, settle
from .schema import child_name
from .shapes import ambiguous_index, common_shape, voters


@dataclass
class Item:
    """A field on its way into the store."""

    key: Any
    leaf: Leaf
    rule: Rule | None  # the user's, or a PyG subclass's
    nodes: tuple[str, ...] = ()  # set for an index: the fields that count its first row's nodes, and the others'


@dataclass
class Family:
    """A container on its way into the store."""

    key: Any
    branch: Branch
    children: dict[Any, "Family | Item"] = field(default_factory=dict)
    parent: "Family | None" = None
    is_graph: bool = False
    node_sets: dict[str, np.ndarray] = field(default_factory=dict)  # counts by field; the first is the main one

    @property
    def items(self) -> dict[Any, Item]:
        return {key: child for key, child in self.children.items() if isinstance(child, Item)}

    @property
    def is_sequence(self) -> bool:
        return self.branch.kind in ("tuple", "list")

    @property
    def is_pyg(self) -> bool:
        return self.branch.kind in ("data", "hetero")


def settle_tree(
    key: Any, node: Branch | Column, options: Options, count: int, rule: Rule | None = None
) -> Family | Item:
    if isinstance(node, Column):
        rule = options.rule_for(node.name) or rule
        return Item(key, settle(node, rule, count, named_as_tensor=names.says_tensor(key)), rule)
    family = Family(key, node)
    for child_key, child in node.children.items():
        own = None if options.rule_for(child.name) else _subclass_rule(node, child_key)
        family.children[child_key] = settled = settle_tree(child_key, child, options, count, own)
        if isinstance(settled, Family):
            settled.parent = family
    return family


def _subclass_rule(branch: Branch, key: Any) -> Rule | None:
    rules = branch.own_rules.get(branch.source_keys[key])
    if rules == ():
        name = child_name(branch.name, key)
        raise branch.context.faults.stop(
            name,
            "its PyG subclass batches it through its own __inc__ or __cat_dim__, in a way that no rule matches.",
            f"Say how to batch it with --rule {name}=RULE, such as index:NODES, concat, stack or list.",
        )
    return Rule.parse(rules[0]) if rules else None


def families(node: Family | Item) -> Iterator[Family]:
    if isinstance(node, Family):
        yield node
        for child in node.children.values():
            yield from families(child)


class GraphFinder:
    def __init__(self, root: Family | Item, faults: Faults, count: int) -> None:
        self.counts: dict[str, np.ndarray] = {}
        self._faults, self._count = faults, count
        self._families = list(families(root))
        self._by_name = {item.leaf.name: (family, item) for family in self._families for item in family.items.values()}

    def mark(self) -> None:
        guesses = []
        for family in self._families:
            family.is_graph = self._is_graph(family)
            if family.is_graph and (main := self._node_field(family, None)):
                self._count_nodes(main)
                guesses.append((family, main))
        for family, item in self._by_name.values():
            if self._is_index(family, item):
                item.nodes = self._nodes_of(item, family)
                for name in item.nodes:
                    self._count_nodes(name)
        for family, main in guesses:
            self._reconsider(family, main)

    def _reconsider(self, family: Family, main: str) -> None:
        """The main nodes were guessed from a name. The indexes know better, and no node may be counted twice."""
        sets, kept, key = family.node_sets, self._kept(), self._by_name[main][1].key
        twins = [name for name in sets if name != main and (sets[name] == sets[main])[kept].all()]
        edges = [item for item in family.items.values() if item.nodes and item.leaf.ndim == 2 and item.nodes[0] in sets]
        if any(main in item.nodes for _, item in self._by_name.values()):
            for name in twins:  # x_s and x_t are two kinds of node, even where they are equally many
                if self._by_name[name][1].key in ("num_nodes", *names.NODE_DATA):
                    del sets[name]
        elif twins or (edges and key in names.MAYBE_PER_GRAPH):
            del sets[main], self.counts[main]
            family.node_sets = {name: sets[name] for name in (*twins, *sets)}
        elif not family.is_pyg and any(item.rule for item in edges):
            sets[main] = sets.pop(main)

    def _is_graph(self, family: Family) -> bool:
        items = family.items
        if family.is_pyg or any(self._is_index(family, item) or _is_adjacency(item) for item in items.values()):
            return True
        for key in filter(items.__contains__, names.NODE_DATA):
            item = items[key]
            if item.rule:
                return item.rule.name == "concat"
            if (rows := rows_in(item.leaf)) is not None and common_shape(rows[self._kept(), None])[0] is None:
                return True
        return bool(self._node_field(family, None)) and any(is_maybe_endpoint(family, item) for item in items.values())

    def _is_index(self, family: Family, item: Item) -> bool:
        leaf, key = item.leaf, item.key
        if item.rule or not leaf.dtype:
            return bool(item.rule and item.rule.name == "index" and not leaf.sparse)
        if not leaf.shapes[self._kept()].all(1).any() and leaf.ndim in (1, 2):
            return names.says_edge_index(key) or key in (*names.ENDPOINTS, "edges")
        if key in names.ENDPOINTS:
            return leaf.ndim == 1
        if leaf.ndim != 2 or not names.says_index(key) or (key == "edges" and "senders" in family.children):
            return False
        if names.says_edge_index(key) and (key != "face" or leaf.is_integer):
            return True
        shapes = leaf.shapes[voters(leaf.shapes, self._kept())]
        as_pyg_has_it = "index" in key and (family.is_pyg or common_shape(shapes)[1] is None)
        return leaf.is_integer and (as_pyg_has_it or bool((shapes == 2).mean(0).max() > 0.5))

    def _nodes_of(self, item: Item, family: Family) -> tuple[str, ...]:
        key = item.key
        if family.is_sequence and family.parent and names.says_index(family.key):  # as in edge_index=(src, dst)
            key, family = family.key, family.parent
        name, parent = item.leaf.name, family.parent
        if item.rule and item.rule.argument:
            source, _, target = item.rule.argument.partition("+")
            return tuple(self._find(part, family, name) for part in (source, target or source))
        in_hetero = bool(parent and parent.branch.kind == "hetero")
        owners: list[Any] = [family, family]
        if parent and in_hetero and isinstance(family.key, tuple):
            owners = [parent.children.get(node_type) for node_type in (family.key[0], family.key[-1])]
        elif in_hetero and not item.rule:
            raise ambiguous_index(name, self._faults)
        found = [self._node_field(owner, key) if isinstance(owner, Family) else None for owner in owners]
        if found[0] and found[1]:
            return found[0], found[1]
        raise self._faults.stop(
            name,
            "nothing says how many nodes each graph has, and the largest index would miss isolated nodes.",
            f"Pass --rule {name}=index:NODES, where NODES is a field that has a row for each node, or holds their "
            f"number (index:SOURCES+TARGETS between two kinds of node). If it is no index, pass --rule {name}=concat "
            "or pad.",
        )

    def _find(self, wanted: str, family: Family, index_name: str) -> str:
        for name in (child_name(family.branch.name, wanted), wanted):
            if name in self._by_name and self._can_count(self._by_name[name][1]):
                return name
        usable = [name for name, (_, item) in self._by_name.items() if self._can_count(item)]
        raise self._faults.stop(
            index_name,
            f"its --rule counts nodes in {wanted}, which is no tensor or count.",
            choices(wanted, usable),
        )

    def _node_field(self, family: Family, index_key: Any) -> str | None:
        items = family.items
        for key in names.node_count_keys(index_key, family.is_pyg):
            if key in items and (
                self._is_count(items[key]) if "num_nodes" in key else rows_in(items[key].leaf) is not None
            ):
                return items[key].leaf.name
        return next((item.leaf.name for item in items.values() if _is_adjacency(item)), None)

    def _can_count(self, item: Item) -> bool:
        return self._is_count(item) or rows_in(item.leaf) is not None

    def _is_count(self, item: Item) -> bool:
        leaf = item.leaf
        single = leaf.is_integer and leaf.categories is None and (leaf.shapes[self._kept()] == 1).all()
        return bool(single and item.key not in names.NODE_DATA)

    def _count_nodes(self, name: str) -> None:
        family, item = self._by_name[name]
        if name not in self.counts:
            rows, kept = rows_in(item.leaf), self._kept()
            if rows is None or self._is_count(item):
                rows = np.zeros(self._count, np.int64)
                rows[kept] = item.leaf.data[item.leaf.starts[kept]]
                wrong = np.flatnonzero((rows < 0) | (rows >= 2**32))
                self._faults.samples(wrong, name, lambda at: f"is {rows[at]}, which is no number of nodes.")
            self.counts[name] = rows
        family.is_graph = True
        family.node_sets[name] = self.counts[name]

    def _kept(self) -> np.ndarray:
        return self._faults.kept(self._count)


def is_maybe_endpoint(family: Family, item: Item) -> bool:
    def could_be(other: Item | None) -> bool:
        return bool(other and other.leaf.is_integer and other.leaf.ndim == 1 and other.leaf.categories is None)

    items = family.items
    return not item.rule and could_be(item) and could_be(items.get(names.endpoint_partner(item.key, items)))


def _is_adjacency(item: Item) -> bool:
    return bool(item.leaf.sparse and "adj" in str(item.key) and not item.rule)


def rows_in(leaf: Leaf) -> np.ndarray | None:
    if leaf.sparse:
        return leaf.sparse.shapes[:, 0]
    return leaf.shapes[:, 0] if leaf.dtype and leaf.ndim else None
