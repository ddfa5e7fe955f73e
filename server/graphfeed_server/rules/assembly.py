"""Turns the decided fields into a `Dataset`, without the samples that were dropped."""

import math

import numpy as np
import xxhash

from ..store.builder import Builder
from . import indexes, names
from .decide import Decider
from .graphs import Family, GraphFinder, Item, settle_tree
from .schema import FIRST_STORED, ONE, ROW, Dataset, Field, Group, Ref
from .shapes import common_shape


def build_store(name: str, builder: Builder) -> Dataset:
    context, count = builder.context, builder.count
    context.progress.enter("checking")
    context.faults.kept(count)
    assert builder.root
    root = settle_tree(None, builder.root, builder.options, count)
    builder.root = None
    finder = GraphFinder(root, context.faults, count)
    finder.mark()
    decider = Decider(context.faults, count, finder.counts)
    decider.decide(root)

    assembly = _Assembly(builder, decider, finder.counts)
    tree = assembly.convert(root, None)
    positions = assembly.table.ref(np.flatnonzero(assembly.kept))
    store = Dataset(name, tree, assembly.table.stacked(), positions, count, assembly.warnings, context.faults.summary())
    if not store.fields:
        raise context.faults.stop("", "its samples have no fields.", "Check the source, and what --drop removes.")
    return store


class _Table:
    """Equal columns are stored once, and those that follow from the row are not stored at all."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._columns: list[np.ndarray] = []
        self._numbers: dict[tuple[str, int], int] = {}

    def counts(self, values: np.ndarray, role: str) -> Ref:
        """Nodes and edges keep columns of their own, which a static batch pads to different totals."""
        key = (role, xxhash.xxh3_128_intdigest(np.ascontiguousarray(values).data))
        if key not in self._numbers:
            self._numbers[key] = FIRST_STORED + len(self._columns)
            self._columns.append(values.astype(np.uint32 if values.max() < 2**32 else np.int64))
        return Ref(self._numbers[key])

    def lengths(self, values: np.ndarray, roles: tuple[str, ...]) -> Ref:
        digest = xxhash.xxh3_128_intdigest(np.ascontiguousarray(values).data)
        for role in roles:
            if (role, digest) in self._numbers:
                return Ref(self._numbers[role, digest])
        return Ref(ONE, int(values[0])) if (values == values[0]).all() else self.counts(values, "other")

    def ref(self, values: np.ndarray, unit: int = 1) -> Ref:
        step = int(values[1]) if len(values) > 1 else 0
        if (values == np.arange(self._rows) * step).all():
            return Ref(ROW, step)
        unit = unit if unit and not (values % unit).any() else 1
        column, scale = self.lengths(values // unit, ("other",))
        return Ref(column, scale * unit)

    def stacked(self) -> np.ndarray:
        return np.column_stack(self._columns) if self._columns else np.empty((self._rows, 0), np.uint32)


class _Assembly:
    def __init__(self, builder: Builder, decider: Decider, node_counts: dict[str, np.ndarray]) -> None:
        self._context, self._decider = builder.context, decider
        self.kept = builder.context.faults.kept(builder.count)
        self.table = _Table(int(self.kept.sum()))
        self.warnings: list[str] = []
        self._nodes = {name: self.table.counts(counts[self.kept], "nodes") for name, counts in node_counts.items()}

    def convert(self, node: Family | Item, graph: Family | None) -> Group | Field:
        if isinstance(node, Item):
            return self._field(node, graph)
        branch, graph = node.branch, node if node.is_graph else graph
        edges = tuple(self.table.counts(each[self.kept], "edges") for _, each in self._decider.edge_counts(node))
        children = {key: self.convert(child, graph) for key, child in node.children.items()}
        sets = {name.removeprefix(f"{branch.name}."): self._nodes[name] for name in node.node_sets}
        main = next(iter(sets.values()), None)
        return Group(branch.name, branch.kind, children, main, sets if len(sets) > 1 else {}, edges, branch.names)

    def _field(self, item: Item, graph: Family | None) -> Field:
        leaf, decision = item.leaf, self._decider.decisions[item.leaf.name]
        join, axis, dtype = decision.join, decision.axis, leaf.dtype
        starts, shapes, data = leaf.starts[self.kept], leaf.shapes[self.kept], leaf.data
        if decision.largest is not None:
            data = indexes.narrowed(leaf, int(decision.largest[self.kept].max()), self._context)
            dtype = "int32" if dtype == "int32" else "int64"  # anything narrower would overflow in a batch
            is_pairs = leaf.ndim == 2 and axis == 0 and shapes[0, 1] == (3 if item.key == "face" else 2)
            if is_pairs and self._needs_rows_of_endpoints(item, graph):
                indexes.transpose(data, starts, shapes)
                shapes, axis = shapes[:, ::-1], 1
                ends = shapes[0, 0]
                self.warnings.append(
                    f"{leaf.name} is saved as [E, {ends}], and batches hold it as [{ends}, E], as PyG does."
                )

        shape = common_shape(shapes) if join != "list" else ()
        if join == "pad" and None not in shape:
            shape = (None, *shape[1:])
        roles: tuple[str, ...] = ("other",)
        if join == "concat" and graph:
            roles = ("edges", "nodes", "other") if "edge" in str(item.key) else ("nodes", "edges", "other")
        dims = tuple(
            self.table.counts(sizes, "edges")
            if join == "index" and dim == axis
            else self.table.lengths(sizes, roles if dim == axis else ("other",))
            for dim, sizes in enumerate(shapes.T)
        )
        width = math.prod(size for dim, size in enumerate(shape) if size and dim != axis)
        field = Field(leaf.name, join, dtype, shape, data, self.table.ref(_in_order(starts, shapes), width), dims, axis)
        field.nodes = tuple(self._nodes[name] for name in item.nodes)
        field.fill, field.categories = decision.fill, leaf.categories
        field.chosen, field.from_python = bool(item.rule), leaf.from_python
        if leaf.sparse:
            field.sparse = (leaf.sparse.layout, decision.sparse_rule)
            field.dtype, field.shape = leaf.sparse.dtype, common_shape(leaf.sparse.shapes[self.kept])
        return field

    @staticmethod
    def _needs_rows_of_endpoints(item: Item, graph: Family | None) -> bool:
        """`edge_index` is PyG's word, and means [2, E]. Under other names, a dict keeps its own layout."""
        is_pyg_name = names.says_edge_index(item.key) and "indices" not in item.key
        return is_pyg_name or bool(graph and graph.is_pyg) or item.nodes[0] != item.nodes[1]


def _in_order(starts: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """An empty sample may start anywhere. Where the others lie end to end, say so, and columns can be shared."""
    sizes = shapes.prod(1)
    end_to_end = np.cumsum(sizes) - sizes
    return end_to_end if ((starts == end_to_end) | (sizes == 0)).all() else starts
