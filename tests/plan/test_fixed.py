"""Plans with a fixed batch size."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, DistributedSampler

from graphfeed_server.plan.planner import FixedPlanner, Sampling
from support.effort import tries
from support.plans import batches_of, legs_of
from support.resume import assert_exactly_once

counts, batch_sizes, world_sizes = st.integers(1, 120), st.integers(1, 12), st.integers(1, 9)
seeds, epochs = st.integers(0, 2**63), st.integers(0, 1000)
samplings = st.builds(Sampling, counts, st.booleans(), seeds)


@pytest.mark.parametrize("count", [1, 2, 25, 1000, 300_000])
@pytest.mark.parametrize("seed", [0, 7, 2**32 + 5, 2**63 + 11])
def test_the_order_is_that_of_torch_randperm(count, seed):
    expected = torch.randperm(count, generator=torch.Generator().manual_seed(seed + 3))
    assert np.array_equal(Sampling(count, True, seed).order(3), expected)


def test_exact_gives_each_sample_once_in_equal_steps_with_no_empty_batch():
    for count in range(1, 50):
        for batch_size in range(1, 6):
            for world_size in range(1, 7):
                planner = FixedPlanner(Sampling(count, True), batch_size, "exact", world_size)
                assert_exactly_once([batches_of(planner, real=True)], range(count))
                ranks = batches_of(planner)
                assert len(ranks[0]) == planner.steps_per_epoch == -(-count // (batch_size * world_size))
                assert all(0 < len(batch) <= batch_size for steps in ranks for batch in steps)
                repeats = sum(len(batch) for steps in ranks for batch in steps) - count
                assert repeats == (-count % world_size if batch_size == 1 or count < world_size else 0)


@settings(max_examples=tries(300))
@given(samplings, batch_sizes, world_sizes, epochs, st.sampled_from(["pad", "drop"]))
def test_pad_and_drop_give_the_batches_of_distributed_sampler(sampling, batch_size, world_size, epoch, tail):
    planner, drops = FixedPlanner(sampling, batch_size, tail, world_size), tail == "drop"
    for rank, steps in enumerate(batches_of(planner, epoch)):
        sampler = DistributedSampler(range(sampling.count), world_size, rank, sampling.shuffle, sampling.seed, drops)
        sampler.set_epoch(epoch)
        assert steps == list(BatchSampler(sampler, batch_size, drops))
        assert len(steps) == planner.steps_per_epoch


@settings(max_examples=tries(400))
@given(
    samplings,
    batch_sizes,
    st.sampled_from(["exact", "pad"]),
    st.lists(world_sizes, min_size=1, max_size=4),
    st.lists(st.floats(0, 1), min_size=3),
    epochs,
)
def test_legs_under_any_world_sizes_give_each_sample_once(sampling, batch_size, tail, sizes, fractions, epoch):
    legs = legs_of(lambda size: FixedPlanner(sampling, batch_size, tail, size), sizes, fractions, epoch)
    assert_exactly_once(legs, range(sampling.count))


@given(samplings, batch_sizes, st.lists(world_sizes, min_size=2, max_size=3), st.lists(st.floats(0, 1), min_size=2))
def test_legs_that_drop_leave_out_less_than_one_step_from_the_end(sampling, batch_size, sizes, fractions):
    legs = legs_of(lambda size: FixedPlanner(sampling, batch_size, "drop", size), sizes, fractions)
    batches = [batch for ranks in legs for steps in ranks for batch in steps]
    assert all(len(batch) == batch_size for batch in batches)
    assert 0 <= sampling.count - len(batches) * batch_size < batch_size * sizes[-1]
    assert_exactly_once(legs, sampling.order(0)[: len(batches) * batch_size].tolist())


@given(st.integers(30, 120), seeds, batch_sizes, world_sizes)
def test_a_seed_gives_one_plan_and_each_epoch_another(count, seed, batch_size, world_size):
    def plan(seed, epoch):
        return batches_of(FixedPlanner(Sampling(count, True, seed), batch_size, "exact", world_size), epoch)

    assert plan(seed, 4) == plan(seed, 4)
    assert plan(seed, 4) != plan(seed, 5)
    assert plan(seed, 4) != plan(seed + 9, 4)


def test_weighted_draws_follow_their_weights_in_no_order():
    weights = np.array([0, 1, 0, 3, 6, 0])
    order = Sampling(6, cumulative_weights=np.cumsum(weights / 6), draws=200_000).order(0)
    for part in np.split(order, 4):
        assert np.allclose(np.bincount(part, minlength=6) / len(part), weights / 10, atol=0.01)
    assert set(order.tolist()) == {1, 3, 4}
