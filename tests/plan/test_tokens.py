"""Plans within a limit on rows times the longest length, from plain numbers."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed_server.plan.planner import Sampling
from graphfeed_server.plan.tokens import TokenLimits, TokenPlanner
from support.effort import tries
from support.plans import batches_of, legs_of
from support.resume import assert_exactly_once


def planner_of(sampling, lengths, tokens, world_size, sizes=None, limits=(), keeps_order=False):
    sizes = np.empty((len(lengths), 0), np.int64) if sizes is None else sizes
    found = TokenLimits(np.array(lengths, np.int64), tokens, sizes, np.array(limits, np.int64))
    return TokenPlanner(sampling, found, world_size, keeps_order)


@st.composite
def cases(draw):
    """Lengths and sizes that are awkward to pack: all alike, or about half of a limit or all of it."""
    count, random = draw(st.integers(1, 90)), np.random.default_rng(draw(st.integers(0, 999)))

    def column(limit):
        kinds = [[0], [1], [1, limit], [limit // 2, limit // 2 + 1], range(limit + 1), range(limit // 8 + 1)]
        return random.choice(draw(st.sampled_from(kinds)), count)

    tokens, limits = draw(st.sampled_from([1, 7, 64, 400, 2**30])), draw(st.lists(st.integers(1, 40), max_size=2))
    sampling = Sampling(count, draw(st.booleans()), draw(st.integers(0, 2**40)))
    if draw(st.integers(0, 3)) == 0:
        sampling.cumulative_weights, sampling.draws = np.cumsum(random.random(count)), draw(st.integers(1, 150))
    unit = max(tokens // 512, 1)
    return {
        "sampling": sampling,
        "lengths": np.maximum(column(tokens // unit) * unit, 1),
        "tokens": tokens,
        "sizes": np.array(list(map(column, limits)), np.int64).reshape(-1, count).T.copy(),
        "limits": limits,
        "keeps_order": draw(st.booleans()),
    }


def assert_within(batches, case):
    for batch in batches:
        assert 0 < len(batch) * case["lengths"][batch].max() <= case["tokens"]
        assert (case["sizes"][batch].sum(0) <= case["limits"]).all()


def flat(nested):
    return list(itertools.chain.from_iterable(nested))


@settings(max_examples=tries(400))
@given(cases(), st.integers(1, 8), st.integers(0, 50))
def test_every_epoch_has_the_same_steps_within_budget_and_each_sample_once(case, world_size, epoch):
    planner, sampling = planner_of(**case, world_size=world_size), case["sampling"]
    ranks, real = batches_of(planner, epoch), batches_of(planner, epoch, real=True)
    assert {len(steps) for steps in ranks} == {planner.steps_per_epoch}
    assert_within(flat(ranks), case)
    assert len(flat(flat(real))) == sampling.length
    if sampling.cumulative_weights is None:
        assert_exactly_once([real], range(sampling.count))
    assert (ranks == real) == (sampling.length >= planner.steps_per_epoch * world_size)
    assert ranks == batches_of(planner_of(**case, world_size=world_size), epoch)


@settings(max_examples=tries(200))
@given(cases(), st.lists(st.integers(1, 5), min_size=2, max_size=4), st.lists(st.floats(0.01, 1), min_size=3))
def test_legs_under_any_world_sizes_give_each_sample_once_within_budget(case, world_sizes, fractions):
    legs = legs_of(lambda size: planner_of(**case, world_size=size), world_sizes, fractions, epoch=2)
    first = next(ranks for ranks in legs if ranks[0])
    assert_exactly_once(legs, flat(flat(batches_of(planner_of(**case, world_size=len(first)), 2, real=True))))
    assert_within(filter(None, flat(flat(legs))), case)


def test_a_sample_has_its_place_in_the_epochs_own_order_also_where_another_was_drawn():
    random, redrawn = np.random.default_rng(0), 0
    lengths, nodes = np.full(40, 2), random.integers(3, 20, (40, 1))
    for seed, world_size, earlier in itertools.product(range(25), (1, 3), ((), ((2, 2),))):
        planner = planner_of(sampling := Sampling(40, True, seed), lengths, 100, world_size, nodes, [30])
        for share in (planner.share(rank, 0, earlier) for rank in range(world_size)):
            real = share.real.sum()
            assert (sampling.order(0)[share.places[:real] + share.consumed] == share.samples[:real]).all()
            # Equal lengths stay in their order, so only another order gives a batch places that lie apart.
            redrawn += not earlier and np.ptp(share.places[: share.real[0]]) >= share.real[0]
    assert redrawn


def test_samples_whose_lengths_all_differ_change_company_and_turn_each_epoch():
    lengths = np.arange(1, 601)
    planner = planner_of(Sampling(600, True), lengths, 4096, 2)
    epochs = [batches_of(planner, epoch) for epoch in range(2)]
    first, second = ({frozenset(batch) for batch in flat(ranks)} for ranks in epochs)
    assert len(first & second) < len(first) / 10
    turns = [[lengths[batch].max() for batch in ranks[0]] for ranks in epochs]
    assert abs(np.corrcoef([*turns, range(len(turns[0]))]) - np.eye(3)).max() < 0.6
    rank_0_has_longer = [lengths[a].mean() > lengths[b].mean() for ranks in epochs for a, b in zip(*ranks)]
    assert 0.25 < np.mean(rank_0_has_longer) < 0.75


@pytest.mark.parametrize("shuffle", [False, True])
def test_log_normal_lengths_fill_their_batches_and_load_eight_ranks_evenly(shuffle):
    lengths = np.clip(np.random.default_rng(0).lognormal(5, 1, 50_000), 1, 2048).astype(np.int64)
    ranks = batches_of(planner_of(Sampling(len(lengths), shuffle), lengths, 8192, 8), 1)
    padded = np.array([[len(batch) * lengths[batch].max() for batch in steps] for steps in ranks])
    assert lengths.sum() / padded.sum() >= 0.97
    assert padded.mean() / 8192 >= 0.95
    assert padded.max(0).sum() / padded.mean(0).sum() <= 1.02


def test_a_position_past_the_end_is_refused():
    planner = planner_of(Sampling(10), [4] * 10, 8, 1)
    assert not len(planner.share(0, 0, [(1, 5)]))
    with pytest.raises(IndexError, match="step 6 of 5"):
        planner.share(0, 0, [(1, 6)])
