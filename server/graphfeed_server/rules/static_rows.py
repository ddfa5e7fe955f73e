"""What a static batch must know to pad a field: whether its rows are nodes or edges, and whether they are positions."""

import numpy as np

from graphfeed_common import roles
from graphfeed_common.roles import Role
from graphfeed_common.store import Ref
from graphfeed_protos.dtypes import DTYPES

from .schema import Dataset, Field, Group

_MOST_COORDINATES = 4


def mark_rows(dataset: Dataset, known: dict[str, str]) -> None:
    """`known` says "nodes" or "edges" for the fields where that is beyond doubt."""
    if isinstance(dataset.root, Group):
        _mark(dataset, dataset.root, known, [], [])


def _mark(dataset: Dataset, group: Group, known: dict[str, str], nodes: list[Ref], edges: list[Ref]) -> None:
    if group.nodes or group.edges:
        nodes, edges = list(group.node_sets.values()) or [group.nodes] * bool(group.nodes), list(group.edges)  # type: ignore[list-item]
    for key, child in group.children.items():
        if isinstance(child, Group):
            _mark(dataset, child, known, nodes, edges)
        elif child.join == "concat":
            _mark_field(
                dataset, child, group.name.rpartition(".")[2] if not group.is_mapping else key, known, nodes, edges
            )


def _mark_field(
    dataset: Dataset, field: Field, key: object, known: dict[str, str], nodes: list[Ref], edges: list[Ref]
) -> None:
    rows = dataset.values(field.dims[field.axis])
    like = {
        what: ref
        for what, refs in (("nodes", nodes), ("edges", edges))
        for ref in refs
        if np.array_equal(dataset.values(ref), rows)
    }
    if not like:
        return
    what = (known.get(field.name) or rows_suggested_by(key)) if len(like) > 1 else next(iter(like))
    field.rows_tie = not what
    field.dims = tuple(like[what or "nodes"] if dim == field.axis else ref for dim, ref in enumerate(field.dims))
    is_float = DTYPES[field.dtype].kind == "f" or field.dtype == "bfloat16"
    has_coordinates = len(field.shape) == 1 or 0 < (field.shape[-1] or 0) <= _MOST_COORDINATES
    field.is_position = (
        what == "nodes" and is_float and has_coordinates and not field.axis and roles.has(key, Role.POSITION)
    )


def rows_suggested_by(key: object) -> str:
    if roles.has(key, Role.OF_EDGES):
        return "edges"
    # The first word says most: bond_features, atom_weight.
    for name in (str(key).strip("_").partition("_")[0], key):
        of_nodes = roles.has(name, Role.NODE_DATA | Role.PYG_NODE_DATA | Role.OF_NODES | Role.LIKELY_OF_NODES)
        if of_nodes != roles.has(name, Role.LIKELY_OF_EDGES):
            return "nodes" if of_nodes else "edges"
    return ""
