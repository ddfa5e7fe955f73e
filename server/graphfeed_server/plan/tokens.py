"""A plan whose batches hold samples of like length, within a limit on their rows times their longest.

An epoch's order is sorted by length, the longest first, and cut into as many batches as all ranks need together.
Neighbouring batches make a step, so the ranks get equal work. Then the steps are shuffled.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..native import compiled
from . import orders
from .planner import ATTEMPTS, PROBE, Legs, Sampling
from .steps import Share

# Apart from the attempts that draw orders. Each leg of an epoch shuffles its steps anew.
_JITTER, _SHUFFLE = 1 << 16, 1 << 17


@dataclass
class TokenLimits:
    lengths: np.ndarray  # of each sample, from 1 to `tokens`
    tokens: int
    sizes: np.ndarray  # [samples, limits] for any limits on totals; no sample is over one by itself
    limits: np.ndarray


class _Leg(NamedTuple):
    """Batch b is samples[edges[b]:edges[b + 1]], and `batches` says who gets it when."""

    samples: np.ndarray
    places: np.ndarray  # in the epoch's order before it was sorted
    edges: np.ndarray
    batches: np.ndarray  # [steps, ranks]; in the last step, numbers past the last batch stand for repeats


@dataclass
class TokenPlanner:
    sampling: Sampling
    limits: TokenLimits
    world_size: int
    keeps_order: bool = False  # of samples that are not drawn at random
    _steps: int = 0

    @property
    def steps_per_epoch(self) -> int:
        self._steps = self._steps or self._count_steps(self.world_size)
        return self._steps

    def share(self, rank: int, epoch: int, earlier: Legs = ()) -> Share:
        world_sizes = [*(world_size for world_size, _ in earlier), self.world_size]
        steps = self._count_steps(world_sizes[0]) if earlier else self.steps_per_epoch
        leg = self._whole_epoch(epoch, world_sizes[0], steps)
        for number, ((_, taken), world_size) in enumerate(zip(earlier, world_sizes[1:]), 1):
            samples, places = _left_after(leg, taken)
            if not len(samples):
                return Share(samples, np.zeros(1, np.int64), np.zeros(0, np.int64))
            starts = self._earliest_starts(samples)
            edges = self._edges(samples, starts, -(-(len(starts) - 1) // world_size) * world_size)
            leg = _Leg(samples, places, edges, self._deal(len(edges) - 1, world_size, epoch, number))
        return _share_of(leg, rank, self.sampling.length)

    def _count_steps(self, world_size: int) -> int:
        """What several probe orders need, and 1% more. So every probe fits."""
        sampling = self.sampling
        needed = max(len(self._earliest_starts(self._sorted(0, probe)[0])) - 1 for probe in sampling.probes)
        generous = needed + sampling.is_random * needed // 100
        return max(-(-needed // world_size), min(-(-generous // world_size), sampling.length // world_size))

    def _whole_epoch(self, epoch: int, world_size: int, steps: int) -> _Leg:
        sampling = self.sampling
        for each in [*((epoch, attempt) for attempt in range(ATTEMPTS)), (0, PROBE)]:
            samples, places = self._sorted(*each)
            if len(starts := self._earliest_starts(samples)) - 1 <= steps * world_size:
                break
        if each != (epoch, 0) and sampling.cumulative_weights is None:
            places = np.argsort(sampling.order(epoch))[samples]  # they seed a transform, whatever the ranks
        edges = self._edges(samples, starts, steps * world_size)
        return _Leg(samples, places, edges, self._deal(len(edges) - 1, world_size, epoch, 0))

    def _sorted(self, epoch: int, attempt: int) -> tuple[np.ndarray, np.ndarray]:
        """An order's samples and their places in it, the longest first."""
        sampling = self.sampling
        order = sampling.order(epoch, attempt)
        if self.keeps_order and not sampling.is_random:
            return order, order
        keys = self.limits.lengths[order]
        if sampling.is_random:  # up to a sixteenth longer, or samples whose lengths all differ would never part
            random = orders.generator(sampling.seed + epoch, _JITTER + attempt)
            keys += keys * (random.randint(0, 2**32, len(keys), np.uint32) >> 16) >> 20
        np.subtract(keys.max(), keys, out=keys)
        # numpy sorts 16 bits by radix, several times sooner.
        places = np.argsort(keys.astype(np.uint16) if keys.max() < 2**16 else keys, kind="stable").astype(np.uint32)
        return order[places], places

    def _earliest_starts(self, samples: np.ndarray) -> np.ndarray:
        """Entry k is the first place from which k batches hold all that follows. The last entry is 0."""
        limits, starts = self.limits, np.empty(len(samples) + 1, np.int64)
        count = _fill_from_the_back(
            limits.lengths[samples], limits.tokens, limits.sizes[samples], limits.limits, starts
        )
        return starts[: count + 1].copy()

    def _edges(self, samples: np.ndarray, starts: np.ndarray, batches: int) -> np.ndarray:
        """Of so many batches, or of one for each sample if those are fewer."""
        limits, edges = self.limits, np.zeros(min(batches, len(samples)) + 1, np.int64)
        _cut_evenly(limits.lengths[samples], limits.tokens, limits.sizes[samples], limits.limits, starts, edges)
        return edges

    def _deal(self, count: int, world_size: int, epoch: int, leg: int) -> np.ndarray:
        full, steps = count // world_size, -(-count // world_size)
        batches = np.arange(steps * world_size).reshape(steps, world_size)
        if self.sampling.is_random and full:
            random = orders.generator(self.sampling.seed + epoch, _SHUFFLE + leg)
            firsts = orders.permutation(full, random).astype(np.int64) * world_size
            turns = random.randint(0, 2**32, full, np.uint32).astype(np.int64)  # or rank 0 would always get the longest
            batches[:full] = firsts[:, None] + (turns[:, None] + np.arange(world_size)) % world_size
        return batches


def _left_after(leg: _Leg, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Still sorted."""
    if steps > len(leg.batches):
        raise IndexError(f"step {steps} of {len(leg.batches)}")
    is_left = np.ones(leg.batches.size, bool)
    is_left[leg.batches[:steps]] = False
    is_left = is_left[: len(leg.edges) - 1].repeat(np.diff(leg.edges))
    return leg.samples[is_left], leg.places[is_left]


def _share_of(leg: _Leg, rank: int, epoch_length: int) -> Share:
    own = leg.batches[:, rank]
    own = own[own < len(leg.edges) - 1]
    real = leg.edges[own + 1] - leg.edges[own]
    bounds = np.append(0, real.cumsum())
    chosen = np.arange(bounds[-1]) + (leg.edges[own] - bounds[:-1]).repeat(real)
    samples, places = leg.samples[chosen], leg.places[chosen]
    if len(own) < len(leg.batches):  # fewer samples were left than ranks
        samples, places = np.append(samples, leg.samples[-1]), np.append(places, epoch_length + rank)
        bounds, real = np.append(bounds, bounds[-1] + 1), np.append(real, 0)
    return Share(samples, bounds, real, places)


@compiled
def _reach(
    lengths: np.ndarray, tokens: int, sizes: np.ndarray, limits: np.ndarray, first: int, way: int, totals: np.ndarray
) -> tuple[int, float]:
    """The rows of the largest batch that begins at `first` and goes up or down, and the share of a limit it takes."""
    totals[:] = 0
    at, rows, longest, fullness = first, 0, 0, 0.0
    while 0 <= at < len(lengths):
        longest = max(longest, lengths[at])
        fits, share = (rows + 1) * longest <= tokens, (rows + 1) * longest / tokens
        for dim in range(len(limits)):
            totals[dim] += sizes[at, dim]
            fits, share = fits and totals[dim] <= limits[dim], max(share, totals[dim] / limits[dim])
        if not fits:
            return rows, 1.0
        at, rows, fullness = at + way, rows + 1, share
    return rows, fullness


@compiled
def _fill_from_the_back(
    lengths: np.ndarray, tokens: int, sizes: np.ndarray, limits: np.ndarray, starts: np.ndarray
) -> int:
    """Returns the batches, which are the fewest that this order allows."""
    totals, count = np.empty(len(limits), np.int64), 0
    starts[0] = len(lengths)
    while starts[count]:
        starts[count + 1] = starts[count] - _reach(lengths, tokens, sizes, limits, starts[count] - 1, -1, totals)[0]
        count += 1
    return count


@compiled
def _cut_evenly(
    lengths: np.ndarray, tokens: int, sizes: np.ndarray, limits: np.ndarray, starts: np.ndarray, edges: np.ndarray
) -> None:
    """Each batch takes the same share of what it could hold. The long ones, which round coarsely, come first."""
    totals, fewest = np.empty(len(limits), np.int64), len(starts) - 1
    first_fullness = _reach(lengths, tokens, sizes, limits, starts[fewest - 1] - 1, -1, totals)[1]
    needed = fewest  # by the samples from `start` on
    for batch in range(len(edges) - 1):
        start, later = edges[batch], len(edges) - 2 - batch
        while starts[needed - 1] <= start:
            needed -= 1
        part = (starts[needed - 1] - start) / (starts[needed - 1] - starts[needed])
        work = needed - 1 + part * (first_fullness if needed == fewest else 1.0)
        most, fullness = _reach(lengths, tokens, sizes, limits, start, 1, totals)
        rows = min(max(int(most * work / (fullness * (later + 1)) + 0.5), 1), most)
        edges[batch + 1] = min(max(start + rows, starts[min(later, fewest)]), len(lengths) - later)
