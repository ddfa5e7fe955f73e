"""Which places are graphs and which are indexes, and how many nodes each sample has now."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from graphfeed_common import pyg_names, roles
from graphfeed_common.batches.schema import Count
from graphfeed_common.roles import Role
from graphfeed_common.store import Ref

from .places import MISSING, OWN_WAY, PYG_KINDS, Members, Place, overrides
from .tensors import Tensors, tensors_of

_STRANGE_CLASS = f"is batched by its PyG class in a way that no rule matches. {OWN_WAY}"


@dataclass(eq=False)
class Tally:
    """A `Count`, in this batch."""

    how: str
    place: Place
    at: int = 0
    saved_key: str = ""
    stored: Ref | None = None  # the server's column for it
    is_nodes: bool = False


@dataclass
class Index:
    ends: tuple[Tally, Tally]  # what its first row counts, and what its other rows count
    axis: int | None = None  # where PyG says along which dimension it is joined


@dataclass
class Graphs:
    members: Members
    other_shapes: Any  # gives a place's shapes in other samples, for what one batch cannot show
    node_sets: dict[Place, list[Tally]] = field(default_factory=dict)  # of each graph; the first is the main one

    def __post_init__(self) -> None:
        self.tensors = functools.cache(functools.partial(tensors_of, members=self.members))
        self._stored_tallies: dict[tuple[int, Count], Tally] = {}
        groups = list(self.members.root.groups())
        for group in groups:
            self._find_nodes(group)
        for group in groups:
            for leaf in group.leaves.values():
                if not (leaf.stored and leaf.stored.has_given_rule) and self._is_new_index(leaf):
                    self._own_nodes(group, leaf.key)  # the graph gains keys for them

    def graph_around(self, leaf: Place) -> Place | None:
        return next((group for group in leaf.lineage() if group in self.node_sets), None)

    def shapes_seen(self, leaf: Place) -> np.ndarray:
        """Where it is not empty, in this batch; and unless they show that it varies, in some other samples."""
        shapes = self.tensors(leaf).shapes  # type: ignore[union-attr]
        shapes = shapes[shapes.all(1)]
        if (shapes == shapes[:1]).all() and (others := self.other_shapes(leaf)) is not None:
            shapes = np.concatenate([shapes, others[others.all(1)]]) if others.shape[1:] == shapes.shape[1:] else shapes
        return shapes

    def index_of(self, leaf: Place) -> Index | None:
        """None for a field that is not offset."""
        stored = leaf.stored
        if stored and stored.join == "index":
            ends = [self.stored_tally(leaf, count, ref) for count, ref in zip(stored.counted, stored.nodes)]
            if ends[0] and ends[1]:
                return Index((ends[0], ends[1]))
            if stored.has_given_rule or len(set(stored.counted)) > 1:
                problem = f"is offset by {stored.counted[bool(ends[0])].field}, which is gone. Keep that field."
                raise self.members.error(leaf, 0, f"{problem} {OWN_WAY}")
        elif stored or not leaf.parent:
            return None
        elif self.asks_class(leaf):
            return self._as_class_does(leaf)
        elif not self._is_new_index(leaf):
            return self._as_pyg_does(leaf)
        return Index(self._ends_of(leaf))

    def asks_class(self, leaf: Place) -> bool:
        """A new tensor of a PyG subclass that has its own way of batching."""
        if not leaf.parent or leaf.parent.kind not in PYG_KINDS or leaf.key == pyg_names.NODE_COUNT:
            return False
        graph = self._graph_and_store(leaf, self._first_with(leaf))[0]
        return hasattr(graph, "__inc__") and overrides(type(graph), "__inc__", "__cat_dim__")

    def class_axis(self, leaf: Place) -> int | None:
        """None for stacking."""
        at, ndim = self._first_with(leaf), self.tensors(leaf).ndim  # type: ignore[union-attr]
        graph, store = self._graph_and_store(leaf, at)
        axis = graph.__cat_dim__(leaf.key, leaf.values[at], store)
        return None if axis is None or not ndim else range(ndim)[axis]

    def class_steps(self, leaf: Place, key: Any) -> np.ndarray:
        """[samples, 2]: what each adds to the first row, and to the others."""
        steps = np.zeros((self.members.count, 2), np.int64)
        for at, value in enumerate(leaf.values):
            graph, store = self._graph_and_store(leaf, at)
            if store is not MISSING and not (hasattr(graph, "__inc__") and overrides(type(graph), "__inc__")):
                problem = "is offset by its PyG subclass, but the sample is not of that class."
                raise self.members.error(leaf, at, f"{problem} Import its module, and keep it.")
            step = 0 if value is MISSING else graph.__inc__(key, value, store)
            step = torch.as_tensor(0 if step is None else step)
            if step.any():
                if (step.numel() > 1 and (step.shape, len(value)) != ((2, 1), 2)) or (
                    (step < 0) | (step % 1 != 0)
                ).any():
                    raise self.members.error(leaf, at, _STRANGE_CLASS)
                steps[at] = step.flatten().numpy()
        return steps

    def _find_nodes(self, group: Place) -> None:
        stored, sets = group.stored, []
        for count, ref in zip(stored.counted, stored.node_counts) if stored else ():
            tally = self._tally(group, count)
            if len(stored.counted) == 1:
                tally = self._better_than(tally, group) if tally else self._by_names(group)
            if tally:
                tally.stored, self._stored_tallies[id(group.scope), count] = ref, tally
                sets.append(tally)
        if sets or self._is_new_graph(group):
            self.node_sets[group] = sets or list(filter(None, [self._by_names(group)]))
            for tally in self.node_sets[group]:
                tally.is_nodes = True

    def _tally(self, place: Place, count: Count) -> Tally | None:
        """None if the transform has removed the field, or made another thing of it."""
        leaf = place.scope.get(count.field)
        tensors = leaf and not leaf.kind and self.tensors(leaf)
        if not leaf or not tensors or (count.how == "size" and tensors.ndim <= count.at):
            return None
        if count.how == "value" and not _is_count(tensors):
            return None
        return Tally(count.how, leaf, count.at, count.saved_key)

    def stored_tally(self, leaf: Place, count: Count, ref: Ref | None = None) -> Tally | None:
        key = id(leaf.scope), count
        if key not in self._stored_tallies and (tally := self._tally(leaf, count)):
            tally.stored, self._stored_tallies[key] = ref, tally
        elif ref and key in self._stored_tallies:
            self._stored_tallies[key].stored = self._stored_tallies[key].stored or ref
        return self._stored_tallies.get(key)

    def _better_than(self, tally: Tally, group: Place) -> Tally:
        """A new `num_nodes` or `x` comes first, as it would have in the load."""
        leaves = group.leaves
        if not any(leaf.stored and leaf.stored.counted and leaf.stored.has_given_rule for leaf in leaves.values()):
            for key in filter(leaves.__contains__, _general_names(group)):
                if leaves[key] is tally.place:
                    break
                if not leaves[key].stored and roles.has(key, Role.NODE_COUNT | Role.ALWAYS_PER_NODE):
                    return self._counted_in(leaves[key]) or tally
        return tally

    def _by_names(self, group: Place) -> Tally | None:
        leaves = group.leaves
        keys = [*filter(leaves.__contains__, _general_names(group))]
        keys += [key for key, leaf in leaves.items() if self._is_adjacency(leaf)]
        if group.kind == "data" and not isinstance(group.key, tuple):
            keys += [
                key for key in pyg_names.node_data_among(leaves) if isinstance(leaves[key].values[0], torch.Tensor)
            ]
        if found := next(filter(None, (self._counted_in(leaves[key]) for key in keys)), None):
            return found
        edges = [leaves[key] for key in pyg_names.COUNTING_INDEXES if key in leaves and self.tensors(leaves[key])]
        return Tally("largest", edges[0]) if edges and _place_of(group) == "data" and group.kind == "data" else None

    def _counted_in(self, leaf: Place) -> Tally | None:
        if not (tensors := self.tensors(leaf)):
            return None
        if pyg_names.NODE_COUNT in leaf.key:
            return Tally("value", leaf) if _is_count(tensors) else None
        return Tally("size", leaf) if tensors.ndim else None

    def _is_new_graph(self, group: Place) -> bool:
        leaves = group.leaves
        if group.kind in PYG_KINDS:
            return True
        if any(
            (leaf.stored and leaf.stored.join == "index") or self._is_new_index(leaf) or self._is_adjacency(leaf)
            for leaf in leaves.values()
        ):
            return True
        for leaf in map(leaves.get, roles.names_with(Role.NODE_DATA)):
            tensors = self.tensors(leaf) if leaf and not leaf.stored else None
            if leaf and tensors and tensors.ndim and len(set(self.shapes_seen(leaf)[:, 0])) > 1:
                return True
        return False

    def _is_adjacency(self, leaf: Place) -> bool:
        if not roles.has(leaf.key, Role.ADJACENCY) or (leaf.stored and leaf.stored.has_given_rule):
            return False
        return bool((tensors := self.tensors(leaf)) and tensors.is_sparse)

    def _is_new_index(self, leaf: Place) -> bool:
        """By the table of names."""
        key, group = leaf.key, leaf.parent
        if not group or not roles.has(key, Role.INDEX | Role.ONE_END) or _place_of(group) == "nodes":
            return False
        if not (tensors := self.tensors(leaf)) or tensors.is_sparse or leaf.stored or self.asks_class(leaf):
            return False
        if roles.has(key, Role.ONE_END):
            return tensors.ndim == 1
        if roles.has(key, Role.EDGE_FEATURES_BESIDE_ENDS) and roles.names_with(Role.ONE_END)[0] in group.children:
            return False
        if not tensors.shapes.all(1).any() and tensors.ndim in (1, 2) and roles.has(key, Role.SURE_INDEX | Role.EDGES):
            return True
        if tensors.ndim != 2 or not tensors.is_integer:
            return tensors.ndim == 2 and roles.has(key, Role.SURE_INDEX) and not roles.has(key, Role.TRIANGLES)
        if roles.has(key, Role.SURE_INDEX) or (pyg_names.is_index(key, "edges") and group.kind in PYG_KINDS):
            return True
        shapes = self.shapes_seen(leaf)
        return bool((shapes == 2).all(0).any() or (pyg_names.is_index(key, "edges") and len(set(shapes[:, 1])) > 1))

    def _as_pyg_does(self, leaf: Place) -> Index | None:
        """For the integers that PyG offsets, and the table of names says nothing sure of."""
        tensors, graph = self.tensors(leaf), next((each for each in leaf.lineage() if each.kind in PYG_KINDS), None)
        if not graph or not tensors or not tensors.is_integer or tensors.is_sparse:
            return None
        key, place, last = _named(leaf).key, _place_of(graph), max(tensors.ndim - 1, 0)
        offset_by = pyg_names.offset_by(key, place, is_tensor=tensors.is_tensor)
        if offset_by == "largest" and tensors.ndim and key == leaf.key:
            return Index((tally := Tally("largest", leaf), tally), last if pyg_names.is_index(key, place) else 0)
        if offset_by != "nodes" or (not tensors.ndim and key == "face") or (place == "edges" and tensors.ndim != 2):
            return None
        return Index(self._ends_of(leaf), last)

    def _as_class_does(self, leaf: Place) -> Index | None:
        tensors, axis = self.tensors(leaf), self.class_axis(leaf)
        if not tensors or tensors.is_sparse or not (steps := self.class_steps(leaf, leaf.key)).any():
            return None
        if not tensors.is_integer or (axis is None and tensors.ndim):
            raise self.members.error(leaf, 0, _STRANGE_CLASS)
        first = Tally("class", leaf, 0, leaf.key)
        return Index((first, Tally("class", leaf, 1, leaf.key) if np.ptp(steps, axis=1).any() else first), axis or 0)

    def _ends_of(self, leaf: Place) -> tuple[Tally, Tally]:
        named = _named(leaf)
        group = next((each for each in leaf.lineage() if each.kind in PYG_KINDS), named.parent)
        assert group
        ends = [group, group]
        if group.parent and _place_of(group) == "edges":
            ends = [group.parent.children.get(node_type, group) for node_type in (group.key[0], group.key[-1])]
        first, other = (self._own_nodes(end, named.key) or self._main_nodes(end) for end in ends)
        if not first or not other:
            problem = "is an index by its name, but nothing says how many nodes it is offset by."
            raise self.members.error(leaf, 0, f"{problem} Put num_nodes beside it, or give it another name. {OWN_WAY}")
        return first, other

    def _own_nodes(self, group: Place, index_key: Any) -> Tally | None:
        """Those named like the index: x_s for edge_index_s."""
        general, leaves = _general_names(group), group.leaves
        for key in roles.node_count_names(index_key, pyg=group.kind in PYG_KINDS):
            if key in leaves and key not in general and (tally := self._counted_in(leaves[key])):
                sets, tally.is_nodes = self.node_sets.setdefault(group, []), True
                if not any(each.place is tally.place for each in sets):
                    sets.append(tally)
                return next(each for each in sets if each.place is tally.place)
        return None

    def _main_nodes(self, group: Place) -> Tally | None:
        sets = self.node_sets.get(group, [])
        return sets[0] if len(sets) == 1 or (sets and sets[0].place.key in _general_names(group)) else None

    def _first_with(self, leaf: Place) -> int:
        return next((at for at, value in enumerate(leaf.values) if value is not MISSING), 0)

    def _graph_and_store(self, leaf: Place, at: int) -> tuple[Any, Any]:
        group = leaf.parent
        assert group
        if group.is_type and group.parent:
            return group.parent.values[at], group.values[at]
        graph = group.values[at]
        return graph, getattr(graph, "_global_store" if group.kind == "hetero" else "_store", None)


def _is_count(tensors: Tensors) -> bool:
    return tensors.is_integer and bool((tensors.shapes == 1).all())


def _named(leaf: Place) -> Place:
    """The tensors in a list go by the list's key."""
    return next((each for each in leaf.lineage() if each.parent and each.parent.kind not in ("tuple", "list")), leaf)


def _general_names(group: Place) -> list[str]:
    return _names_of_nodes(group.kind in PYG_KINDS)


@functools.cache
def _names_of_nodes(is_pyg: bool) -> list[str]:
    return roles.node_count_names(None, pyg=is_pyg)


def _place_of(group: Place) -> pyg_names.Place:
    if group.is_type:
        return "edges" if isinstance(group.key, tuple) else "nodes"
    return "nodes" if group.kind == "hetero" else "data"
