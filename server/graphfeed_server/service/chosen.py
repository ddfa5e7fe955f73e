"""Batches of the samples that a client chooses, one at a time, in place of a plan's."""

import json
from collections.abc import Sequence

import numpy as np

from graphfeed_common.batches.corners import ends_with_positions, spare_nodes
from graphfeed_common.batches.recipe import Recipe
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError
from graphfeed_protos.frames import USUAL_SLOTS

from ..collate.collator import Collator
from ..collate.program import Program
from ..collate.static import StaticShape, numbered
from ..native import address_of
from ..plan.steps import Share
from ..rules.schema import FIRST_STORED, Dataset, Ref
from ..store.mapped_files import Guard
from .planning import plan_stream
from .streams import Streams

_LARGEST_MESSAGE = 2**31 - 2**24  # protobuf ends at 2 GiB


class ChosenFeed:
    """As a `Feed` whose every epoch has one step. Once that is written, it is idle until the next `seek`."""

    epoch = 0
    fewest_slots = USUAL_SLOTS
    largest = 0  # nothing says what the client will choose

    def __init__(self, dataset: Dataset, request: pb.StreamRequest) -> None:
        self._dataset = dataset
        self._static = plan_stream(dataset, request).static if request.budget.static else None
        program = Program(dataset, self._static)
        recipe = Recipe(dataset, program, request.fields, request.format or "auto", request.follow_batch)
        self._collator = Collator(program)
        self._guard = Guard(dataset.field_arrays)
        self.seek(request.start)
        self.header = pb.StreamHeader(
            steps_per_epoch=1,
            steps_in_leg=1,
            arrays=program.arrays,
            tree=json.dumps(recipe.tree),
            warnings=recipe.warnings(has_filler=bool(self._static)),
            follow_batch=request.follow_batch,
            spare_nodes=request.budget.spare_nodes,
            has_chosen_rows=True,
        )

    @property
    def is_idle(self) -> bool:
        return self.step > 0

    def seek(self, position: pb.Position) -> None:
        """The kernel trusts what passes here with raw pointers."""
        data, count = position.rows, len(self._dataset)
        rows = np.frombuffer(data, "<u4", len(data) // 4).copy()
        if not data or len(data) % 4 or rows.max() >= count:
            raise UsageError(f"rows must hold numbers of 4 bytes, at least one, and each below {count:,}.")
        if self._static:
            _check_fit(self._dataset, rows, self._static)
        self._collator.use(Share(rows, np.array([0, len(rows)]), np.array([len(rows)])))
        self.step = 0

    def advice(self) -> str:
        return ""

    def plan_ready(self) -> None:
        return None

    def write(self, targets: Sequence[int], room: int) -> list[list[int]]:
        layouts = self._guard.read(self._collator.write_at_once, targets, room)
        self.step += len(layouts)
        return layouts

    def room_needed(self) -> int:
        return self._collator.measure(0)

    room_for_next_steps = room_needed


def take(dataset: Dataset, request: pb.StreamRequest, streams: Streams) -> pb.TakeReply:
    """One batch in one message, for a client that has no ring. While it is made, it counts as a stream."""
    feed = ChosenFeed(dataset, request)
    if (size := feed.room_needed()) > _LARGEST_MESSAGE:
        raise UsageError("Over gRPC, take() gives batches of up to 2 GiB. Take fewer samples.")
    with streams.open(dataset.name, "grpc", request) as stream:
        streams.reserve(stream, size)
        data = np.zeros(size, np.uint8)
        (layout,) = feed.write([address_of(data)], size)
        stream.sent(0, 1, 1, size)
        return pb.TakeReply(header=feed.header, layout=layout, data=data.tobytes())


def _check_fit(dataset: Dataset, rows: np.ndarray, static: StaticShape) -> None:
    """By the same measure as a plan, which keeps room for the filler."""
    totals = dict(enumerate(dataset.table[rows].sum(0, np.int64).tolist(), FIRST_STORED))
    spare = dict.fromkeys([*numbered(dataset), *dataset.node_counts], 1)
    for field, _, _ in ends_with_positions(dataset) if len(rows) > 1 else ():
        if totals[edges := field.dims[field.axis].column] < static.capacities[edges]:
            spare |= dict.fromkeys(field.nodes, spare_nodes(dataset))
    names = {field.dims[field.axis]: f"rows of {field.name}" for field in dataset.fields if field.dims[field.axis :]}
    names |= dict.fromkeys(dataset.edge_counts, "edges") | dict.fromkeys(dataset.node_counts, "nodes")
    sizes = [("graphs", len(rows), static.graphs - 1)] + [
        (names[Ref(column)], totals[column], capacity - spare.get(Ref(column), 0))
        for column, capacity in static.capacities.items()
    ]
    for name, size, most in sizes:
        if size > most:
            raise UsageError(
                f"These samples of {dataset.name} have {size:,} {name}, and beside its filler the static Budget has "
                f"room for {most:,}. Take fewer, or use a larger Budget."
            )
