"""Planners from plain numbers, and their steps as plain lists."""

import numpy as np

from graphfeed_server.plan.budget import Limits
from graphfeed_server.plan.planner import BudgetPlanner


def budget_planner(sampling, sizes, limits, world_size):
    sizes = np.array(sizes, np.int64).reshape(sampling.count, -1)
    return BudgetPlanner(sampling, Limits(sizes, np.array(limits, np.int64), min(len(limits), 2)), world_size)


def batches_of(planner, epoch=0, earlier=(), *, real=False):
    """For each rank, the samples of each step."""
    shares = [planner.share(rank, epoch, earlier) for rank in range(planner.world_size)]
    return [
        [
            share.samples[start : start + count if real else end].tolist()
            for start, end, count in zip(share.bounds, share.bounds[1:], share.real)
        ]
        for share in shares
    ]


def legs_of(make_planner, world_sizes, fractions, epoch=0):
    """An epoch's real samples, where each leg but the last stops after a fraction of its steps."""
    legs, earlier = [], []
    for world_size, fraction in zip(world_sizes, [*fractions[: len(world_sizes) - 1], 1]):
        ranks = batches_of(make_planner(world_size), epoch, earlier, real=True)
        stop = round(fraction * len(ranks[0]))
        legs.append([steps[:stop] for steps in ranks])
        earlier += [(world_size, stop)] * bool(stop)
    return legs
