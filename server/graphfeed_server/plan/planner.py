"""One rank's view of every epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from . import budget, orders
from .steps import Share, deal_in_turn, step_ends

Legs = Sequence[tuple[int, int]]  # the world size and the steps of each earlier part of an epoch

ATTEMPTS = 16  # other orders to try, for an epoch whose own does not fit its steps
PROBE = 1000  # the attempts from here on are the orders by which the step count is fixed


@dataclass
class Sampling:
    count: int
    shuffle: bool = False
    seed: int = 0
    cumulative_weights: np.ndarray | None = None
    draws: int = 0

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.cumulative_weights is not None

    @property
    def length(self) -> int:
        return self.count if self.cumulative_weights is None else self.draws

    @property
    def probes(self) -> range:
        count = min(8, max(1, 2_000_000 // self.length)) if self.is_random else 1
        return range(PROBE, PROBE + count)

    @property
    def can_be_drawn(self) -> np.ndarray:
        weights = self.cumulative_weights
        return np.ones(self.count, bool) if weights is None else np.diff(weights, prepend=0) > 0

    def order(self, epoch: int, attempt: int = 0) -> np.ndarray:
        if not self.is_random:
            return np.arange(self.count, dtype=np.uint32)
        random = orders.generator(self.seed + epoch, attempt)
        if self.cumulative_weights is None:
            return orders.permutation(self.count, random)
        return orders.weighted_draws(self.cumulative_weights, self.draws, random)


@dataclass
class FixedPlanner:
    sampling: Sampling
    batch_size: int
    tail: str
    world_size: int

    @property
    def steps_per_epoch(self) -> int:
        return len(self._ends(self.sampling.length, self.world_size))

    def share(self, rank: int, epoch: int, earlier: Legs = ()) -> Share:
        order = self.sampling.order(epoch)
        for world_size, steps in earlier:
            order = _after(order, self._ends(len(order), world_size), steps)
        share = deal_in_turn(order, self._ends(len(order), self.world_size), rank, self.world_size)
        return replace(share, consumed=self.sampling.length - len(order))

    def _ends(self, count: int, world_size: int) -> np.ndarray:
        return step_ends(count, self.batch_size, world_size, self.tail)


@dataclass
class BudgetPlanner:
    """With a `room`, it plans as without, and turns to the room's limits only where a cut does not leave that room."""

    sampling: Sampling
    limits: budget.Limits
    world_size: int
    room: budget.FillerRoom | None = None

    # Not a cached_property: before Python 3.12, its one lock would have every stream wait for this one's plan.
    _steps: int = 0
    _fitting_probe: int = PROBE  # the attempt whose order is known to fit the steps

    @property
    def steps_per_epoch(self) -> int:
        self._steps = self._steps or self._count_steps()
        return self._steps

    def _count_steps(self) -> int:
        steps = self._steps_within(self.limits, 0)
        if not self.room:
            return steps
        # If few orders fit, many epochs would fall back on the same one.
        wanted = -(-len(self.sampling.probes) // 4)
        fitting = (probe for probe in self.sampling.probes if self._cut(self.sampling.order(0, probe), steps))
        if len(found := list(islice(fitting, wanted))) < wanted:
            return self._steps_within(self.room.limits, steps)
        self._fitting_probe = found[0]
        return steps

    def _steps_within(self, limits: budget.Limits, least: int) -> int:
        """What several probe orders need, and 1% more. The first probe is known to fit."""
        length, is_random = self.sampling.length, self.sampling.is_random
        needed = max(
            budget.fewest_steps(self.sampling.order(0, probe), limits, self.world_size)
            for probe in self.sampling.probes
        )
        steps = max(least, needed, min(needed + is_random * needed // 100, length // self.world_size))
        return len(budget.cut_from(self.sampling.order(0, PROBE), limits, self.world_size, steps).ends)

    def share(self, rank: int, epoch: int, earlier: Legs = ()) -> Share:
        world_sizes = [*(world_size for world_size, _ in earlier), self.world_size]
        first = BudgetPlanner(self.sampling, self.limits, world_sizes[0], self.room) if earlier else self
        order, found, is_redrawn = first._whole_epoch(epoch)
        for (_, steps), world_size in zip(earlier, world_sizes[1:]):
            order = _after(order, found.ends, steps)
            if not len(order):
                return Share(order, np.zeros(1, np.int64), np.zeros(0, np.int64))
            found = _shortest_cut(order, self.limits, world_size)
            if self.room and not self.room.is_left_by(order, found, world_size):
                found = _shortest_cut(order, self.room.limits, world_size)
        share = replace(budget.share_of(order, found, rank), consumed=self.sampling.length - len(order))
        return self._placed_in_own_order(share, epoch) if is_redrawn else share

    def _placed_in_own_order(self, share: Share, epoch: int) -> Share:
        """Places seed a transform, and whether an order fits depends on the ranks. Weights draw other samples too."""
        if self.sampling.cumulative_weights is not None:
            return share
        places = np.asarray(share.places) + share.consumed
        own = np.argsort(self.sampling.order(epoch))[share.samples]
        return replace(share, places=np.where(places < self.sampling.length, own, places), consumed=0)

    def _whole_epoch(self, epoch: int) -> tuple[np.ndarray, budget.Cut, bool]:
        """With whether that is another order than the epoch's own."""
        steps = self.steps_per_epoch
        for each in [*((epoch, attempt) for attempt in range(ATTEMPTS)), (0, self._fitting_probe)]:
            order = self.sampling.order(*each)
            if found := self._cut(order, steps):
                return order, found, each != (epoch, 0)
        # Dealing is greedy, so the probe may fit the room's limits and yet not the wider ones.
        found = budget.cut(order, self.room.limits, self.world_size, steps) if self.room else None
        assert found, "the probe order fitted when the step count was fixed"
        return order, found, True

    def _cut(self, order: np.ndarray, steps: int) -> budget.Cut | None:
        found = budget.cut(order, self.limits, self.world_size, steps)
        if not found or not self.room or self.room.is_left_by(order, found, self.world_size):
            return found
        return budget.cut(order, self.room.limits, self.world_size, steps)


def _shortest_cut(order: np.ndarray, limits: budget.Limits, world_size: int) -> budget.Cut:
    return budget.cut_from(order, limits, world_size, budget.fewest_steps(order, limits, world_size))


def _after(order: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """What has been consumed is always a prefix of the order."""
    if steps > len(ends):
        raise IndexError(f"step {steps} of {len(ends)}")
    return order[ends[steps - 1] :] if steps else order
