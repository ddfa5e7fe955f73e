"""The most that a batch of a random plan adds up to, in any epoch.

What is merely possible, such as a thousand of the largest graphs in one batch, would be far too much to set aside.
So a sum counts as out of reach if fewer than about one batch in a billion has it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .planner import Sampling

_SURPRISE = math.log(1e9)


class Limit(NamedTuple):
    """A batch's sizes add up to at most `total`."""

    sizes: np.ndarray | None  # None counts the rows
    total: float


def largest_sum(values: np.ndarray, limits: Sequence[Limit], sampling: Sampling, *, is_mixed: bool) -> float:
    """Of one value for each sample. `is_mixed` says that a batch's samples are together by chance alone."""
    chances, copies = None, None
    if (weights := sampling.cumulative_weights) is not None:
        values, chances = values * sampling.can_be_drawn, np.diff(weights, prepend=0) / weights[-1]
        mean = chances * sampling.draws
        copies = mean + np.sqrt(2 * _SURPRISE * mean) + _SURPRISE * 2 / 3  # in one epoch, by Bernstein's inequality
        limits = [*limits, Limit(None, sampling.draws)]
    bounds = []
    for sizes, total in limits:
        shares = np.float64(1 / total) if sizes is None else np.maximum(sizes / total, 1e-18)
        bounds.append(_fullest(values, shares, copies))
        if is_mixed:
            bounds.append(_likely(values, shares, chances))
    return max(min(bounds), float(values.max()))


def _fullest(values: np.ndarray, shares: np.ndarray | np.float64, copies: np.ndarray | None) -> float:
    """The samples that give the most for their share, until the shares add up to 1."""
    ratios, fitting = values / shares, int(min(1 / shares.min() + 1, len(values)))
    # Any part of the samples gives a floor under the best of all, which spares sorting the many below it.
    part = ratios[:: max(math.isqrt(len(values) // fitting), 1)]
    floor = np.partition(part, -fitting)[-fitting]
    best = np.concatenate([np.flatnonzero(ratios > floor), np.flatnonzero(ratios == floor)[:fitting]])
    best = best[np.argsort(-ratios[best])]
    wanted = np.broadcast_to(shares, values.shape)[best] * (1 if copies is None else copies[best])
    before = np.append(0, wanted.cumsum()[:-1])
    return float((np.clip(1 - before, 0, wanted) * ratios[best]).sum())


def _likely(values: np.ndarray, shares: np.ndarray | np.float64, chances: np.ndarray | None) -> float:
    """The mean of a full batch, plus by Bennett's inequality what its samples may have over their shares of that."""
    rows = 1 / (np.average(shares, weights=chances) if shares.ndim else shares)
    mean = rows * np.average(values, weights=chances)
    excess = values - mean * shares
    largest = excess.max()
    variance = rows * np.average(np.square(excess, out=excess), weights=chances)
    if largest <= 0 or variance <= 0:
        return float(mean)
    over = math.sqrt(2 * variance * _SURPRISE) + largest * _SURPRISE * 2 / 3
    scale = max(variance / largest, largest * 1e-100)
    for _ in range(20):  # Newton's method, from above
        slope = math.log1p(over / scale)
        over -= ((scale + over) * slope - over - _SURPRISE * largest) / slope
    return float(mean + over)
