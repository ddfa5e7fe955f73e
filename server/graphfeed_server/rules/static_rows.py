"""What a static batch must know to pad a field: whether its rows are nodes or edges, and whether they are positions."""

import numpy as np

from graphfeed_common.batches.rows import is_position, rows_suggested_by
from graphfeed_common.store import Ref

from .schema import Dataset, Field, Group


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
    field.is_position = what == "nodes" and is_position(field, key)
