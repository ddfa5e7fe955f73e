"""The size that a stream expects of its largest batch, against what the kernel lays out in many epochs."""

import numpy as np
import pytest
import torch

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_server.service.feed import Feed
from support.effort import tries
from support.loads import saved
from support.servers import load

COUNT = 300
RANDOM = np.random.default_rng(0)
NODES = {
    "even": RANDOM.integers(10, 30, COUNT),
    "long tail": np.minimum(RANDOM.lognormal(2.5, 1.2, COUNT), 500).astype(int) + 2,
    "giants": np.where(np.arange(COUNT) % 100 == 57, 500, 4),
}
SIZES = {
    "1": {"batch_size": 1},
    "16": {"batch_size": 16},
    "more than all": {"batch_size": 10**6},
    "nodes": {"budget": pb.Budget(nodes=600)},
    "edges and graphs": {"budget": pb.Budget(edges=4000, graphs=20)},
    "static": {"budget": pb.Budget(nodes=600, static=True)},
    "tokens": {"token_budget": pb.TokenBudget(tokens=600)},
    "tokens and nodes": {"token_budget": pb.TokenBudget(tokens=2000, nodes=600)},
}
ORDERS = {
    "in order": {},
    "shuffled": {"shuffle": True},
    "subset": {"shuffle": True, "subset": np.arange(60, 150).repeat(2).tobytes()},
    "weighted": {"weights": (RANDOM.random(COUNT) * (np.arange(COUNT) != 57)).tobytes()},
}


def sample(nodes, random):
    edges = int(nodes * random.uniform(1, 6))
    return {
        "graph": {"x": torch.zeros(nodes, 8), "edge_index": torch.zeros(2, edges, dtype=torch.int64)},
        "ids": torch.zeros(nodes, 4),
        "pairs": torch.zeros(nodes // 4 + 1, nodes // 8 + 1),
        "text": "a" * int(random.integers(200)),
        "y": 1.0,
    }


@pytest.fixture(scope="module", params=["long tail", "giants", pytest.param("even", marks=pytest.mark.slow)])
def dataset(request):
    random = np.random.default_rng(1)
    return load(saved([sample(int(nodes), random) for nodes in NODES[request.param]]))[0]


def laid_out(feed, epochs):
    """The bytes of each batch."""
    sizes = []
    while not feed.plan_ready() and feed.epoch < epochs:
        sizes.append(feed._collator.measure(feed.step))
        feed.step += 1
    return sizes


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("fields", [(), ("graph", "text")], ids=["padded", "joined"])
def test_no_batch_is_larger_than_expected_and_some_come_near(dataset, size, fields):
    for order, settings in ORDERS.items():
        request = pb.StreamRequest(**SIZES[size], **settings, fields=fields, rank=1, world_size=2)
        feed = Feed(dataset, request)
        feed.prepare()
        largest = max(laid_out(feed, tries(160) if settings else 1))
        assert largest <= feed.largest <= (5 * largest if settings else largest + 1024), order


def test_the_rest_of_a_resumed_epoch_counts_too():
    path = saved([{"x": torch.zeros(50_000 if at == 4 else 1)} for at in range(8)])
    sizes = []
    for start in (pb.Position(), pb.Position(earlier=[pb.Leg(world_size=1, steps=3)])):
        feed = Feed(load(path)[0], pb.StreamRequest(batch_size=1, rank=1, world_size=2, start=start))
        feed.prepare()
        sizes.append(feed.largest)
    assert sizes[0] < 1000 and sizes[1] > 200_000
