"""What a static batch's filler needs from the data, and which fields it cannot pad."""

from dataclasses import dataclass

import numpy as np

from graphfeed_common.batches.corners import CORNERS, corner_steps
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError

from ..rules.fills import fill_bytes
from ..rules.schema import Dataset, Field, Ref


@dataclass
class StaticShape:
    graphs: int
    capacities: dict[int, int]  # the padded total of each table column that holds lengths


def numbered(dataset: Dataset) -> set[Ref]:
    """What indexes point at."""
    return {ref for field in dataset.fields if field.join == "index" for ref in field.nodes}


def corners(field: Field) -> np.ndarray:
    """The bytes of the first filler nodes' positions."""
    values = [fill_bytes(value, DTYPES[field.dtype]) for value in range(CORNERS)]
    return np.array(values, np.uint8)[corner_steps(field)]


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
