"""What a static batch's filler needs from the data, and which fields it cannot pad."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError

from ..rules.fills import fill_bytes
from ..rules.schema import FIRST_STORED, Dataset, Field, Ref

CORNERS = 3  # the filler nodes that are placed apart: enough for a triangle


@dataclass
class StaticShape:
    graphs: int
    capacities: dict[int, int]  # the padded total of each table column that holds lengths


class Ends(NamedTuple):
    """An index between nodes that have positions. It holds the ends of each edge or face, from `first` on."""

    field: Field
    first: int
    per_edge: int  # the ends of a whole edge: 2 for senders, although it holds only one


def ends_with_positions(dataset: Dataset) -> list[Ends]:
    placed = {field.dims[0] for field in dataset.fields if has_corners(field)}
    found: list[Ends] = []
    for group in dataset.groups if placed else ():
        flat: dict[Ref, list[Field]] = defaultdict(list)  # of one length, as senders and receivers are
        for field in group.children.values():
            if isinstance(field, Field) and field.join == "index" and placed.issuperset(field.nodes):
                count = (field.shape[field.axis - 1] or 1) if len(field.shape) > 1 else 1
                if count > 1:
                    found.append(Ends(field, 0, count))
                else:
                    flat[field.dims[field.axis]].append(field)
        for fields in flat.values():
            found += [Ends(field, at, len(fields)) for at, field in enumerate(fields) if len(fields) > 1]
    return [ends for ends in found if ends.field.numbers == "nodes"]


def spare_nodes(dataset: Dataset) -> int:
    """The filler nodes that it takes for every filler edge to have a length."""
    return min(max((ends.per_edge for ends in ends_with_positions(dataset)), default=1), CORNERS)


def has_corners(field: Field) -> bool:
    return field.is_position and field.join == "concat" and not field.axis and field.dims[0].column >= FIRST_STORED


def corners(field: Field) -> np.ndarray:
    """The bytes of the first filler nodes' positions: the origin, then one step along each coordinate in turn."""
    shape = [size or 0 for size in field.shape[1:]] or [1]
    steps = np.zeros((CORNERS, *shape), np.int64)
    for corner in range(1, CORNERS if steps.size else 0):
        steps[corner, ..., (corner - 1) % shape[-1]] = 1 + (corner - 1) // shape[-1]
    values = [fill_bytes(value, DTYPES[field.dtype]) for value in range(CORNERS)]
    return np.array(values, np.uint8)[steps]


def check_can_pad(dataset: Dataset, field: Field, static: StaticShape) -> None:
    name, capacities = field.name, static.capacities
    if field.sparse:
        raise UsageError(f"{name} is sparse, so a static Budget cannot pad it. Leave it out of fields=.")
    if field.join == "index" and any(ref.column not in capacities for ref in field.nodes):
        raise UsageError(
            f"{dataset.name}, field {name}: it numbers things that no field has a row for, so a static batch has no "
            "filler for it to point at. Leave it out of fields=, or use a Budget that is not static."
        )
    if field.rows_tie:
        rows = field.dims[field.axis]
        for edges in dataset.edge_counts:
            totals = capacities.get(rows.column), capacities.get(edges.column)
            if all(totals) and totals[0] != totals[1] and (dataset.values(edges) == dataset.values(rows)).all():
                raise UsageError(
                    f"{dataset.name}, field {name}: every graph has as many nodes as edges, so nothing says whether "
                    f"to pad it to {totals[0]:,} nodes or to {totals[1]:,} edges. Serve it with "
                    f"--rule {name}=concat:nodes or --rule {name}=concat:edges, or leave it out of fields=."
                )
