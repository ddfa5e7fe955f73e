"""An order, cut into steps of a fixed batch size and dealt to the ranks in turn."""

from dataclasses import dataclass

import numpy as np

TAILS = ("exact", "pad", "drop")


@dataclass
class Share:
    """One rank's batches: step s is samples[bounds[s]:bounds[s + 1]], and its first real[s] are not repeats."""

    samples: np.ndarray
    bounds: np.ndarray
    real: np.ndarray
    places: range | np.ndarray = range(0)  # of its samples in the leg's order, which a repeat lies beyond
    consumed: int = 0  # of the epoch's order, by earlier legs

    def __len__(self) -> int:
        return len(self.real)


def step_ends(count: int, batch_size: int, world_size: int, tail: str) -> np.ndarray:
    """Where each step ends in the order. Places from `count` on are repeats."""
    step = batch_size * world_size
    full, rest = divmod(count, step)
    ends = np.arange(1, full + 1, dtype=np.int64) * (step if full else 0)
    if not rest or tail == "drop":
        return ends
    if tail == "exact" and rest >= world_size:
        return np.append(ends, count)
    if tail == "exact" and full and batch_size > 1:
        ends[-1] -= (step - rest) // 2
        return np.append(ends, count)
    return np.append(ends, -(-count // world_size) * world_size)


def deal_in_turn(order: np.ndarray, ends: np.ndarray, rank: int, world_size: int) -> Share:
    bounds = np.append(0, (ends - rank + world_size - 1) // world_size)
    samples = np.ascontiguousarray(order[rank::world_size][: bounds[-1]])
    real = np.diff(np.minimum(bounds, len(samples)))
    if len(samples) < bounds[-1]:  # as DistributedSampler does, go round to the order's start
        samples = np.append(samples, order[(rank + len(samples) * world_size) % len(order)])
    return Share(samples, bounds, real, range(rank, rank + len(samples) * world_size, world_size))
