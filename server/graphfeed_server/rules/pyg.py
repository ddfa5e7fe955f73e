"""What PyG would do with each field of a graph: by its name, or by the answers that a subclass gave."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphfeed_common import pyg_names
from graphfeed_common.sample_types import SUBCLASS_ANSWERS
from graphfeed_common.store import Arrays, Store

from ..store.faults import Faults
from .tree import Family, Item


class Way(NamedTuple):
    """PyG's way with one field, where no subclass says otherwise."""

    graph: Family  # the Data, or the type of a HeteroData
    key: Any  # the one that PyG goes by: for the tensors in a list, the list's
    place: pyg_names.Place
    offset_by: str
    is_joined_last: bool


def way_of(item: Item) -> Way | None:
    """None outside a PyG graph."""
    lineage = list(item.family.lineage()) if item.family else []
    graph = next((family for family in lineage if family.is_pyg), None)
    if not graph:
        return None
    keys = zip([item.key, *(family.key for family in lineage)], lineage)
    key = next(key for key, family in keys if not family.is_sequence)
    place = place_of(graph)
    offset_by = pyg_names.offset_by(key, place, is_tensor=item.leaf.holder == "tensor")
    return Way(graph, key, place, offset_by, pyg_names.is_index(key, place))


def place_of(graph: Family) -> pyg_names.Place:
    if graph.parent and graph.parent.kind == "hetero":
        return "edges" if isinstance(graph.key, tuple) else "nodes"
    return "nodes" if graph.kind == "hetero" else "data"


def end_types(graph: Family) -> list[Family | None]:
    """The graphs whose nodes its edges start from, and end at."""
    if place_of(graph) != "edges":
        return [graph, graph]
    assert graph.parent
    ends = [graph.parent.children.get(node_type) for node_type in (graph.key[0], graph.key[-1])]
    return [end if isinstance(end, Family) else None for end in ends]


def node_data_of(graph: Family) -> Item | None:
    """The field in whose rows, or value, PyG finds the number of nodes."""
    items = graph.items
    for key in (pyg_names.NODE_COUNT, *pyg_names.node_data_among(items)):
        leaf = items[key].leaf if key in items else None
        if leaf and (
            leaf.is_integer if key == pyg_names.NODE_COUNT else leaf.holder != "python" and leaf.rows is not None
        ):
            return items[key]
    return None


class Answer(NamedTuple):
    """How a subclass batches one field."""

    axis: int | None  # None for stacking
    offsets: np.ndarray  # [positions, 1 or 2]: what each sample adds to every row, or to each of two
    answered: np.ndarray  # the positions that are of such a class


def subclass_answers(family: Family, store: Store, faults: Faults) -> Iterator[tuple[Family | Item, Answer | None]]:
    """For the fields that the user gave no rule. None stands for a way that we cannot follow."""
    answers, kept = family.node.children.get(SUBCLASS_ANSWERS), faults.kept()
    for child in family.children.values() if answers else ():
        assert answers
        node = answers.children.get(child.node.saved_key)
        if not node or (isinstance(child, Item) and child.rule):
            continue
        rows, answered, is_strange = np.zeros((store.count, 3), np.int64), np.zeros(store.count, bool), False
        for form in node.forms:
            assert isinstance(form, Arrays)
            positions, starts, sizes = (
                store.values(ref, form.count) for ref in (form.positions, form.start, *form.dims)
            )
            is_strange |= bool((sizes[kept[positions]] == 0).any())
            if len(form.data):
                rows[positions] = form.data.take(np.stack([starts, starts + 1, starts + sizes - 1], 1), mode="clip")
            answered[positions] = kept[positions]
        axes = np.unique(rows[answered, 0])
        if is_strange or len(axes) > 1:
            yield child, None
        elif len(axes):
            offsets = rows[:, 1:] if (rows[:, 1] != rows[:, 2]).any() else rows[:, 1:2]
            yield child, Answer(int(axes[0]) - 1 if axes[0] else None, offsets, answered)
