"""What PyG would do with each field of a graph, by its name."""

from typing import Any, NamedTuple

import numpy as np

from graphfeed_common import pyg_names

from .tree import Family, Item


class Way(NamedTuple):
    """PyG's way with one field, where no subclass says otherwise."""

    graph: Family  # the Data, or the type of a HeteroData
    key: Any  # the one that PyG goes by: for the tensors in a list, the list's
    place: pyg_names.Place
    offset_by: str
    is_joined_last: bool
    is_plainly_offset: bool  # and not just by a quirk, as for a number called `face`, where we keep the values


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
    if not item.leaf.ndim:
        is_plain = offset_by == "nodes" and item.key == key and pyg_names.is_index(key, "edges")
    else:
        is_plain = item.key == key or (offset_by == "nodes" and lineage[0].key == key)
    return Way(graph, key, place, offset_by, pyg_names.is_index(key, place), bool(offset_by and is_plain))


def place_of(graph: Family) -> pyg_names.Place:
    if graph.parent and graph.parent.kind == "hetero":
        return "edges" if isinstance(graph.key, tuple) else "nodes"
    return "nodes" if graph.kind == "hetero" else "data"


def end_types(graph: Family) -> list[Family | None]:
    """The graphs whose nodes its edges start from, and end at."""
    return types_named_by(graph) if place_of(graph) == "edges" else [graph, graph]


def types_named_by(family: Family) -> list[Family | None]:
    """The two beside it, if its key is that of an edge type."""
    if not family.parent or not isinstance(family.key, tuple) or not family.key:
        return []
    ends = [family.parent.children.get(node_type) for node_type in (family.key[0], family.key[-1])]
    return [end if isinstance(end, Family) else None for end in ends]


def node_data_of(graph: Family, kept: np.ndarray) -> Item | None:
    """The field in whose rows, or value, PyG finds the number of nodes."""
    items = graph.items
    if count := items.get(pyg_names.NODE_COUNT):
        return count if count.leaf.is_integer and (count.leaf.shapes[kept] == 1).all() else None
    tensors = (items[key] for key in pyg_names.node_data_among(items) if items[key].leaf.holder != "python")
    return next((item for item in tensors if item.leaf.rows is not None), None)
