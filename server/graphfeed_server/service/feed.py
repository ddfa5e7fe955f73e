"""One rank's endless run of batches, whichever transport carries it."""

import json
from collections.abc import Sequence
from concurrent.futures import Future

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError, choices

from ..collate.collator import Collator
from ..collate.program import Program
from ..collate.recipe import Recipe
from ..plan.planner import FixedPlanner
from ..plan.steps import Share
from ..rules.schema import Dataset
from ..store.mapped_files import Guard
from . import background
from .planning import plan_stream

_FORMATS = ("auto", "dict", "pyg")
_PLAN_AHEAD_FROM = 4096  # samples; a shorter epoch is planned sooner than a thread starts
_STEPS_MEASURED = 32

Leg = tuple[int, tuple[tuple[int, int], ...]]  # an epoch, and its earlier legs


class Feed:
    """Wait for `plan_ready()`, then `write`; again and again."""

    def __init__(self, dataset: Dataset, request: pb.StreamRequest) -> None:
        if (request.format or "auto") not in _FORMATS:
            raise UsageError(f"There is no format {request.format!r}. {choices(request.format, _FORMATS)}")
        self._plan = plan_stream(dataset, request)
        program = Program(dataset, self._plan.static)
        recipe = Recipe(program, request.fields, request.format or "auto", request.follow_batch)
        self._collator = Collator(program)
        self._guard = Guard(field.data for field in dataset.fields)
        self._shares: dict[Leg, Future[Share]] = {}
        self._in_use: Share | None = None
        self.seek(request.start)
        steps = self._plan.planner.steps_per_epoch
        self.header = pb.StreamHeader(
            steps_per_epoch=steps,
            steps_in_leg=len(self._share_for(self._leg).result()) if request.start.earlier else steps,
            arrays=program.arrays,
            tree=json.dumps(recipe.tree),
            warnings=self._warnings(recipe),
            follow_batch=request.follow_batch,
            spare_nodes=request.budget.spare_nodes,
        )

    @property
    def epoch(self) -> int:
        return self._leg[0]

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
        """For the next few steps."""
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

    def _warnings(self, recipe: Recipe) -> list[str]:
        planner = self._plan.planner
        length, ranks = planner.sampling.length, planner.world_size
        is_padded = isinstance(planner, FixedPlanner) and planner.tail == "pad"
        has_repeats = length % ranks if is_padded else length < planner.steps_per_epoch * ranks
        warnings = [
            f"{name} is padded with 0, and only a dict can gain its lengths. Make samples dicts, or use pad:VALUE."
            for name in recipe.unmarked_padding
        ]
        warnings += [f"{name} is sparse, so follow_batch adds no keys for it, as in PyG." for name in recipe.unfollowed]
        if (has_repeats or self._plan.static) and not recipe.marks_filler:
            warnings.append(
                "some batches hold filler samples, and have no sample_mask to mark them. "
                "Add it to fields=, or make each sample a dict."
            )
        return [*warnings, *self._plan.warnings]
