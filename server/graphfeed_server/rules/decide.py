"""Gives each field its one rule, or stops where a wrong guess would give wrong batches with no error."""

from dataclasses import dataclass

import numpy as np

from graphfeed_common import roles
from graphfeed_common.batches.schema import Count
from graphfeed_common.roles import Role
from graphfeed_protos.dtypes import DTYPES

from ..options import Rule
from ..store.faults import Faults
from . import indexes, pyg, shapes
from .counts import EDGES, Counts, is_diagonal
from .evidence import mostly
from .fills import fill_bytes
from .graphs import other_end_of
from .shapes import ambiguous_index
from .structures import is_of_whole_structure
from .tree import Family, Item

CATEGORY_PADDING = -100  # no code, and what torch's losses ignore


@dataclass
class Decision:
    join: str
    axis: int = 0  # as it was saved
    padding: int | float = 0
    sparse_rule: str = ""
    largest: np.ndarray | None = None  # of an index, in each sample
    is_transposed: bool = False


class Decider:
    def __init__(self, faults: Faults, counts: Counts) -> None:
        self.decisions: dict[Item, Decision] = {}
        self.counts, self._faults, self._kept = counts, faults, faults.kept

    def decide(self, node: Family | Item) -> None:
        if isinstance(node, Item):
            self.decisions[node] = self._decide_item(node, graph_around(node))
            return
        # Node counts first, then indexes, because each is checked against what comes before it.
        for item in sorted(
            node.items.values(),
            key=lambda item: (item.name not in node.node_sets, not item.counts, EDGES in item.counts),
        ):
            self.decide(item)
        for child in node.children.values():
            if isinstance(child, Family):
                self.decide(child)

    def edge_counts(self, family: Family) -> list[tuple[Item, np.ndarray]]:
        """The fields whose entries count as the graph's edges."""
        edges: list[tuple[Item, np.ndarray]] = []
        flat: list[tuple[Item, np.ndarray]] = []
        for item in family.items.values():
            decision = self.decisions.get(item)
            if item.leaf.sparse and decision and decision.sparse_rule == "index":
                edges.append((item, item.leaf.sparse.entries))
            elif decision and decision.join == "index" and item.counts[0] in self.counts.nodes:
                is_edges = item.leaf.ndim == 2 and not roles.has(item.key, Role.TRIANGLES | Role.TO_PREDICT)
                (edges if is_edges else flat).append((item, item.leaf.shapes[:, decision.axis]))
        return edges or [pair for pair in flat if pair[0].leaf.ndim == 1][:1]

    def _decide_item(self, item: Item, graph: Family | None) -> Decision:
        leaf, rule = item.leaf, item.rule
        if leaf.sparse:
            return self._sparse(item, graph)
        if not leaf.dtype:
            item.reason = item.reason or "it holds no tensors"
            return Decision("list")
        if item.counts:
            return self._index(item, graph)
        if rule and rule.name == "index":
            raise self._faults.stop(item.name, "an index needs nodes beside it.", "Make each sample a dict.")
        if not leaf.ndim and not (rule and rule.name == "concat" and rule.argument):
            item.reason = item.reason or "one number for each sample"
            return Decision("stack")
        if not leaf.ndim:
            raise self._faults.stop(item.name, "is one number, and has no rows.", f"Pass --rule {item.name}=stack.")
        join = rule.name if rule and rule.name != "category" else self._default(item, graph)
        if join == "pad":
            return self._pad(item)
        axis = item.axis or 0
        hint = f"If it holds node numbers, pass --rule {item.name}=index. " if leaf.is_integer and graph else ""
        remedy = f"{hint}To pad it, pass --rule {item.name}=pad."
        shapes.require_widths(item.name, leaf.shapes, axis if join == "concat" else None, self._faults, remedy)
        if rule and rule.name == "concat" and rule.argument:
            self._require_rows(item, graph, rule.argument)
        elif (
            graph
            and item.family is graph
            and graph.checks_rows
            and join == "concat"
            and (not rule or rule.name == "category")
        ):
            counts = [("nodes", each) for each in graph.node_sets.values()]
            counts += [("edges", each) for _, each in self.edge_counts(graph)]
            shapes.require_alignment(item, counts, self._faults)
        return Decision(join, axis)

    def _default(self, item: Item, graph: Family | None) -> str:
        leaf, way = item.leaf, pyg.way_of(item)
        shape = shapes.common_shape(leaf.shapes[self._kept()])
        if leaf.is_integer and not item.rule and (doubt := self._doubt(item, graph, shape)) is not None:
            raise ambiguous_index(item, self._faults, doubt, in_graph=bool(graph), partner=other_end_of(item))
        if not graph:
            item.reason = item.reason or f"its shape {'varies' if None in shape else 'is fixed'}, outside a graph"
            return "pad" if None in shape else "stack"
        if graph.is_structure and not item.rule:
            counts = [*graph.node_sets.values(), *(each for _, each in self.edge_counts(graph))]
            if is_of_whole_structure(item, counts, self._kept()):
                # As a given rule, it holds whatever shape a sample_transform gives the field.
                item.rule, item.reason = Rule("stack"), "it describes the whole structure"
                return "stack"
        item.reason = item.reason or ("PyG joins it so" if way and not way.offset_by else "a tensor of a graph")
        return "concat"

    def _doubt(self, item: Item, graph: Family | None, shape: shapes.Shape) -> str | None:
        """Why these integers may be node numbers, if they may."""
        family, way = item.family, pyg.way_of(item)
        if not graph or not family:
            return " (its shape is [2, E])" if shape == (2, None) and family and family.kind != "dict" else None
        if way:  # PyG has no doubts, but its way has not fitted these values
            return " (PyG would offset it)" if way.is_plainly_offset else None
        if partner := other_end_of(item):
            return f" (it stands beside {partner})"
        if roles.has(item.key, Role.INDEX) or (None in shape and roles.has(item.key, Role.MAYBE_INDEX)):
            return ""
        if roles.has(family.key, Role.INDEX if family.is_sequence else Role.SURE_INDEX):
            return f" (it is part of {family.key})"
        return " (it has the shape of edges)" if self._could_be_edges(item, shape, graph) else None

    def _could_be_edges(self, item: Item, shape: shapes.Shape, graph: Family) -> bool:
        """Pairs, without a row for each node or edge. Beside known edges, only a varying number of them counts."""
        kept, edges = self._kept(), [each for _, each in self.edge_counts(graph)]
        if len(shape) != 2 or 2 not in shape or 1 in shape or (edges and shape != (None, 2)):
            return False
        return not any(mostly(item.leaf.shapes[:, 0] == each, kept) for each in [*graph.node_sets.values(), *edges])

    def _require_rows(self, item: Item, graph: Family | None, what: str) -> None:
        """For concat:nodes and concat:edges."""
        found = (
            (graph.node_sets.values() if what == "nodes" else [each for _, each in self.edge_counts(graph)])
            if graph
            else []
        )
        if not found:
            raise self._faults.stop(item.name, f"there are no {what} beside it.", f"Pass --rule {item.name}=concat.")
        rows, kept = item.leaf.shapes[:, 0], self._kept()
        counts = max(found, key=lambda each: np.count_nonzero((each == rows)[kept]))
        self._faults.samples(
            np.flatnonzero(kept & (rows != counts)),
            item.name,
            lambda at: f"has {rows[at]} rows, but the graph has {counts[at]} {what}.",
            f"If it is not meant to match the {what}, pass --rule {item.name}=concat.",
        )

    def _pad(self, item: Item) -> Decision:
        leaf, rule, family, stop = item.leaf, item.rule, item.family, self._faults.stop
        keys = (family.item_names.get(item.key, item.key), family.key) if family else ()
        if not rule and any(roles.has(key, Role.LABELS) for key in keys):
            raise stop(
                item.name,
                "its length varies, and labels padded with 0 would be trained on as class 0.",
                f"Pass --rule {item.name}=pad:-100, which torch's losses ignore, or pad:0 if you mask them yourself."
                + f" With -100, pass --dtype {item.name}=int64 too." * (fill_bytes(-100, DTYPES[leaf.dtype]) is None),
            )
        padding = CATEGORY_PADDING if leaf.categories is not None else rule.padding if rule else 0
        if fill_bytes(padding, DTYPES[leaf.dtype]) is None:
            raise stop(
                item.name, f"is {leaf.dtype}, which cannot hold {padding}.", "Choose another pad:VALUE, or --dtype."
            )
        # An empty sample takes the others' widths, so that only what really varies is padded.
        kept = self._kept()
        widths = shapes.common_shape(leaf.shapes[shapes.voters(leaf.shapes, kept)])
        empty = kept & ~leaf.shapes.all(1)
        for dim, width in enumerate(widths):
            if width is not None and (dim or None in widths):
                leaf.shapes[empty & (leaf.shapes[:, widths.index(None) if None in widths else 0] == 0), dim] = width
        return Decision("pad", padding=padding)

    def _index(self, item: Item, graph: Family | None) -> Decision:
        leaf, name, family, stop = item.leaf, item.name, item.family, self._faults.stop
        assert family
        if not leaf.ndim:
            leaf.shapes, leaf.is_scalar = self._kept()[:, None].astype(np.int64), True
        if not leaf.shapes[self._kept()].all(1).any() and item.axis is None:
            self._shape_as_no_edges(item)
        if not leaf.is_integer or (leaf.ndim > 2 and item.axis is None):
            problem = f"an index holds integers in one or two dimensions, but this is {leaf.dtype} in {leaf.ndim}."
            convert = "Convert it with --preprocess" if leaf.ndim > 2 else f"Pass --dtype {name}=int64"
            raise stop(
                name,
                problem,
                f"{convert}. If it is no index, pass --rule {name}={shapes.plain_rule(item, self._kept())}.",
            )
        if item.dtype not in (None, "int32", "int64"):
            raise stop(name, f"is an index, and {item.dtype} is too narrow to offset.", f"Pass --dtype {name}=int32.")
        axis = item.axis or 0
        if leaf.ndim > 1:
            axis = shapes.edge_axis(item, self._faults) if item.axis is None else axis
            leaf.shapes[~leaf.shapes.all(1), axis] = 0
            otherwise = f" If it is no index, pass --rule {name}=pad." * (not _is_beyond_doubt(item))
            shapes.require_widths(name, leaf.shapes, axis, self._faults, f"All samples need one layout.{otherwise}")
            leaf.shapes[~self._kept()] = 0
        width = int(leaf.shapes[:, 1 - axis].max()) if leaf.ndim == 2 else 0
        is_bipartite = item.counts[0] != item.counts[1]
        if is_bipartite and (width != 2 or (axis == 0 and item.axis is not None)):
            raise stop(name, "only pairs can join two kinds of node.", f"Pass --rule {name}=index:NODES.")
        if EDGES in item.counts:
            self._count_edges(item, graph)
        extremes = indexes.extremes_of(leaf, axis)
        largest = extremes[:, 1:].max(1)
        if not item.rule and not family.is_pyg:
            self._refuse_likelier_nodes(item, family, largest + 1, leaf.shapes[:, axis])
        self._check_range(item, extremes)
        # `edge_index` is PyG's word, and means [2, E]. Under other names, a dict keeps its own layout.
        wants_rows = roles.has(item.key, Role.ENDS_IN_ROWS) or bool(graph and graph.is_pyg) or is_bipartite
        is_transposed = wants_rows and item.axis is None and axis == 0 and width == shapes.ends_of(item)
        return Decision("index", axis, largest=largest, is_transposed=is_transposed)

    def _shape_as_no_edges(self, item: Item) -> None:
        leaf = item.leaf
        leaf.dtype, leaf.data = leaf.dtype if leaf.is_integer else "int64", np.empty(0, np.uint8)
        was_rows = leaf.ndim == 2 and shapes.common_shape(leaf.shapes[self._kept()]) == (0, 2)
        shape = (0,) if roles.has(item.key, Role.ONE_END) else (0, 2) if was_rows else (shapes.ends_of(item), 0)
        leaf.shapes = np.tile(shape, (len(leaf.shapes), 1))

    def _count_edges(self, item: Item, graph: Family | None) -> None:
        """For index:edges."""
        lists = next(
            (found for family in (graph.lineage() if graph else ()) if (found := self.edge_counts(family))), []
        )
        lists = [pair for pair in lists if roles.has(pair[0].key, Role.NAMES_ITS_NODES)] or lists
        if not lists or any((counts != lists[0][1])[self._kept()].any() for _, counts in lists):
            finding = f"both {lists[0][0].name} and {lists[-1][0].name} hold edges" if lists else "no field holds edges"
            remedy = f"Pass --rule {item.name}=index:FIELD, with a field that has a row for each edge."
            raise self._faults.stop(item.name, f"its --rule offsets it by the graph's edges, but {finding}.", remedy)
        name = f"the edges of {lists[0][0].name}"
        self.counts.others[name] = lists[0][1]
        self.counts.described[name] = Count("edges", lists[0][0].name)
        item.counts = tuple(name if each == EDGES else each for each in item.counts)

    def _check_range(self, item: Item, extremes: np.ndarray) -> None:
        lowest, highest = extremes[:, 0], extremes[:, 1:]
        what = ["node" if name in self.counts.nodes else "edge" for name in item.counts]
        # What a subclass adds need not be a count of anything.
        counts = [
            self.counts[name] if name in self.counts.nodes or item.axis is None else np.full(len(lowest), 2**62)
            for name in item.counts
        ]

        def problem(at: int) -> str:
            if lowest[at] < 0:
                return f"refers to {what[0]} {lowest[at]}, but {what[0]}s are counted from 0."
            end = int(highest[at, 0] < counts[0][at])
            return f"refers to {what[end]} {highest[at, end]}, but the graph has {counts[end][at]} {what[end]}s."

        wrong = (lowest < 0) | (highest[:, 0] >= counts[0]) | (highest[:, 1] >= counts[1])
        remedy = ""
        if (not item.rule or item.is_by_subclass) and not _is_beyond_doubt(item):
            remedy = f"If it holds no node numbers, pass --rule {item.name}={shapes.plain_rule(item, self._kept())}."
        self._faults.samples(np.flatnonzero(wrong & self._kept()), item.name, problem, remedy)

    def _refuse_likelier_nodes(self, item: Item, family: Family, reach: np.ndarray, edges: np.ndarray) -> None:
        """The nodes were guessed from a name, but in most graphs the edges reach just to the end of another field."""
        voting, guess = self._kept() & (reach > 0), item.counts[0]
        if guess not in self.counts.nodes or item.axis is not None or mostly(self.counts[guess] == reach, voting):
            return
        for other in family.items.values():
            rows = None if other.counts else other.leaf.rows
            if (
                rows is not None
                and mostly(rows == reach, voting)
                and not mostly(rows == edges, voting)
                and np.ptp(rows[voting])
            ):
                raise self._faults.stop(
                    item.name,
                    f"its nodes would be counted in {guess}, but its values fit the rows of {other.name}.",
                    f"Pass --rule {item.name}=index:{other.name}, or index:{guess} if those are its nodes.",
                )

    def _sparse(self, item: Item, graph: Family | None) -> Decision:
        name, facts = item.name, item.leaf.sparse
        assert facts
        is_matrix = is_diagonal(item) and (facts.sparse_dimensions == 2 or roles.has(item.key, Role.ADJACENCY))
        rule = item.rule.name if item.rule else "stack" if not graph else "index" if is_matrix else "concat"
        reasons = {
            "stack": "sparse, outside a graph",
            "index": "a sparse adjacency matrix",
            "concat": "sparse, in a graph",
        }
        item.reason = item.reason or reasons[rule]
        if rule in ("pad", "category") or (rule == "index" and facts.sparse_dimensions != 2):
            raise self._faults.stop(name, f"is sparse, and cannot have the rule {rule}.", "Use concat, stack or list.")
        joined = {"index": 2, "concat": 1, "stack": 0, "list": facts.shapes.shape[1]}[rule]
        others = facts.shapes[:, joined:].copy()
        shapes.require_widths(name, others, None, self._faults, f"To keep each as it is, pass --rule {name}=list.")
        if graph and graph.node_sets and rule == "index" and not item.rule and name not in graph.node_sets:
            nodes = next(iter(graph.node_sets.values()))
            fits = (facts.shapes[:, :2] == nodes[:, None]).all(1)
            if roles.has(item.key, Role.SQUARE_ADJACENCY) or (
                roles.has(item.key, Role.SURE_INDEX) and mostly(fits, self._kept())
            ):
                self._faults.samples(
                    np.flatnonzero(self._kept() & ~fits),
                    name,
                    lambda at: f"has shape {facts.shapes[at].tolist()}, but the graph has {nodes[at]} nodes.",
                    f"If it is not meant to match the nodes, pass --rule {name}=index.",
                )
        return Decision("list", sparse_rule=rule)


def _is_beyond_doubt(item: Item) -> bool:
    """Then no message should suggest that it is no index."""
    return roles.has(item.key, Role.SURE_INDEX) and roles.has(item.key, Role.NAMES_ITS_NODES)


def graph_around(item: Item) -> Family | None:
    return next((family for family in item.family.lineage() if family.is_graph), None) if item.family else None
