"""Under --max-ring-memory, a stream is refused before its first step or not at all."""

import math
import re

import pytest
import torch

from graphfeed import Budget, GraphFeedError
from graphfeed_server.memory import parse_size
from graphfeed_server.service import feed, streams
from support.graphs import indices_of
from support.loads import saved
from support.servers import TRANSPORTS, Server, serve_here
from support.sidecar import wait_for_no_streams

LIMIT, COUNT = "3M", 200
GIANT, LARGE = 199, (40, 170)  # of 3.2 MB, and of 0.3 MB each
SMALL = [at for at in range(COUNT) if at != GIANT and at not in LARGE]
both_transports = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture(scope="module")
def path():
    edges, nodes = torch.tensor([[0, 1, 2], [1, 2, 0]]), {GIANT: 45_000} | dict.fromkeys(LARGE, 4200)
    return saved([{"x": torch.zeros(nodes.get(at, 4), 16), "edge_index": edges} for at in range(COUNT)])


@pytest.fixture(scope="module")
def limited(path):
    with Server(path, "--max-ring-memory", LIMIT) as server:
        yield server


@pytest.fixture
def server(limited):
    wait_for_no_streams(limited)
    return limited


@pytest.fixture
def tight_here(path, monkeypatch):
    """Returns a function that serves in this process under a limit."""
    limits = streams.Limits

    def serve(size):
        monkeypatch.setattr(streams, "Limits", lambda: limits(ring_bytes=size))
        return serve_here(path)

    return serve


VIEWS = {
    "last of the epoch": lambda dataset: dataset,
    "budget": lambda dataset: dataset.options(batch_size=Budget(graphs=2)),
    "another rank's at first": lambda dataset: dataset.options(shuffle=True, rank=0, world_size=50),
    "seldom drawn": lambda dataset: dataset.weighted([1] * GIANT + [1e-4]),
    "often drawn twice": lambda dataset: dataset.options(batch_size=12).weighted(
        [30 if at in LARGE else at != GIANT for at in range(COUNT)]
    ),
}


@both_transports
@pytest.mark.parametrize("name", VIEWS)
def test_a_batch_that_will_not_fit_is_refused_at_the_first(server, transport, name):
    view = VIEWS[name](server.dataset(transport=transport))
    with view, pytest.raises(GraphFeedError, match="--max-ring-memory"):
        next(iter(view))


def test_graphs_that_fit_alone_and_meet_in_a_later_epoch_are_refused_at_the_first(server):
    dataset = server.dataset(batch_size=2, shuffle=True)
    with dataset.subset([*SMALL, LARGE[0]]) as one_large:
        assert len(indices_of(one_large)) == len(SMALL) + 1
    wait_for_no_streams(server)
    with pytest.raises(GraphFeedError, match="--max-ring-memory"):
        next(iter(dataset.subset([*SMALL, *LARGE])))


@both_transports
def test_a_giant_that_a_stream_never_meets_does_not_count(server, transport):
    dataset = server.dataset(batch_size=3, transport=transport)
    for view in (
        dataset.subset(SMALL).options(shuffle=True),
        dataset.weighted([at in SMALL for at in range(COUNT)]),
        dataset.options(fields=["edge_index"], shuffle=True),
        dataset.options(tail="drop"),
        dataset.options(rank=0, world_size=2),
    ):
        with view:
            assert sum(1 for _ in view) == len(view)
            assert server.status().ring_bytes <= parse_size(LIMIT)
        wait_for_no_streams(server)


@both_transports
def test_a_later_stream_cannot_take_the_room_that_an_earlier_one_will_need(server, transport):
    view = server.dataset(transport=transport).subset([*SMALL, *[LARGE[0]] * (1 if transport == "shm" else 5)])
    view = view if transport == "shm" else view.options(batch_size=101)
    with view.options() as first, view.options() as second:
        batches = iter(first)
        next(batches)
        with pytest.raises(GraphFeedError, match="--max-ring-memory"):
            next(iter(second))
        assert indices_of(batches)[-1] == LARGE[0]


def test_the_refusal_names_the_sample_and_a_size_that_is_enough(tight_here):
    with tight_here(3 << 20) as server, pytest.raises(GraphFeedError, match=rf"{GIANT}, takes 3\.2 MB") as caught:
        next(iter(server.dataset(shuffle=True)))
    enough = parse_size(f"{math.ceil(float(re.search(r'needs (.+?) MB', str(caught.value))[1]))}M")
    with tight_here(enough) as server, server.dataset(shuffle=True) as dataset:
        for _ in range(3):
            assert sorted(indices_of(each for each in dataset)) == list(range(COUNT))
        assert server.status().ring_bytes <= enough


def test_a_batch_that_beats_the_odds_is_served_and_keeps_no_other_stream_out(tight_here, monkeypatch):
    monkeypatch.setattr(feed, "largest_of_shares", lambda *_: 1)
    with tight_here(3 << 20) as server, server.dataset() as dataset, dataset.subset(SMALL) as other:
        assert indices_of(each for each in dataset) == list(range(COUNT))
        assert indices_of(other) == SMALL
