"""The largest batch that a stream will meet, known before its first step."""

import math
from collections.abc import Sequence

import numpy as np

from ..collate.sizes import BatchSizes
from ..memory import size_text
from ..plan.extremes import Limit, largest_sum
from ..plan.planner import FixedPlanner
from ..plan.steps import Share
from ..plan.tokens import TokenPlanner
from .planning import Planner, StreamPlan

_HALVINGS = 12
_OUTLIER = 4  # times the mean


def largest_of_shares(sizes: BatchSizes, shares: Sequence[Share]) -> int:
    """For a plan that is the same in every epoch."""
    return math.ceil(max(sizes.of_steps(share).max(initial=0) for share in shares))


def largest_of_random_plan(sizes: BatchSizes, plan: StreamPlan) -> int:
    planner = plan.planner
    size = sizes.fixed + _largest_sum(sizes.added_by(slice(None) if plan.rows is None else plan.rows), planner)
    if not sizes.padded:
        return math.ceil(size)
    drawn = _drawn_rows(plan)
    if isinstance(planner, FixedPlanner):
        return math.ceil(size + _rows_of(planner) * sizes.padded_row(drawn))
    padded = [_padded_by_tokens(sizes, planner, drawn)] if isinstance(planner, TokenPlanner) else []
    if len(planner.limits.limits):
        padded.append(_padded_by_totals(sizes, planner, drawn))
    return math.ceil(size + min(padded))


def outlier_advice(sizes: BatchSizes, plan: StreamPlan) -> str:
    """For a refusal, where smaller batches may not be enough."""
    dataset, rows = sizes.dataset, _drawn_rows(plan)
    own = sizes.of_samples(rows)
    if own.max() <= _OUTLIER * own.mean():
        return ""
    index = dataset.values(dataset.positions)[rows[own.argmax()]]
    return f" The largest sample of {dataset.name}, {index}, takes {size_text(own.max())}; subset() can leave it out."


def _drawn_rows(plan: StreamPlan) -> np.ndarray:
    can_be_drawn = plan.planner.sampling.can_be_drawn
    return np.flatnonzero(can_be_drawn) if plan.rows is None else plan.rows[can_be_drawn]


def _rows_of(planner: FixedPlanner) -> int:
    return min(planner.batch_size, -(-planner.sampling.length // planner.world_size))


def _limits_of(planner: Planner) -> list[Limit]:
    if isinstance(planner, FixedPlanner):
        return [Limit(None, _rows_of(planner))]
    totals = list(map(Limit, planner.limits.sizes.T, planner.limits.limits))
    if isinstance(planner, TokenPlanner):
        totals.append(Limit(planner.limits.lengths, planner.limits.tokens))
    return totals


def _largest_sum(values: np.ndarray, planner: Planner, limits: Sequence[Limit] = ()) -> float:
    limits = limits or _limits_of(planner)
    return largest_sum(values, limits, planner.sampling, is_mixed=not isinstance(planner, TokenPlanner))


def _padded_by_totals(sizes: BatchSizes, planner: Planner, drawn: np.ndarray) -> float:
    """The more of a Budget one sample takes, the fewer others can be padded to its size."""
    sampling = planner.sampling
    limits = [(each, total) for each, total in _limits_of(planner) if each is not None]
    left = np.where(sampling.can_be_drawn, 1 - np.max([each / total for each, total in limits], axis=0), -1)
    ones, largest = np.ones(sampling.count), 0.0
    most_rows = _largest_sum(ones, planner)
    for halvings in range(_HALVINGS + 1):  # for the batches whose fullest sample leaves about this much room
        more, less = 0.5**halvings, 0.5 ** (halvings + 1) if halvings < _HALVINGS else -1
        if (is_fullest := (left > less) & (left <= more)).any():
            beside = [Limit(each, max(total - each[is_fullest].min(), 1)) for each, total in limits]
            rows = min(1 + _largest_sum(ones, planner, beside), most_rows) if halvings else most_rows
            largest = max(largest, rows * sizes.padded_row(drawn[left[sampling.can_be_drawn] > less]))
    return largest


def _padded_by_tokens(sizes: BatchSizes, planner: TokenPlanner, drawn: np.ndarray) -> float:
    """A batch with many rows has short samples, and each dimension is at most some multiple of their length."""
    sampling, tokens, total = planner.sampling, planner.limits.tokens, 0.0
    most_rows = _largest_sum(np.ones(sampling.count), planner)
    lengths = planner.limits.lengths[sampling.can_be_drawn]
    for itemsize, dims in sizes.padded:
        each_dim = (sizes.dataset.values(dim)[drawn] for dim in dims)
        ceilings = [(each.max(), max((each / lengths).max(), 1e-18)) for each in each_dim]
        # Between these lengths, the bytes only rise or only fall.
        turns = [0, tokens / most_rows, *(most / slope for most, slope in ceilings), tokens]
        longest = np.clip(turns, lengths.min(), lengths.max())
        row_bytes = math.prod((np.minimum(longest * slope, most) for most, slope in ceilings), start=float(itemsize))
        total += float(np.max(np.minimum(tokens / longest, most_rows) * row_bytes))
    return total
