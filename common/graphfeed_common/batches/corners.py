"""Which indexes join nodes that have positions. In a static batch, their filler edges need a length."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..store import FIRST_STORED, Ref
from .schema import Field, Schema

CORNERS = 3  # the filler nodes that are placed apart: enough for a triangle


class Ends(NamedTuple):
    """An index between nodes that have positions. It holds the ends of each edge or face, from `first` on."""

    field: Field
    first: int
    per_edge: int  # the ends of a whole edge: 2 for senders, although it holds only one


def ends_with_positions(dataset: Schema) -> list[Ends]:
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


def spare_nodes(dataset: Schema) -> int:
    """The filler nodes that it takes for every filler edge to have a length."""
    return min(max((ends.per_edge for ends in ends_with_positions(dataset)), default=1), CORNERS)


def has_corners(field: Field) -> bool:
    return field.is_position and field.join == "concat" and not field.axis and field.dims[0].column >= FIRST_STORED


def corner_steps(field: Field) -> np.ndarray:
    """The first filler nodes' positions: the origin, then one step along each coordinate in turn."""
    shape = [size or 0 for size in field.shape[1:]] or [1]
    steps = np.zeros((CORNERS, *shape), np.int64)
    for corner in range(1, CORNERS if steps.size else 0):
        steps[corner, ..., (corner - 1) % shape[-1]] = 1 + (corner - 1) // shape[-1]
    return steps
