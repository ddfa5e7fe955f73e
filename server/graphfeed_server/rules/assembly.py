"""From a store to a `Dataset`: the steps that find each field's rule, and the table of the samples that are kept."""

import numpy as np

from graphfeed_common import roles
from graphfeed_common.narrow import Coded
from graphfeed_common.roles import Role
from graphfeed_common.store import Ref, Store

from ..options import Options
from ..store.columns import Columns, share_with
from ..store.context import Context
from ..store.narrowing import narrowed
from .decide import Decider, graph_around
from .doubts import doubt_about
from .graphs import GraphFinder
from .leaves import LeafMaker
from .missing import fill_in
from .pyg_differences import difference_from_pyg
from .schema import Dataset, Field, Group
from .shapes import common_shape
from .static_rows import mark_rows
from .structures import mark_structures
from .tree import Family, Item, TreeReader, items_in


def build_dataset(name: str, store: Store, context: Context, options: Options) -> Dataset:
    faults = context.faults
    context.progress.enter("checking")
    faults.kept()
    root = TreeReader(store, options, context).read()
    items = items_in(root)
    if not items:
        raise faults.stop("", "its samples have no fields.", "Check the source, and what --drop removes.")
    makers = [LeafMaker(store, item, context) for item in items]
    for item in items:
        item.leaf = makers.pop(0).leaf()
    fill_in(items, context)
    if context.has_structures:
        mark_structures(root, context.warn)
    finder = GraphFinder(root, store, context)
    finder.mark()
    decider = Decider(faults, finder.counts)
    decider.decide(root)
    for item in items:
        if doubt := difference_from_pyg(item, decider, faults.kept()) or doubt_about(item, decider, context):
            context.warn(doubt)

    assembly = _Assembly(decider, context)
    tree = assembly.convert(root)
    positions = assembly.columns.offsets(np.flatnonzero(assembly.kept))
    stored = assembly.columns.stored
    table = np.column_stack(stored) if stored else np.empty((assembly.kept.sum(), 0), np.uint32)
    share_with(store, table)
    dataset = Dataset(name, tree, table, positions, store.count, context.warnings, faults.summary(), store=store)
    said = {item.name: item.rule.argument for item in items if item.rule and item.rule.name == "concat"}
    mark_rows(
        dataset, dict.fromkeys(finder.counts.nodes, "nodes") | {name: what for name, what in said.items() if what}
    )
    return dataset


class _Assembly:
    """Nodes and edges keep columns of their own, which a static batch pads to different totals."""

    def __init__(self, decider: Decider, context: Context) -> None:
        self._decider, self._context, self.columns = decider, context, Columns()
        self.kept = kept = context.faults.kept()
        self._nodes = {name: self.columns.own(counts[kept], "nodes") for name, counts in decider.counts.nodes.items()}

    def convert(self, node: Family | Item) -> Group | Field:
        if isinstance(node, Item):
            return self._field(node)
        edges = tuple(self.columns.own(each[self.kept], "edges") for _, each in self._decider.edge_counts(node))
        children = {key: self.convert(child) for key, child in node.children.items()}
        sets = {name.removeprefix(f"{node.name}."): self._nodes[name] for name in node.node_sets}
        main = next(iter(sets.values()), None)
        counted = tuple(map(self._decider.counts.source_of, node.node_sets))
        return Group(node.name, node.kind, children, main, sets if len(sets) > 1 else {}, edges, node.names, counted)

    def _field(self, item: Item) -> Field:
        leaf, decision, graph = item.leaf, self._decider.decisions[item], graph_around(item)
        join, axis = decision.join, decision.axis
        starts, shapes = leaf.starts[self.kept], leaf.shapes[self.kept]
        if decision.is_transposed:
            shapes, axis = shapes[:, ::-1], 1
        shape = common_shape(shapes) if join != "list" else ()
        if join == "pad" and None not in shape:
            shape = (None, *shape[1:])
        labels: tuple[str, ...] = ()
        if join == "concat" and graph:
            labels = ("edges", "nodes") if roles.has(item.key, Role.OF_EDGES) else ("nodes", "edges")
        dims = tuple(
            self.columns.own(sizes, "edges")
            if join == "index" and dim == axis
            else self.columns.lengths(sizes, (*labels, "") if dim == axis else ("",))
            for dim, sizes in enumerate(shapes.T)
        )
        field = Field(item.name, join, leaf.dtype, shape, leaf.data, self.columns.starts(starts, shapes), dims, axis)
        field.padding, field.categories, field.reason = decision.padding, leaf.categories, item.reason
        field.has_given_rule, field.has_given_dtype = bool(item.rule), bool(item.dtype)
        field.from_python, field.fill = leaf.holder == "python", item.fill
        if decision.largest is not None:
            field.dtype = "int32" if leaf.dtype == "int32" else "int64"  # anything narrower would overflow in a batch
            field.hashed_dtype = np.min_scalar_type(max(int(decision.largest[self.kept].max()), 0)).name
            field.is_transposed = decision.is_transposed
            if isinstance(leaf.data, Coded):  # seldom: an index has many values, unless its graphs are tiny
                allocator, progress = self._context.allocator, self._context.progress
                field.data = narrowed([leaf.data], leaf.data.dtype, allocator, progress, may_code=False)
            self._set_offsets(field, item, graph)
        if leaf.sparse:
            field.sparse = (leaf.sparse.layout, decision.sparse_rule)
            field.dtype, field.shape = leaf.sparse.dtype, common_shape(leaf.sparse.shapes[self.kept])
        return field

    def _set_offsets(self, field: Field, item: Item, graph: Family | None) -> None:
        edges = [
            each[self.kept]
            for family in (graph.lineage() if graph else ())
            for _, each in self._decider.edge_counts(family)
        ]
        refs: list[Ref] = []
        for name in item.counts:
            counts = self._decider.counts[name][self.kept]
            if name in self._nodes:
                refs.append(self._nodes[name])
            elif any((counts == each).all() for each in edges):
                refs.append(self.columns.own(counts, "edges"))
                field.numbers = "edges" if field.numbers == "nodes" else field.numbers
            else:
                refs.append(self.columns.own(counts))
                field.numbers = "other"
        field.nodes, field.counted = tuple(refs), tuple(map(self._decider.counts.source_of, item.counts))
        offsets = [name if " " in name or name not in self._nodes else f"the nodes of {name}" for name in item.counts]
        field.reason += f"; offset by {' and '.join(dict.fromkeys(offsets))}"
