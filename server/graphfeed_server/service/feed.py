"""One rank's endless run of batches, whichever transport carries it."""

import json
from collections.abc import Sequence
from concurrent.futures import Future

from graphfeed_common.batches.recipe import Recipe
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError

from ..collate.collator import Collator
from ..collate.program import Program
from ..collate.sizes import BatchSizes
from ..plan.steps import Share
from ..rules.schema import Dataset
from ..store.mapped_files import Guard
from . import background
from .largest_batch import largest_of_random_plan, largest_of_shares, outlier_advice
from .planning import plan_stream

_PLAN_AHEAD_FROM = 4096  # samples; a shorter epoch is planned sooner than a thread starts
_STEPS_MEASURED = 32

Leg = tuple[int, tuple[tuple[int, int], ...]]  # an epoch, and its earlier legs


class Feed:
    """Wait for `plan_ready()`, then `write`; again and again."""

    is_idle = False  # it never waits to be told what to write
    largest = 0  # the bytes of the largest batch, after `find_largest`

    def __init__(self, dataset: Dataset, request: pb.StreamRequest) -> None:
        self._plan = plan_stream(dataset, request)
        self._program = program = Program(dataset, self._plan.static)
        recipe = Recipe(dataset, program, request.fields, request.format or "auto", request.follow_batch)
        self._collator = Collator(program)
        self._guard = Guard(dataset.field_arrays)
        self._shares: dict[Leg, Future[Share]] = {}
        self._in_use: Share | None = None
        self.seek(request.start)
        steps = self._plan.planner.steps_per_epoch
        has_filler = self._plan.has_repeats or bool(self._plan.static)
        self.header = pb.StreamHeader(
            steps_per_epoch=steps,
            steps_in_leg=len(self._share_for(self._leg).result()) if request.start.earlier else steps,
            arrays=program.arrays,
            tree=json.dumps(recipe.tree),
            warnings=[*recipe.warnings(has_filler=has_filler), *self._plan.warnings],
            follow_batch=request.follow_batch,
            spare_nodes=request.budget.spare_nodes,
        )

    @property
    def epoch(self) -> int:
        return self._leg[0]

    def find_largest(self) -> None:
        """Of all epochs' batches, so that a stream that cannot have the memory is refused before its first step."""
        sizes = BatchSizes(self._program)
        if self._plan.planner.sampling.is_random:
            self.largest = largest_of_random_plan(sizes, self._plan)
        else:
            legs = dict.fromkeys([self._leg, (self.epoch, ())])
            self.largest = largest_of_shares(sizes, [self._share_for(leg).result() for leg in legs])

    def advice(self) -> str:
        """For a stream that is refused its memory."""
        return outlier_advice(BatchSizes(self._program), self._plan)

    def seek(self, position: pb.Position) -> None:
        self._leg: Leg = (position.epoch, tuple((leg.world_size, leg.steps) for leg in position.earlier))
        self.step = position.step
        self._steps = -1  # not known until the leg is planned

    def plan_ready(self) -> "Future[Share] | None":
        """None if there is a step to write. Otherwise, wait for this future and ask again."""
        while self.step >= self._steps:
            if self._steps >= 0:
                self._leg, self.step, self._steps = (self.epoch + 1, ()), 0, -1
            future = self._share_for(self._leg)
            if not future.done():
                return future
            share = future.result()
            if self.step > len(share):
                raise UsageError(f"The position is past the epoch's end: step {self.step} of {len(share)}.")
            if share is not self._in_use:
                self._collator.use(share)
            self._in_use, self._steps = share, len(share)
            following: Leg = (self.epoch + 1, ())
            self._shares = {self._key(leg): self._share_for(leg) for leg in (self._leg, following)}
        return None

    def write(self, targets: Sequence[int], room: int) -> list[list[int]]:
        """The next steps of this epoch, as far as they fit. Returns their layouts."""
        layouts = self._guard.read(self._collator.write, self.step, targets[: self._steps - self.step], room)
        self.step += len(layouts)
        return layouts

    def room_needed(self) -> int:
        """For any step."""
        return max(self.largest, self.room_for_next_steps())

    def room_for_next_steps(self) -> int:
        return max(map(self._collator.measure, range(self.step, min(self.step + _STEPS_MEASURED, self._steps))))

    def _key(self, leg: Leg) -> Leg:
        return leg if self._plan.planner.sampling.is_random else (0, leg[1])

    def _share_for(self, leg: Leg) -> "Future[Share]":
        key = self._key(leg)
        if key not in self._shares:
            if self._plan.planner.sampling.length < _PLAN_AHEAD_FROM:
                self._shares[key] = background.finished(self._plan.share(*leg))
            else:
                plan = self._plan
                self._shares[key] = background.start(lambda: plan.share(*leg))
        return self._shares[key]
