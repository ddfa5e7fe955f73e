"""One rank's view of every epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import budget, orders
from .steps import Share, deal_in_turn, step_ends

Legs = Sequence[tuple[int, int]]  # the world size and the steps of each earlier part of an epoch

_ATTEMPTS = 16  # other orders to try, for an epoch whose own does not fit its steps
_PROBE = 1000  # the attempts from here on are the orders by which the step count is fixed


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
        return deal_in_turn(order, self._ends(len(order), self.world_size), rank, self.world_size)

    def _ends(self, count: int, world_size: int) -> np.ndarray:
        return step_ends(count, self.batch_size, world_size, self.tail)


@dataclass
class BudgetPlanner:
    sampling: Sampling
    limits: budget.Limits
    world_size: int

    # Not a cached_property: before Python 3.12, its one lock would have every stream wait for this one's plan.
    _steps: int = 0

    @property
    def steps_per_epoch(self) -> int:
        self._steps = self._steps or self._count_steps()
        return self._steps

    def _count_steps(self) -> int:
        """What several probe orders need, and 1% more. The first probe is known to fit."""
        length, is_random = self.sampling.length, self.sampling.is_random
        probes = min(8, max(1, 2_000_000 // length)) if is_random else 1
        needed = max(
            budget.fewest_steps(self.sampling.order(0, _PROBE + probe), self.limits, self.world_size)
            for probe in range(probes)
        )
        steps = max(needed, min(needed + is_random * needed // 100, length // self.world_size))
        return len(budget.cut_from(self.sampling.order(0, _PROBE), self.limits, self.world_size, steps).ends)

    def share(self, rank: int, epoch: int, earlier: Legs = ()) -> Share:
        world_sizes = [*(world_size for world_size, _ in earlier), self.world_size]
        first = BudgetPlanner(self.sampling, self.limits, world_sizes[0]) if earlier else self
        order, found = first._whole_epoch(epoch)
        for (_, steps), world_size in zip(earlier, world_sizes[1:]):
            order = _after(order, found.ends, steps)
            if not len(order):
                return Share(order, np.zeros(1, np.int64), np.zeros(0, np.int64))
            found = budget.cut_from(order, self.limits, world_size, budget.fewest_steps(order, self.limits, world_size))
        return budget.share_of(order, found, rank)

    def _whole_epoch(self, epoch: int) -> tuple[np.ndarray, budget.Cut]:
        for each in [*((epoch, attempt) for attempt in range(_ATTEMPTS)), (0, _PROBE)]:
            order = self.sampling.order(*each)
            if found := budget.cut(order, self.limits, self.world_size, self.steps_per_epoch):
                return order, found
        raise AssertionError("the probe order fitted when the step count was fixed")


def _after(order: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """What has been consumed is always a prefix of the order."""
    if steps > len(ends):
        raise IndexError(f"step {steps} of {len(ends)}")
    return order[ends[steps - 1] :] if steps else order
