"""Gives each field its one rule, or stops where a wrong guess would give wrong batches with no error."""

from dataclasses import dataclass

import numpy as np

from graphfeed_protos.dtypes import DTYPES

from ..store.faults import Faults
from . import indexes, names, shapes
from .fills import fill_bytes
from .graphs import Family, Item, is_maybe_endpoint, rows_in
from .shapes import ambiguous_index

CATEGORY_FILL = -100  # no code, and what torch's losses ignore


@dataclass
class Decision:
    join: str
    axis: int = 0
    fill: int | float = 0
    sparse_rule: str = ""
    largest: np.ndarray | None = None  # of an index, in each sample


class Decider:
    def __init__(self, faults: Faults, count: int, node_counts: dict[str, np.ndarray]) -> None:
        self.decisions: dict[str, Decision] = {}
        self._faults, self._count, self._node_counts = faults, count, node_counts

    def decide(self, node: Family | Item, graph: Family | None = None) -> None:
        if isinstance(node, Item):
            self.decisions[node.leaf.name] = self._decide_item(node, None, None)
            return
        graph = node if node.is_graph else graph
        # Node counts first, then indexes, because each is checked against what comes before it.
        for item in sorted(
            node.items.values(), key=lambda item: (item.leaf.name not in node.node_sets, not item.nodes)
        ):
            self.decisions[item.leaf.name] = self._decide_item(item, node, graph)
        for child in node.children.values():
            if isinstance(child, Family):
                self.decide(child, graph)

    def edge_counts(self, family: Family) -> list[tuple[Item, np.ndarray]]:
        """The fields whose entries count as the graph's edges."""
        edges: list[tuple[Item, np.ndarray]] = []
        flat: list[tuple[Item, np.ndarray]] = []
        for item in family.items.values():
            decision = self.decisions.get(item.leaf.name)
            if item.leaf.sparse and decision and decision.sparse_rule == "index":
                edges.append((item, item.leaf.sparse.entries))
            elif decision and decision.join == "index":
                is_edges = item.leaf.ndim == 2 and item.key != "face" and "label" not in str(item.key)
                (edges if is_edges else flat).append((item, item.leaf.shapes[:, decision.axis]))
        return edges or [pair for pair in flat if pair[0].leaf.ndim == 1][:1]

    def _decide_item(self, item: Item, family: Family | None, graph: Family | None) -> Decision:
        leaf, rule = item.leaf, item.rule
        if leaf.sparse:
            return self._sparse(item, graph)
        if not leaf.dtype:
            return Decision("list")
        if item.nodes and family:
            return self._index(item, family)
        if rule and rule.name == "index":
            raise self._faults.stop(leaf.name, "an index needs nodes beside it.", "Make each sample a dict.")
        if not leaf.ndim:
            if graph and graph.is_pyg and not rule and self._could_be_a_node(item, graph):
                raise ambiguous_index(leaf.name, self._faults, " (PyG would offset it)")
            return Decision("stack")
        join = rule.name if rule and rule.name != "category" else self._default(item, family, graph)
        if join == "pad":
            return self._pad(item, family)
        hint = f"If it holds node numbers, pass --rule {leaf.name}=index. " if leaf.is_integer and graph else ""
        remedy = f"{hint}To pad it, pass --rule {leaf.name}=pad."
        shapes.require_widths(leaf.name, leaf.shapes, 0 if join == "concat" else None, self._faults, remedy)
        if graph and family is graph and join == "concat" and (not rule or rule.name == "category"):
            counts = [("nodes", each) for each in graph.node_sets.values()]
            counts += [("edges", each) for _, each in self.edge_counts(graph)]
            shapes.require_alignment(leaf, item.key, counts, self._faults)
        return Decision(join)

    def _default(self, item: Item, family: Family | None, graph: Family | None) -> str:
        leaf = item.leaf
        shape = shapes.common_shape(leaf.shapes[self._kept()])
        guessable = leaf.is_integer and not item.rule
        if not graph:
            if guessable and shape == (2, None) and family and family.branch.kind != "dict":
                raise ambiguous_index(leaf.name, self._faults, " (its shape is [2, E])")
            return "pad" if None in shape else "stack"
        if guessable and family and is_maybe_endpoint(family, item):
            partner = names.endpoint_partner(item.key, family.items)
            raise ambiguous_index(leaf.name, self._faults, f" (it stands beside {partner})")
        if guessable and (names.says_index(item.key) or (graph.is_pyg and "batch" in str(item.key))):
            raise ambiguous_index(leaf.name, self._faults)
        if guessable and not graph.is_pyg and None in shape and names.hints_at_index(item.key):
            raise ambiguous_index(leaf.name, self._faults)
        says_index = names.says_index if family and family.is_sequence else names.says_edge_index
        if guessable and family and says_index(family.key):
            raise ambiguous_index(leaf.name, self._faults, f" (it is part of {family.key})")
        if guessable and not graph.is_pyg and self._could_be_edges(item, shape, graph):
            raise ambiguous_index(leaf.name, self._faults, " (it has the shape of edges)")
        return "concat"

    def _could_be_a_node(self, item: Item, graph: Family) -> bool:
        leaf, kept = item.leaf, self._kept()
        if not (leaf.is_integer and "index" in str(item.key) and graph.node_sets):
            return False
        values = leaf.data[leaf.starts[kept]]
        return any(((values >= 0) & (values < each[kept])).all() for each in graph.node_sets.values())

    def _could_be_edges(self, item: Item, shape: shapes.Shape, graph: Family) -> bool:
        """Pairs, without a row for each node or edge. Beside known edges, only a varying number of them counts."""
        kept, edges = self._kept(), [each for _, each in self.edge_counts(graph)]
        if len(shape) != 2 or 2 not in shape or 1 in shape or (edges and shape != (None, 2)):
            return False
        counts = [*graph.node_sets.values(), *edges]
        return not any((item.leaf.shapes[kept, 0] == each[kept]).mean() > 0.5 for each in counts)

    def _pad(self, item: Item, family: Family | None) -> Decision:
        leaf, rule = item.leaf, item.rule
        in_named_tuple = dict(zip(family.children, family.branch.names[1:])) if family else {}
        keys = (in_named_tuple.get(item.key, item.key), family and family.key)
        if not rule and any(map(names.says_labels, keys)):
            raise self._faults.stop(
                leaf.name,
                "its length varies, and labels padded with 0 would be trained on as class 0.",
                f"Pass --rule {leaf.name}=pad:-100, which torch's losses ignore, or pad:0 if you mask them yourself.",
            )
        fill = CATEGORY_FILL if leaf.categories is not None else rule.fill if rule else 0
        if fill_bytes(fill, DTYPES[leaf.dtype]) is None:
            raise self._faults.stop(
                leaf.name, f"is {leaf.dtype}, which cannot hold {fill}.", "Choose another pad:VALUE."
            )
        # An empty sample takes the others' widths, so that only what really varies is padded.
        kept = self._kept()
        widths = shapes.common_shape(leaf.shapes[shapes.voters(leaf.shapes, kept)])
        empty = kept & ~leaf.shapes.all(1)
        for dim, width in enumerate(widths):
            if width is not None and (dim or None in widths):
                leaf.shapes[empty & (leaf.shapes[:, widths.index(None) if None in widths else 0] == 0), dim] = width
        return Decision("pad", fill=fill)

    def _index(self, item: Item, family: Family) -> Decision:
        leaf, stop = item.leaf, self._faults.stop
        if not leaf.ndim:
            leaf.shapes = self._kept()[:, None].astype(np.int64)
        if not leaf.shapes[self._kept()].all(1).any():  # no graph has an edge
            leaf.dtype = leaf.dtype if leaf.is_integer else "int64"
            was_rows = leaf.ndim == 2 and shapes.common_shape(leaf.shapes[self._kept()]) == (0, 2)
            shape = (0,) if item.key in names.ENDPOINTS else (0, 2) if was_rows else (3 if item.key == "face" else 2, 0)
            leaf.shapes = np.tile(shape, (self._count, 1))
        if not leaf.is_integer or leaf.ndim not in (1, 2):
            problem = f"an index holds integers in one or two dimensions, but this is {leaf.dtype} in {leaf.ndim}."
            raise stop(
                leaf.name,
                problem,
                f"Convert it with --preprocess. If it is no index, pass --rule {leaf.name}=concat.",
            )
        axis = 0
        if leaf.ndim == 2:
            axis = shapes.edge_axis(leaf, item.key, self._faults, chosen=bool(item.rule), pyg=family.is_pyg)
            leaf.shapes[~leaf.shapes.all(1), axis] = 0
            shapes.require_widths(leaf.name, leaf.shapes, axis, self._faults, "All samples need one layout.")
            leaf.shapes[~self._kept()] = 0
        if item.nodes[0] != item.nodes[1] and (leaf.ndim != 2 or leaf.shapes[:, 1 - axis].max() != 2):
            raise stop(leaf.name, "only pairs can join two kinds of node.", f"Pass --rule {leaf.name}=index:NODES.")
        counts = [self._node_counts[name] for name in item.nodes]
        extremes = indexes.extremes_of(leaf, axis)
        largest = extremes[:, 1:].max(1)
        if not item.rule and not family.is_pyg:
            self._refuse_likelier_nodes(item, family, largest + 1, leaf.shapes[:, axis])
        indexes.check_range(leaf.name, extremes, counts, self._faults)
        return Decision("index", axis, largest=largest)

    def _refuse_likelier_nodes(self, item: Item, family: Family, reach: np.ndarray, edges: np.ndarray) -> None:
        """The nodes were guessed from a name, but in most graphs the edges reach just to the end of another field."""
        voting = self._kept() & (reach > 0)

        def mostly(matches: np.ndarray) -> bool:
            return bool(2 * (matches & voting).sum() > voting.sum())

        name, guess = item.leaf.name, item.nodes[0]
        if mostly(self._node_counts[guess] == reach):
            return
        for other in family.items.values():
            rows = None if other.nodes else rows_in(other.leaf)
            if rows is not None and mostly(rows == reach) and not mostly(rows == edges) and np.ptp(rows[voting]):
                raise self._faults.stop(
                    name,
                    f"its nodes would be counted in {guess}, but its values fit the rows of {other.leaf.name}.",
                    f"Pass --rule {name}=index:{other.leaf.name}, or index:{guess} if those are its nodes.",
                )

    def _sparse(self, item: Item, graph: Family | None) -> Decision:
        name, facts = item.leaf.name, item.leaf.sparse
        assert facts
        default = "stack" if not graph else "index" if "adj" in str(item.key) else "concat"
        rule = item.rule.name if item.rule else default
        if rule in ("pad", "category") or (rule == "index" and facts.sparse_dimensions != 2):
            raise self._faults.stop(name, f"is sparse, and cannot have the rule {rule}.", "Use concat, stack or list.")
        joined = {"index": 2, "concat": 1, "stack": 0, "list": facts.shapes.shape[1]}[rule]
        others = facts.shapes[:, joined:].copy()
        shapes.require_widths(name, others, None, self._faults, f"To keep each as it is, pass --rule {name}=list.")
        if graph and graph.node_sets and item.key in ("adj", "adj_t") and not item.rule and name not in graph.node_sets:
            nodes = next(iter(graph.node_sets.values()))
            self._faults.samples(
                np.flatnonzero(self._kept() & (facts.shapes[:, :2] != nodes[:, None]).any(1)),
                name,
                lambda at: f"has shape {facts.shapes[at].tolist()}, but the graph has {nodes[at]} nodes.",
                f"If it is not meant to match the nodes, pass --rule {name}=index.",
            )
        return Decision("list", sparse_rule=rule)

    def _kept(self) -> np.ndarray:
        return self._faults.kept(self._count)
