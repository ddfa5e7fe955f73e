"""For a client that changes samples before it collates them: which ones make up each step, and by which rules."""

import json
from collections.abc import Iterator

import numpy as np

from graphfeed_common.batches.schema import Count
from graphfeed_common.batches.schema_json import node_to_json
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError

from ..collate.static import StaticShape, check_can_pad
from ..rules.schema import ONE, Dataset, Field, Ref
from .planning import plan_stream


def own_steps(dataset: Dataset, request: pb.StreamRequest) -> pb.StepsReply:
    if any(group.nodes and not group.counted for group in dataset.groups):
        raise UsageError(f"{dataset.name} is a pack from an earlier graphfeed. Pack its source again.")
    plan, start = plan_stream(dataset, request), request.start
    share = plan.share(start.epoch, [(leg.world_size, leg.steps) for leg in start.earlier])
    places = share.places
    places = np.arange(places.start, places.stop, places.step) if isinstance(places, range) else places
    rules = {
        "root": node_to_json(dataset.root, lambda _: None),
        "filled_shapes": {each.name: _filled_shape(dataset, each) for each in dataset.fields if each.fill is not None},
        "static": plan.static and _static_to_json(dataset, plan.static),
    }
    return pb.StepsReply(
        steps_per_epoch=plan.planner.steps_per_epoch,
        samples=_bytes(dataset.values(dataset.positions)[share.samples]),
        places=_bytes(places.astype(np.int64) + share.consumed),
        bounds=_bytes(share.bounds),
        real=_bytes(share.real),
        has_repeats=plan.has_repeats,
        rules=json.dumps(rules),
        warnings=plan.warnings,
    )


def _bytes(numbers: np.ndarray) -> bytes:
    return numbers.astype("<i8", copy=False).tobytes()


def _static_to_json(dataset: Dataset, static: StaticShape) -> dict[str, object]:
    refusals = {}
    for field in dataset.fields:
        try:
            check_can_pad(dataset, field, static)
        except UsageError as error:
            refusals[field.name] = str(error)
    padded = [field for field in dataset.fields if field.join == "pad"]
    return {
        "graphs": int(static.graphs),
        "capacities": [[int(column), int(size)] for column, size in static.capacities.items()],
        "padded_shapes": {field.name: [int(dataset.values(dim).max()) for dim in field.dims] for field in padded},
        "refusals": refusals,
    }


def _filled_shape(dataset: Dataset, field: Field) -> list[int | Count]:
    """For each dimension, the size that --fill gives it, or the count that it follows."""
    if field.join == "index":
        return [size or 0 for size in field.shape]
    shape: list[int | Count] = []
    for dim in field.dims[: len(field.shape)]:
        others = sorted(_counts_beside(dataset, field), key=lambda pair: pair[0] != dim)
        sizes = dataset.values(dim)
        followed = (count for ref, count in others if np.array_equal(dataset.values(ref), sizes))
        shape.append(dim.scale if dim.column == ONE else next(followed, 0))
    return shape


def _counts_beside(dataset: Dataset, field: Field) -> Iterator[tuple[Ref, Count]]:
    """In the groups around the field, the innermost first."""
    for group in reversed(dataset.groups):
        if not group.name or field.name.startswith(f"{group.name}."):
            yield from (pair for pair in zip(group.node_counts, group.counted) if pair[1].field != field.name)
            for other in group.children.values():
                if isinstance(other, Field) and other.join == "index" and other is not field:
                    yield other.dims[other.axis], Count("edges", other.name)
                elif isinstance(other, Field) and other.fill is None and other.shape and other.join != "list":
                    yield other.dims[0], Count("size", other.name)
