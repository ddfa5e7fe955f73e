"""A saved state is a place in a plan. If a value here changes, earlier states lose and repeat samples."""

import numpy as np
import pytest
import torch
import xxhash

from graphfeed import Budget
from graphfeed_server.plan.planner import Sampling
from graphfeed_server.plan.tokens import TokenLimits, TokenPlanner
from support.loads import saved
from support.plans import batches_of
from support.resume import take
from support.servers import serve_here

VIEWS = {
    "shuffled": lambda dataset: dataset,
    "sorted": lambda dataset: dataset.options(shuffle=False),
    "graphs": lambda dataset: dataset.options(batch_size=Budget(tokens=100, graphs=3)),
    "weighted": lambda dataset: dataset.weighted(range(23), 12),
}
PLANS = {
    "shuffled": [[[8, 9], [5, 1, 6, 10, 0], [19, 12], [4, 2]], [[13, 16], [7, 17, 18, 20, 21], [3, 14, 15], [11, 22]]],
    "sorted": [[[8, 13], [16, 2], [22, 12], [7, 17, 18, 20, 21]], [[9, 4], [11, 19], [3, 14, 15], [5, 1, 6, 10, 0]]],
    "graphs": [
        [[20, 21], [19, 12, 3], [4, 2], [5, 1, 6], [8, 9]],
        [[7, 17, 18], [14, 15], [11, 22], [10, 0], [13, 16]],
    ],
    "weighted": [[[13, 13], [18, 21, 20, 5]], [[16, 19, 15], [15, 7, 17]]],
}
STATE = {  # after a step on 2 ranks, and two on 1
    "version": 1,
    "epoch": 1,
    "step": 2,
    "world_size": 1,
    "earlier": [[2, 1]],
    "just_finished": False,
    "fingerprint": "fbd1deb4ff15cf32517d32410cbf5269",
    "settings": {
        "batch_size": "Budget(tokens=100)",
        "shuffle": "True",
        "seed": "5",
        "tail": "exact",
        "subset": "none",
        "weights": "none",
    },
}


@pytest.fixture(scope="module")
def dataset():
    with serve_here(saved([{"ids": torch.arange(1 + at * at * 7 % 41)} for at in range(23)])) as served:
        yield served.dataset(None, Budget(tokens=100), shuffle=True, seed=5)


@pytest.mark.parametrize("name", VIEWS)
def test_the_plan_of_given_settings_never_changes(dataset, name):
    ranks = [VIEWS[name](dataset).options(rank=rank, world_size=2) for rank in range(2)]
    for rank in ranks:
        rank.set_epoch(1)
    assert list(map(take, ranks)) == PLANS[name]


def test_a_saved_state_resumes_exactly(dataset):
    resumed = dataset.options()
    resumed.load_state_dict(STATE)
    assert take(resumed) == [[22, 19, 12], [5, 1, 6, 10, 0], [4, 2, 11]]


def test_the_plan_of_many_samples_never_changes():
    """Only here do the spare steps, and lengths beyond 16 bits, play a part."""
    lengths = 1 + np.arange(20_000) ** 3 % 70_001
    limits = TokenLimits(lengths, 500_000, np.empty((len(lengths), 0), np.int64), np.empty(0, np.int64))
    planner = TokenPlanner(Sampling(len(lengths), True, 5), limits, 3)
    plans = batches_of(planner, 2), batches_of(planner, 2, [(4, 100)])
    assert (planner.steps_per_epoch, xxhash.xxh3_64_hexdigest(str(plans).encode())) == (508, "81b083f005a8d4c3")
