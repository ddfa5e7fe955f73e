"""Plans within limits on nodes, edges and graphs."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed_server.plan.planner import Sampling
from support.effort import tries
from support.plans import batches_of, budget_planner, legs_of
from support.resume import assert_exactly_once


@st.composite
def cases(draw):
    """Sizes that are awkward to pack: none at all, all alike, or about half of a limit or all of it."""
    limits = draw(st.lists(st.integers(1, 40), min_size=1, max_size=3))
    count, random = draw(st.integers(1, 90)), np.random.default_rng(draw(st.integers(0, 999)))
    columns = []
    for limit in limits:
        kinds = [[0], [1], [0, limit], [limit // 2, limit // 2 + 1], range(limit + 1), [0, 1, 1, 1, 1, 1, limit]]
        columns.append(random.choice(draw(st.sampled_from(kinds)), count))
    sampling = Sampling(count, draw(st.booleans()), draw(st.integers(0, 2**40)))
    if draw(st.integers(0, 3)) == 0:
        sampling.cumulative_weights, sampling.draws = np.cumsum(random.random(count)), draw(st.integers(1, 150))
    return sampling, np.column_stack(columns), limits


def assert_within(ranks, sizes, limits):
    assert all(batch and (sizes[batch].sum(0) <= limits).all() for steps in ranks for batch in steps)


@settings(max_examples=tries(500))
@given(cases(), st.integers(1, 8), st.integers(0, 50))
def test_every_epoch_has_the_same_steps_within_budget_and_each_sample_once(case, world_size, epoch):
    sampling, sizes, limits = case
    planner = budget_planner(*case, world_size)
    ranks, real = batches_of(planner, epoch), batches_of(planner, epoch, real=True)
    assert {len(steps) for steps in ranks} == {planner.steps_per_epoch}
    assert_within(ranks, sizes, limits)
    assert sum(len(batch) for steps in real for batch in steps) == sampling.length
    if sampling.cumulative_weights is None:
        assert_exactly_once([real], range(sampling.count))
    if sampling.length >= planner.steps_per_epoch * world_size:
        assert ranks == real
    assert ranks == batches_of(budget_planner(*case, world_size), epoch)


@settings(max_examples=tries(300))
@given(cases(), st.lists(st.integers(1, 5), min_size=2, max_size=4), st.lists(st.floats(0.01, 1), min_size=3))
def test_legs_under_any_world_sizes_give_each_sample_once_within_budget(case, world_sizes, fractions):
    legs = legs_of(lambda size: budget_planner(*case, size), world_sizes, fractions, epoch=2)
    first = next(ranks for ranks in legs if ranks[0])
    unbroken = batches_of(budget_planner(*case, len(first)), 2, real=True)
    assert_exactly_once(legs, [index for steps in unbroken for batch in steps for index in batch])
    assert_within([[batch for batch in steps if batch] for ranks in legs for steps in ranks], *case[1:])


def test_coarse_sizes_still_give_a_new_order_in_each_epoch():
    sizes = np.random.default_rng(0).choice([1, 30, 60, 100], 300)
    planner = budget_planner(Sampling(300, True), sizes, [100], 4)
    assert len({str(batches_of(planner, epoch)) for epoch in range(60)}) == 60


@pytest.mark.parametrize("count", [20_000, 100_000])
@pytest.mark.parametrize("with_edges", [False, True])
def test_log_normal_graphs_fill_their_batches_and_load_eight_ranks_evenly(count, with_edges):
    random = np.random.default_rng(0)
    nodes = np.ceil(np.minimum(random.lognormal(0, 1, count), 30) * 50).astype(np.int64)
    sizes = np.column_stack([nodes, nodes * random.uniform(3, 5, count)][: 1 + with_edges]).astype(np.int64)
    limits = (128 * sizes.mean(0)).astype(np.int64)
    planner = budget_planner(Sampling(count, True), sizes, limits, 8)
    for epoch in range(2):
        loads = np.array([[sizes[batch].sum(0) for batch in steps] for steps in batches_of(planner, epoch)])
        heaviest, fill = (loads.max(0) / loads.mean(0)).mean(0).max(), (loads / limits).mean((0, 1)).min()
        print(f"{count} graphs: the heaviest rank has {heaviest:.4f} of the mean, and batches are {fill:.1%} full")
        assert (loads <= limits).all()
        assert heaviest <= 1.02
        assert fill >= 0.93


def test_a_sample_has_its_place_in_the_epochs_own_order_also_where_another_was_drawn():
    sizes, redrawn = np.random.default_rng(0).integers(3, 20, 40), 0
    for seed, world_size, earlier in itertools.product(range(40), (1, 3), ((), ((2, 2),))):
        planner = budget_planner(sampling := Sampling(40, True, seed), sizes, [30], world_size)
        shares = [planner.share(rank, 0, earlier) for rank in range(world_size)]
        for share in shares:
            real = share.real.sum()
            assert (sampling.order(0)[share.places[:real] + share.consumed] == share.samples[:real]).all()
        redrawn += (np.diff(shares[0].places.astype(int)) < 0).any()
    assert redrawn
