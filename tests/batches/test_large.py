"""Batches of megabytes take other paths: they are written past the cache, and two at a time."""

import pytest
import torch

from support.graphs import assert_right, graph, indices_of, save
from support.servers import TRANSPORTS, Server

GENERATOR = torch.Generator().manual_seed(2)
# Odd widths and lengths, so that runs end at every offset of a line and of a page. Two graphs outgrow the ring.
SIZES = [*torch.randint(0, 900, (700,), generator=GENERATOR).tolist(), 70_000, 3, 5, 7, 11, 13, 17, 19, 140_000, 1]
GRAPHS = [graph(nodes, 3 * nodes + nodes % 2, GENERATOR, features=67) for nodes in SIZES]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(save(GRAPHS, tmp_path_factory.mktemp("large") / "graphs.pt")) as running:
        yield running


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("batch_size", [8, 9])
def test_large_batches_are_right_whether_or_not_the_trainer_keeps_up(server, transport, batch_size):
    with server.dataset(batch_size=batch_size, transport=transport) as dataset:
        for checks_every in (7, 1):
            seen = []
            for step, batch in enumerate(dataset):
                seen += indices_of([batch])
                if step % checks_every == 0 or len(batch["x"]) > 70_000:
                    assert_right(batch, GRAPHS)
            assert seen == list(range(len(GRAPHS)))
        assert dataset.stats().bytes > 2**20 * dataset.stats().batches
