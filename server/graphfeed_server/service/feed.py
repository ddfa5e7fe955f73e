"""One rank's endless run of batches, whichever transport carries it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from graphfeed_common.batches.recipe import Node, Recipe
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError
from graphfeed_protos.frames import USUAL_SLOTS

from ..collate.collator import Collator
from ..collate.program import Program
from ..collate.sizes import BatchSizes
from ..plan.steps import Share
from ..rules.schema import Dataset
from ..store.mapped_files import Guard
from . import background
from .largest_batch import largest_of_random_plan, largest_of_shares, outlier_advice
from .planning import StreamPlan, plan_stream

_PLAN_AHEAD_FROM = 4096  # samples; a shorter epoch is planned sooner than a thread starts
_STEPS_MEASURED = 32

Leg = tuple[int, tuple[tuple[int, int], ...]]  # an epoch, and its earlier legs


class PlannedFeed(ABC):
    """`prepare` once. Then wait for `plan_ready()`, and `write`; again and again."""

    is_idle = False  # it never waits to be told what to write
    fewest_slots = USUAL_SLOTS
    largest = 0  # the bytes of the largest batch, where `prepare` can tell

    def __init__(
        self, plan: StreamPlan, request: pb.StreamRequest, arrays: list[pb.Array], tree: Node, warnings: Iterable[str]
    ) -> None:
        self._plan = plan
        self._shares: dict[Leg, Future[Share]] = {}
        self._in_use: Share | None = None
        self.seek(request.start)
        steps = plan.planner.steps_per_epoch
        self.header = pb.StreamHeader(
            steps_per_epoch=steps,
            steps_in_leg=len(self._share_for(self._leg).result()) if request.start.earlier else steps,
            arrays=arrays,
            tree=json.dumps(tree),
            warnings=[*warnings, *plan.warnings],
            follow_batch=request.follow_batch,
            spare_nodes=request.budget.spare_nodes,
        )

    @property
    def epoch(self) -> int:
        return self._leg[0]

    @abstractmethod
    def prepare(self) -> None:
        """The slow work that a stream needs, and a header does not."""

    @abstractmethod
    def write(self, targets: Sequence[int], room: int) -> list[list[int]]:
        """The next steps of this epoch, as far as they fit. Returns their layouts."""

    @abstractmethod
    def room_for_next_steps(self) -> int: ...

    def room_needed(self) -> int:
        """For any step."""
        return max(self.largest, self.room_for_next_steps())

    def advice(self) -> str:
        """For a stream that is refused its memory."""
        return ""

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
            self._in_use, self._steps = share, len(share)
            following: Leg = (self.epoch + 1, ())
            self._shares = {self._key(leg): self._share_for(leg) for leg in (self._leg, following)}
        return None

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


class Feed(PlannedFeed):
    """Of collated samples."""

    def __init__(self, dataset: Dataset, request: pb.StreamRequest) -> None:
        plan = plan_stream(dataset, request)
        self._program = program = Program(dataset, plan.static)
        recipe = Recipe(dataset, program, request.fields, request.format or "auto", request.follow_batch)
        self._collator = Collator(program)
        self._guard = Guard(dataset.field_arrays)
        warnings = recipe.warnings(has_filler=plan.has_repeats or bool(plan.static))
        super().__init__(plan, request, program.arrays, recipe.tree, warnings)

    def prepare(self) -> None:
        """Finds the largest batch, so that a stream that cannot have the memory is refused before its first step."""
        sizes = BatchSizes(self._program)
        if self._plan.planner.sampling.is_random:
            self.largest = largest_of_random_plan(sizes, self._plan)
        else:
            legs = dict.fromkeys([self._leg, (self.epoch, ())])
            self.largest = largest_of_shares(sizes, [self._share_for(leg).result() for leg in legs])

    def advice(self) -> str:
        return outlier_advice(BatchSizes(self._program), self._plan)

    def plan_ready(self) -> "Future[Share] | None":
        before, planning = self._in_use, super().plan_ready()
        if self._in_use is not before and self._in_use is not None:
            self._collator.use(self._in_use)
        return planning

    def write(self, targets: Sequence[int], room: int) -> list[list[int]]:
        layouts = self._guard.read(self._collator.write, self.step, targets[: self._steps - self.step], room)
        self.step += len(layouts)
        return layouts

    def room_for_next_steps(self) -> int:
        return max(map(self._collator.measure, range(self.step, min(self.step + _STEPS_MEASURED, self._steps))))
