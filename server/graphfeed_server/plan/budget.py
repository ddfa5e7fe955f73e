"""An order, cut into steps whose batches stay within limits and give the ranks equal work."""

import math
from dataclasses import dataclass

import numpy as np

from ..native import compiled
from .steps import Share


@dataclass
class Limits:
    sizes: np.ndarray  # [samples, limits]; no sample is over a limit by itself
    limits: np.ndarray
    balanced: int  # how many of the first limits measure work: 1 or 2


@dataclass
class Cut:
    ends: np.ndarray  # of each step, in the order
    owners: np.ndarray  # the rank of each place in the order


@dataclass
class FillerRoom:
    """In a static batch, filler edges need several filler nodes to have a length."""

    limits: Limits  # that leave those nodes; the nodes come first, and a graph that has more counts as the limit
    edges: np.ndarray  # [samples, kinds of edge]
    capacities: np.ndarray  # to which each kind is padded

    def is_left_by(self, order: np.ndarray, found: Cut, world_size: int) -> bool:
        """In every batch that has filler edges."""
        batches = np.repeat(np.arange(len(found.ends)) * world_size, np.diff(found.ends, prepend=0)) + found.owners
        is_full = np.bincount(batches, self.limits.sizes[order, 0]) > self.limits.limits[0]
        return not any(
            (np.bincount(batches, edges[order])[is_full] < capacity).any()
            for edges, capacity in zip(self.edges.T, self.capacities)
        )


def fewest_steps(order: np.ndarray, limits: Limits, world_size: int) -> int:
    """With each step as full as we can make it."""
    found = _try(order, limits, world_size, 0, even=False)
    assert found
    return len(found.ends)


def cut(order: np.ndarray, limits: Limits, world_size: int, steps: int) -> Cut | None:
    """Into exactly so many steps, of equal load if that fits. At most ceil(len(order) / world_size)."""
    return _try(order, limits, world_size, steps, even=True) or _try(order, limits, world_size, steps, even=False)


def cut_from(order: np.ndarray, limits: Limits, world_size: int, steps: int) -> Cut:
    """Into so many steps, or a few more. One sample for each rank always fits."""
    while not (found := cut(order, limits, world_size, steps)):
        steps = min(steps + max(1, steps // 100), -(-len(order) // world_size))
    return found


def share_of(order: np.ndarray, found: Cut, rank: int) -> Share:
    places = np.flatnonzero(found.owners == rank)
    samples, bounds = order[places], np.append(0, np.searchsorted(places, found.ends))
    real = np.diff(bounds)
    if not real[-1]:  # fewer samples were left than ranks
        samples, bounds[-1] = np.append(samples, order[rank % len(order)]), bounds[-1] + 1
        places = np.append(places, len(order) + rank)
    return Share(samples, bounds, real, places.astype(np.uint32))


def rarely_reached(sizes: np.ndarray, limits: Limits) -> int:
    """A limit on `sizes` that a batch within `limits` seldom reaches: its mean, and four standard deviations."""
    shares = (limits.sizes / limits.limits).max(1)
    batches = math.fsum(shares)
    per_batch = int(sizes.sum()) / max(batches, 1e-9)
    deviation = math.sqrt(math.fsum((sizes - per_batch * shares) ** 2) / max(batches, 1e-9))
    return max(math.ceil(min(per_batch + 4 * deviation, int(sizes.sum()))), int(sizes.max()), 1)


def _try(order: np.ndarray, limits: Limits, world_size: int, steps: int, *, even: bool) -> Cut | None:
    ends, owners = np.empty(steps or -(-len(order) // world_size), np.int64), np.empty(len(order), np.int32)
    sizes = np.take(limits.sizes, order, axis=0)
    used = _cut(sizes, limits.limits, limits.balanced, world_size, steps, even, ends, owners)
    return Cut(ends[:used], owners) if used else None


@compiled
def _cut(
    sizes: np.ndarray,
    limits: np.ndarray,
    balanced: int,
    ranks: int,
    steps: int,
    even: bool,
    ends: np.ndarray,
    owners: np.ndarray,
) -> int:
    """Returns the steps used, or 0 if they were too few. With `steps` 0, it takes as many as it needs."""
    count, dims = sizes.shape
    remaining, taken = np.zeros(dims, np.int64), np.zeros(dims, np.int64)
    for at in range(count):
        for dim in range(dims):
            remaining[dim] += sizes[at, dim]
    start, step = 0, 0
    while start < count:
        if steps and step == steps:
            return 0
        least = min(start + ranks, count)
        most = max(least, count - ranks * (steps - step - 1)) if steps else count  # later steps need one per rank
        tightest = 0
        for dim in range(dims):
            taken[dim] = 0
            if remaining[dim] / limits[dim] > remaining[tightest] / limits[tightest]:
                tightest = dim
        target = remaining[tightest] / (steps - step) if even and step < steps - 1 else np.inf

        end = start
        while end < least or (end < most and taken[tightest] < target):
            fits = True
            for dim in range(dims):
                taken[dim] += sizes[end, dim]
                fits &= taken[dim] <= ranks * limits[dim]
            if not fits:
                break
            end += 1
        end = start + _deal_most(sizes[start:end], limits, balanced, ranks, owners[start:end])
        for at in range(start, end):
            for dim in range(dims):
                remaining[dim] -= sizes[at, dim]
        ends[step] = start = end
        step += 1
    return step if step == steps or not steps else 0


@compiled
def _deal_most(sizes: np.ndarray, limits: np.ndarray, balanced: int, ranks: int, owners: np.ndarray) -> int:
    """Deals as long a prefix as fits, the largest sample first, each to the rank that has the least work."""
    count, dims = sizes.shape
    by_weight = _heaviest_first(sizes, limits, balanced)
    loads, scaled, works = np.empty((dims, ranks), np.int64), np.empty(balanced), np.empty(ranks)
    retreat = 1
    while True:
        loads[:] = 0
        dealt = 0
        for at in by_weight:
            if at >= count:
                continue
            best = dealt
            if dealt >= ranks:
                for dim in range(balanced):
                    scaled[dim] = (sizes[at, dim] + 1e-3) / limits[dim] / limits[dim]
                for rank in range(ranks):
                    works[rank] = loads[0, rank] * scaled[0] + (loads[1, rank] * scaled[1] if balanced > 1 else 0.0)
                fits, least = False, 0.0
                while not fits and least < np.inf:
                    best, least = 0, works[0]
                    for rank in range(1, ranks):
                        best, least = rank if works[rank] < least else best, min(least, works[rank])
                    fits, works[best] = least < np.inf, np.inf
                    for dim in range(dims):
                        fits &= loads[dim, best] + sizes[at, dim] <= limits[dim]
                if not fits:
                    break
            for dim in range(dims):
                loads[dim, best] += sizes[at, dim]
            owners[at] = best
            dealt += 1
        if dealt == count:
            return count
        count, retreat = max(ranks, count - retreat), min(2 * retreat, 1 + count // 32)


@compiled
def _heaviest_first(sizes: np.ndarray, limits: np.ndarray, balanced: int) -> np.ndarray:
    """A stable order. One measure of work is an integer, which a radix sort orders several times sooner."""
    if balanced > 1:
        weights = np.zeros(len(sizes))
        for row in range(len(sizes)):
            weights[row] = -(sizes[row, 0] / limits[0]) - sizes[row, 1] / limits[1]
        return np.argsort(weights, kind="mergesort")
    order, spare, largest, shift = np.arange(len(sizes)), np.empty(len(sizes), np.int64), 0, 0
    for at in order:
        largest = max(largest, sizes[at, 0])
    while largest >> shift:
        starts = np.zeros(65, np.int64)
        for at in order:
            starts[64 - (sizes[at, 0] >> shift & 63)] += 1
        for digit in range(64):
            starts[digit + 1] += starts[digit]
        for at in order:
            digit = 63 - (sizes[at, 0] >> shift & 63)
            spare[starts[digit]] = at
            starts[digit] += 1
        order, spare, shift = spare, order, shift + 6
    return order
