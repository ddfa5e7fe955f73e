"""Gives each field of a batch its rule and its shape."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from graphfeed_common import roles
from graphfeed_common.batches.rows import is_position, rows_suggested_by
from graphfeed_common.batches.schema import Count, Field, Group, Schema
from graphfeed_common.roles import Role
from graphfeed_common.store import ONE, Ref
from graphfeed_protos.errors import UsageError

from .graphs import Graphs, Index, Tally
from .lengths import Lengths
from .places import MISSING, OWN_WAY, PYG_KINDS, Members, Place
from .stored import NO_DATA, fill_value
from .tensors import Tensors, name_of


class Fields:
    """`others` gives the same for other samples, where a new field's shapes in this batch could mean two things."""

    def __init__(self, members: Members, others: Callable[[], "Fields | None"]) -> None:
        self.members, self._others, self._static = members, others, members.rules.static
        self.lengths = Lengths(members)
        self.places: dict[str, Place] = {}
        self.unchecked: set[Ref] = set()  # what an index is offset by, although it counts nothing
        # A field that cannot be batched raises only if it is wanted, so that `fields` can leave it out.
        self.errors: dict[str, UsageError] = {}
        self.graphs = Graphs(members, self._other_shapes)
        self._fields: dict[Place, Field] = {}
        self._refs: dict[Tally, Ref] = {}
        self._readings: dict[str, set[Ref | None]] = {}
        self.tensors = functools.cache(self._filled_in)
        for sets in self.graphs.node_sets.values():
            for tally in sets:
                self._ref(tally)
        leaves = [leaf for group in members.root.groups() for leaf in group.leaves.values()] or [members.root]
        for leaf in sorted(leaves, key=_turn):
            self._field(leaf)
        self.schema = Schema(members.rules.name, self._node(members.root))

    def _node(self, place: Place) -> Group | Field:
        if not place.kind:
            return self._field(place)
        tallies = self.graphs.node_sets.get(place, [])
        sets = {tally.place.name.removeprefix(f"{place.name}."): self._ref(tally) for tally in tallies}
        children = {key: self._node(child) for key, child in place.children.items()}
        edges = tuple(self._edges_of(place)) if self._static else ()
        return Group(
            place.name,
            place.kind,
            children,
            next(iter(sets.values()), None),
            sets if len(sets) > 1 else {},
            edges,
            place.names,
        )

    def _field(self, leaf: Place) -> Field:
        if leaf not in self._fields:
            self.places[leaf.name] = leaf
            try:
                self._fields[leaf] = self._decide(leaf)
            except UsageError as error:
                self._fields[leaf], self.errors[leaf.name] = _new_field(leaf, "list"), error
        return self._fields[leaf]

    def _decide(self, leaf: Place) -> Field:
        tensors, graph = self.tensors(leaf), self.graphs.graph_around(leaf)
        if not tensors:
            return _new_field(leaf, "list")
        if tensors.is_sparse:
            return _sparse_field(leaf, tensors, graph)
        if index := self.graphs.index_of(leaf):
            return self._index(leaf, tensors, index)
        stored: Field | None = leaf.stored
        keeps_rule = stored and (stored.has_given_rule or bool(graph) == (stored.name in self.members.rules.in_graphs))
        if not tensors.ndim:
            return _new_field(leaf, "stack", tensors)
        if (
            stored
            and keeps_rule
            and (stored.join != "stack" or stored.has_given_rule or (tensors.shapes == stored.shape).all())
        ):
            join, axis = stored.join, stored.axis if stored.axis < tensors.ndim else 0
        elif not stored and self.graphs.asks_class(leaf):
            join, axis = ("stack", 0) if (found := self.graphs.class_axis(leaf)) is None else ("concat", found)
        else:
            self._refuse_doubt(leaf, tensors, graph)
            join, axis = "concat" if graph else "pad" if self._varies(leaf).any() else "stack", 0
        if join == "pad":
            return self._padded(leaf, tensors)
        shape = self._widths(leaf, tensors, axis if join == "concat" else None)
        field = _new_field(leaf, join, tensors, shape, axis)
        return self._with_rows(leaf, field, graph) if join == "concat" else field

    def _filled_in(self, leaf: Place) -> Tensors | None:
        tensors, stored = self.graphs.tensors(leaf), leaf.stored
        if not tensors or not stored or stored.fill is None or not tensors.ndim:
            return tensors
        lacking = [at for at, value in enumerate(leaf.values) if value is MISSING]
        sizes = self.members.rules.filled_shapes[stored.name]
        if lacking and len(sizes) != tensors.ndim:
            raise self.members.error(leaf, lacking[0], "is missing, and --fill knows only its stored shape. Add it.")
        present = tensors.shapes[tensors.shapes.all(1)]
        for dim, size in enumerate(sizes[::-1] if stored.is_transposed else sizes) if lacking else ():
            if isinstance(size, Count):
                if not (tally := self.graphs.stored_tally(leaf, size)):
                    raise self.members.error(leaf, lacking[0], f"is missing, and --fill needs {size.field}. Keep that.")
                tensors.shapes[lacking, dim] = self._count(tally)[lacking]
            else:  # the transform may have changed its width
                tensors.shapes[lacking, dim] = present[0, dim] if size and len(present) else size
        for at in lacking:
            tensors.parts[at] = torch.full(tensors.shapes[at].tolist(), fill_value(stored), dtype=tensors.dtype)
        return tensors

    def _widths(self, leaf: Place, tensors: Tensors, axis: int | None) -> tuple[int | None, ...]:
        """The shape of every sample, but for `axis`. An empty sample gets the usual widths, and no length."""
        shapes, stored = tensors.shapes, leaf.stored
        fixed = [dim for dim in range(tensors.ndim) if dim != axis]
        model = int(shapes.all(1).argmax())
        usual = shapes[model].copy()
        if stored and not usual.all() and len(stored.shape) == tensors.ndim and self._is_as_stored(leaf, tensors):
            usual[:] = [size or 0 for size in (stored.shape[::-1] if stored.is_transposed else stored.shape)]
        if (odd := (shapes != usual)[:, fixed].any(1)).any():
            # [5, 0] still counts five of something, but [[]] is only a way to write nothing.
            is_index = bool(stored and stored.join == "index")
            harmless = ~shapes.all(1) & (axis is not None and (is_index | (shapes[:, axis] < 2) | (shapes[:, 0] == 0)))
            if (odd & ~harmless).any():
                at = int((odd & ~harmless).argmax())
                problem = (
                    f"has shape {shapes[at].tolist()}, but in sample {self.members.indices[model]} {usual.tolist()}."
                )
                raise self.members.error(leaf, at, f"{problem} Give all samples one width. {OWN_WAY}")
            shapes[odd] = usual
            shapes[odd, axis] = 0
        return tuple(None if dim == axis else size for dim, size in enumerate(usual.tolist()))

    def _is_as_stored(self, leaf: Place, tensors: Tensors) -> bool:
        """Of a field that is empty in all of this batch."""
        at = next((at for at, value in enumerate(leaf.values) if value is not MISSING), None)
        if at is None or not hasattr(leaf.values[at], "shape"):
            return True
        return getattr(self.members.original(leaf.stored, at), "shape", None) == leaf.values[at].shape

    def _varies(self, leaf: Place) -> np.ndarray:
        """For each dimension."""
        shapes, own = self.graphs.shapes_seen(leaf), self.tensors(leaf).shapes  # type: ignore[union-attr]
        return (shapes != shapes[:1]).any(0) | np.append(
            (own[:, 0] != own[0, 0]).any(), np.zeros(own.shape[1] - 1, bool)
        )

    def _padded(self, leaf: Place, tensors: Tensors) -> Field:
        stored, shapes = leaf.stored, tensors.shapes
        is_known = bool(stored and stored.join == "pad")
        keys = (leaf.key, leaf.parent.key) if leaf.parent else ()
        if not is_known and any(roles.has(key, Role.LABELS) for key in keys):
            problem = "varies in length, and labels padded with 0 would be trained on as class 0."
            raise self.members.error(leaf, 0, f"{problem} Pad them yourself. {OWN_WAY}")
        filled = shapes[shapes.all(1)]
        if is_known and len(stored.shape) == tensors.ndim:
            varies = np.array([size is None for size in stored.shape]) | (filled != filled[:1]).any(0)
            usual = filled[0].tolist() if len(filled) else [size or 0 for size in stored.shape]
        else:
            varies = self._varies(leaf)
            usual = filled[0].tolist() if len(filled) else shapes[0].tolist()
        varies[0] |= not varies.any()
        shapes[:, ~varies] = np.array(usual)[~varies]  # so that an empty sample has the others' widths
        field = _new_field(leaf, "pad", tensors, tuple(None if each else size for each, size in zip(varies, usual)))
        field.dims = tuple(self.lengths.add(sizes, f"rows of {leaf.name}") for sizes in shapes.T)
        field.padding = stored.padding if is_known else 0
        return field

    def _index(self, leaf: Place, tensors: Tensors, index: Index) -> Field:
        stored: Field | None = leaf.stored
        if not tensors.shapes.all(1).any() and tensors.ndim and index.axis is None and not stored:
            ends = 3 if roles.has(leaf.key, Role.TRIANGLES) else 2
            if tensors.ndim == 1 and not roles.has(leaf.key, Role.ONE_END):
                tensors.shapes = np.tile((ends, 0), (self.members.count, 1))
        elif not tensors.is_integer and tensors.shapes.all(1).any():
            raise self.members.error(leaf, 0, f"is an index, but holds {name_of(tensors.dtype)}. Make it integers.")
        if not tensors.ndim:
            tensors.shapes = np.ones((self.members.count, 1), np.int64)
        if tensors.dtype not in (torch.int32, torch.int64):
            tensors.dtype, tensors.parts = (
                torch.int64,
                [part if part is None else part.long() for part in tensors.parts],
            )
        is_bipartite = index.ends[0] is not index.ends[1]
        axis, is_transposed = (
            (index.axis, False) if index.axis is not None else self._layout(leaf, tensors, is_bipartite)
        )
        shape = self._widths(leaf, tensors, axis)
        if is_bipartite and (shape[::-1] if is_transposed else shape) != (2, None):
            raise self.members.error(leaf, 0, f"joins two kinds of node, so it must be [2, E]. {OWN_WAY}")
        length = self.lengths.add(
            tensors.shapes[:, axis], f"entries of {leaf.name}", stored.dims[stored.axis] if stored else None
        )
        field = _new_field(leaf, "index", tensors, *((shape[::-1], 1) if is_transposed else (shape, axis)))
        field.dims = tuple(length if size is None else Ref(ONE, size) for size in field.shape)
        field.is_transposed, field.nodes = is_transposed, tuple(map(self._ref, index.ends))
        field.numbers = stored.numbers if stored else "nodes" if index.ends[0].is_nodes else "other"
        return field

    def _layout(self, leaf: Place, tensors: Tensors, is_bipartite: bool) -> tuple[int, bool]:
        """The dimension along which an index has its edges, and whether [E, 2] becomes [2, E]."""
        stored: Field | None = leaf.stored
        ends, graph = 3 if roles.has(leaf.key, Role.TRIANGLES) else 2, self.graphs.graph_around(leaf)
        is_pyg, known = bool(graph and graph.kind in PYG_KINDS), None
        if tensors.ndim != 2:
            if tensors.ndim > 2 and not (stored and len(stored.shape) == tensors.ndim):
                raise self.members.error(leaf, 0, f"is an index, but has {tensors.ndim} dimensions. {OWN_WAY}")
            return stored.axis if stored and tensors.ndim > 2 else 0, False
        shapes = tensors.shapes[tensors.shapes.all(1)]
        if stored and len(stored.shape) == 2:
            known, ends = (
                (0 if stored.is_transposed else stored.axis, stored.is_transposed),
                stored.shape[1 - stored.axis] or ends,
            )
            if not len(shapes) and self._is_as_stored(leaf, tensors):
                return known
        if (fits := (shapes == ends).all(0)).all() and len(seen := self.graphs.shapes_seen(leaf)):
            shapes, fits = seen, (seen == ends).all(0)
        if not len(shapes):
            fits = (tensors.shapes == ends).all(0)
        if known and fits[1 - known[0]]:
            return known
        if fits.any():
            axis = int(fits[0])
            if fits.all() and len(shapes) and not (is_pyg or roles.has(leaf.key, Role.ENDS_IN_ROWS)):
                problem = f"could be [{ends}, E] or [E, {ends}]. If it is the first, call it edge_index."
                raise self.members.error(leaf, 0, f"{problem} {OWN_WAY}")
        else:  # a table of another width, such as triplets
            varies = self._varies(leaf)
            axis = int(varies[1]) if varies.any() else known[0] if known else 1
            if not axis and not stored:
                raise self._doubt(leaf)
        wants_rows = is_pyg or is_bipartite or roles.has(leaf.key, Role.ENDS_IN_ROWS)
        return axis, bool(wants_rows and not axis and fits[1])

    def _refuse_doubt(self, leaf: Place, tensors: Tensors, graph: Place | None) -> None:
        """Where the load would ask whether these integers are node numbers."""
        group, key = leaf.parent, leaf.key
        if not group or not tensors.is_integer or any(each.kind in PYG_KINDS for each in leaf.lineage()):
            return
        if not graph:
            is_doubtful = (
                group.kind != "dict"
                and tensors.ndim == 2
                and (tensors.shapes[:, 0] == 2).all()
                and self._varies(leaf)[1]
            )
        elif (
            roles.has(key, Role.INDEX)
            or roles.has(group.key, Role.INDEX if group.kind != "dict" else Role.SURE_INDEX)
            or (tensors.ndim == 1 and roles.other_end(key, group.leaves))
        ):
            is_doubtful = True
        else:
            rows = tensors.shapes[:, 0]
            is_pairs = tensors.ndim == 2 and (tensors.shapes == 2).all(0).any() and not self._columns_like(rows, graph)
            is_doubtful = (is_pairs or roles.has(key, Role.MAYBE_INDEX)) and self._varies(leaf).any()
        if is_doubtful:
            raise self._doubt(leaf)

    def _doubt(self, leaf: Place) -> UsageError:
        return self.members.error(
            leaf,
            0,
            "is a new field that may or may not hold node numbers, and a wrong guess would give wrong batches. If it "
            "does, make it [k, E] in a graph, under a name that ends in _index. If not, give it another name or a "
            f"float dtype. {OWN_WAY}",
        )

    def _with_rows(self, leaf: Place, field: Field, graph: Place | None) -> Field:
        rows, stored = self.tensors(leaf).shapes[:, field.axis], leaf.stored  # type: ignore[union-attr]
        sets = self.graphs.node_sets[graph] if graph else []
        is_per_node = sets and leaf.parent is graph and roles.has(leaf.key, Role.ALWAYS_PER_NODE)
        must_match = is_per_node and not (stored and stored.has_given_rule)
        if must_match and not any(np.array_equal(rows, self._count(tally)) for tally in sets):
            self._refuse_rows(leaf, rows, self._ref(sets[0]))
        length = self._static_length(leaf, rows, graph) if self._static else self.lengths.add(rows, "rows")
        field.dims = tuple(length if size is None else Ref(ONE, size) for size in field.shape)
        field.is_position = length in map(self._ref, sets) and is_position(
            field, leaf.key if isinstance(leaf.key, str) or not leaf.parent else leaf.parent.key
        )
        return field

    def _refuse_rows(self, leaf: Place, rows: np.ndarray, ref: Ref) -> None:
        column = self.lengths.columns[ref]
        at = int((rows != column.values).argmax())
        problem = f"has {rows[at]} rows, but the graph has {column.values[at]} {column.what}."
        raise self.members.error(leaf, at, f"{problem} Change both alike, or leave it out with fields=.")

    def _static_length(self, leaf: Place, rows: np.ndarray, graph: Place | None) -> Ref:
        """A static batch pads each kind of row to a total of its own, so it has to know which kind these are."""
        stored: Field | None = leaf.stored
        if stored and stored.join == "concat" and (before := stored.dims[stored.axis]).column != ONE:
            shared = [
                ref
                for ref, each in self.lengths.columns.items()
                if each.stored == before and not each.what.startswith("rows")
            ]
            if shared and not any(np.array_equal(rows, self.lengths.of_samples(ref)) for ref in shared):
                self._refuse_rows(leaf, rows, shared[0])
            return self.lengths.add(rows, f"rows of {leaf.name}", before)
        if stored and stored.join == "concat" and (rows == before.scale).all():
            return before
        # By the server's columns, which mean the same in any batch. None stands for as many rows in every sample.
        like = {self.lengths.columns[ref].stored: ref for ref in reversed(self._columns_like(rows, graph))}
        like.pop(None, None)
        readings = self._readings[leaf.name] = {*like, *([None] if (rows == rows[0]).all() else [])}
        if (len(readings) > 1 or None in readings) and (others := self._others()):
            readings = readings & others._readings.get(leaf.name, readings)
            if (shapes := self._other_shapes(leaf)) is not None and shapes[0].tolist()[:1] != [rows[0]]:
                readings -= {None}
        refs = [ref for key, ref in reversed(like.items()) if key in readings]
        of_kind = {what: ref for ref in reversed(refs) if (what := self._kind_of_rows(ref, graph))}
        if len(of_kind) > 1 and not rows_suggested_by(leaf.key):
            problem = "is new, and nothing says whether a static batch should pad it as nodes or as edges."
            raise self.members.error(leaf, 0, f"{problem} Start its name with node_ or edge_.")
        if refs:
            return of_kind.get(rows_suggested_by(leaf.key)) or next(iter(of_kind.values()), refs[0])
        return Ref(ONE, int(rows[0])) if None in readings else self.lengths.add(rows, f"rows of {leaf.name}")

    def _kind_of_rows(self, ref: Ref, graph: Place | None) -> str:
        if graph and ref in map(self._ref, self.graphs.node_sets[graph]):
            return "nodes"
        return "edges" if graph and ref in self._edges_of(graph) else ""

    def _columns_like(self, rows: np.ndarray, graph: Place | None) -> list[Ref]:
        """The graph's own nodes and edges first."""
        own = [*map(self._ref, self.graphs.node_sets[graph]), *self._edges_of(graph)] if graph else []
        refs = dict.fromkeys([*own, *(ref for ref, column in self.lengths.columns.items() if column.stored)])
        return [ref for ref in refs if np.array_equal(self.lengths.of_samples(ref), rows)]

    def _edges_of(self, group: Place) -> list[Ref]:
        """As the load counts a graph's edges."""
        edges: list[Ref] = []
        flat = []
        for leaf in group.leaves.values():
            field = self._fields.get(leaf)
            if field and field.sparse and field.sparse[1] == "index":
                stored = group.stored.edges[0] if group.stored and group.stored.edges and not edges else None
                edges.append(self.lengths.add(self._count(Tally("edges", leaf)), "edges", stored))
            elif field and field.join == "index" and self.lengths.columns[field.nodes[0]].what == "nodes":
                if len(field.shape) == 2 and not roles.has(leaf.key, Role.TRIANGLES | Role.TO_PREDICT):
                    edges.append(field.dims[field.axis])
                elif len(field.shape) == 1:
                    flat.append(field.dims[0])
        return edges or flat[:1]

    def _ref(self, tally: Tally) -> Ref:
        if tally not in self._refs:
            what = "nodes" if tally.is_nodes else f"things that {tally.place.name} counts"
            ref = self._refs[tally] = self.lengths.add(self._count(tally), what, tally.stored)
            self.lengths.columns[ref].is_numbered = True
            if tally.how == "class":
                self.unchecked.add(ref)
        return self._refs[tally]

    def _count(self, tally: Tally) -> np.ndarray:
        leaf = tally.place
        tensors = self.tensors(leaf)
        assert tensors
        if tally.how == "size":
            return tensors.shapes[:, tally.at]
        if tally.how == "class":
            return self.graphs.class_steps(leaf, tally.saved_key)[:, tally.at]
        if tally.how == "edges" and tensors.is_sparse:
            return np.array([part._nnz() for part in tensors.parts])
        if tally.how == "edges":
            field = self._field(leaf)
            if leaf.name in self.errors:
                raise self.errors[leaf.name]
            return self.lengths.of_samples(field.dims[field.axis])
        if tally.how == "largest" and len(tensors.parts) == self.members.count:
            return np.array(
                [max(int(part.max()) + 1, 0) if part is not None and part.numel() else 0 for part in tensors.parts]
            )
        counts = torch.cat([part.flatten() for part in tensors.parts]).numpy().astype(np.int64) + (
            tally.how == "largest"
        )
        if (counts < 0).any():
            raise self.members.error(leaf, int(counts.argmin()), f"is {counts.min()}, which is no number of nodes.")
        return counts

    def _other_shapes(self, leaf: Place) -> np.ndarray | None:
        others = self._others()
        if not others or leaf.name not in others.places or leaf.name in others.errors:
            return None
        tensors = others.tensors(others.places[leaf.name])
        return tensors.shapes if tensors else None


def _turn(leaf: Place) -> tuple[bool, bool]:
    """Indexes come before the fields that may have a row for each edge, and stored fields before new ones."""
    is_index = leaf.stored.rule == "index" if leaf.stored else roles.has(leaf.key, Role.EDGES)
    return not is_index, not leaf.stored


def _new_field(leaf: Place, join: str, tensors: Tensors | None = None, shape: Any = (), axis: int = 0) -> Field:
    return Field(leaf.name, join, name_of(tensors.dtype) if tensors else "", shape, NO_DATA, Ref(ONE, 0), (), axis)


def _sparse_field(leaf: Place, tensors: Tensors, graph: Place | None) -> Field:
    is_diagonal = roles.has(leaf.key, Role.ADJACENCY | Role.SURE_INDEX) and not roles.has(leaf.key, Role.TRIANGLES)
    rule = (
        leaf.stored.rule
        if leaf.stored
        else "stack"
        if not graph
        else "index"
        if is_diagonal and tensors.ndim > 1
        else "concat"
    )
    layout = str(tensors.parts[0].layout).removeprefix("torch.sparse_")
    return replace(_new_field(leaf, "list"), sparse=(layout, rule))
