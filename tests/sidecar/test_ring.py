"""The shared-memory ring, on a server in this process."""

import gc
import os
import random

import pytest
import torch

from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from support.graphs import assert_right, graph, indices_of, random_graphs, save
from support.servers import serve_here, wait_until
from support.sidecar import frame_of_kind, raw_call, rings_mapped_by, wait_for_no_streams


@pytest.fixture(scope="module")
def server(source):
    with serve_here(source) as served:
        yield served


def test_the_ring_grows_in_mid_epoch_under_batches_that_are_kept(tmp_path):
    generator = torch.Generator().manual_seed(0)
    graphs = [
        each for nodes in (2000, 20_000, 60_000) for each in (*random_graphs(100), graph(nodes, nodes, generator))
    ]
    with serve_here(save(graphs, tmp_path / "growing.pt")) as server, server.dataset() as dataset:
        kept, sizes = [], set()
        for step, batch in enumerate(dataset):
            assert_right(batch, graphs)
            kept += [batch] * (step % 3 == 0)
            sizes.add(server.status().ring_bytes)
        assert len(sizes) >= 3 and indices_of(dataset) == list(range(len(graphs)))
    for batch in kept:
        assert_right(batch, graphs)


@pytest.mark.slow
def test_seeks_never_touch_a_kept_batch(server, graphs):
    seeded, kept = random.Random(0), []
    with server.dataset(batch_size=2, shuffle=True) as dataset:
        for _ in range(300):
            dataset.set_epoch(epoch := seeded.randrange(1000))
            order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(epoch)).tolist()
            for step, batch in zip(range(seeded.choice([1, 2, 7, 60])), dataset):
                assert batch["sample_index"].tolist() == order[2 * step : 2 * step + 2]
                kept.append(batch)
            seeded.shuffle(kept)
            while len(kept) > seeded.choice([0, 60, 200]):
                assert_right(kept.pop(), graphs)


def test_a_ring_is_sealed_and_not_inherited(server):
    with raw_call(server, "Stream", pb.StreamRequest(batch_size=1)) as connection:
        frame_of_kind(connection, frames.RING)
        assert not os.get_inheritable(connection.descriptors[0])
        for size in (0, 1 << 40):
            with pytest.raises(PermissionError):
                os.ftruncate(connection.descriptors[0], size)


def test_a_ring_lasts_exactly_as_long_as_its_last_view(server, graphs):
    wait_for_no_streams(server)
    gc.collect()
    before = rings_mapped_by(os.getpid())
    with server.dataset() as dataset:
        row = next(iter(dataset))["x"][1]
    wait_until(lambda: rings_mapped_by(os.getpid()) == before + 1)
    assert torch.equal(row, graphs[0]["x"][1])
    del row
    wait_until(lambda: rings_mapped_by(os.getpid()) == before)


def test_a_forked_child_keeps_its_batch_while_the_parent_goes_on(server, graphs):
    read, write = os.pipe()
    with server.dataset(batch_size=3, shuffle=True) as dataset:
        batch = next(iter(dataset))
        before = batch["x"].tolist()
        if not (child := os.fork()):
            os.read(read, 1)
            os._exit(batch["x"].tolist() != before)
        del batch
        try:
            for _ in range(5):
                assert sorted(indices_of(each for each in dataset)) == list(range(len(graphs)))
        finally:
            os.write(write, b"!")
    assert os.waitpid(child, 0)[1] == 0
