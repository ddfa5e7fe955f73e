"""`samples` and `take`: any sampler gets the batches that a pass would give."""

import os
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from graphfeed import Budget, GraphFeedError
from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.batches.recipe import Recipe
from graphfeed_common.deadline import Deadline
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_server.collate import collator
from graphfeed_server.collate.program import Program
from graphfeed_server.native import address_of
from graphfeed_server.plan.steps import Share
from released.sources import CASES
from support.graphs import assert_right, assert_same, random_graphs, save
from support.molecules import RINGS
from support.servers import TRANSPORTS, Server, load, new_address

GRAPHS = [None if at in (3, 20) else graph for at, graph in enumerate(random_graphs(40))]
KEPT = [at for at, graph in enumerate(GRAPHS) if graph]
CHOICES = [[5, 0, 37], [2], [7, 7, 7, 1], list(range(38))]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("take")
    with Server(save(GRAPHS, folder / "train.pt"), save(RINGS, folder / "rings.pt")) as server:
        yield server


def assert_chosen(batches, indices=KEPT):
    assert [batch["sample_index"].tolist() for batch in batches] == [[indices[at] for at in each] for each in CHOICES]
    for batch in batches:
        assert_right(batch, GRAPHS)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_positions_count_through_the_samples_of_each_view(server, transport):
    train = server.dataset("train", 4, shuffle=True, transport=transport)
    for view in (train, train.subset([9, 2, 30, 2]), train.split([0.5, 0.5])[1].weighted(range(19), 7)):
        indices = view.column("sample_index").tolist()
        assert_same(list(view.samples), [GRAPHS[index] for index in indices])
        for positions in ([1, -1, 0], np.array([2, 2], np.uint8), torch.tensor([3]), range(3), (np.int64(1),)):
            batch = view.take(positions)
            assert batch["sample_index"].tolist() == [indices[at] for at in positions]
            assert_right(batch, GRAPHS)
        assert (view.epoch, view.step, view.stats().batches) == (0, 0, 5)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["pos", "sample_index"], "follow_batch": ["pos"]},
        {"batch_size": Budget(nodes=30, edges=50, static=True)},
        {"transform": lambda batch: batch | {"doubled": 2 * batch["pos"]}},
        {"sample_transform": lambda sample: sample | {"doubled": 2 * sample["pos"]}},
        {"sample_transform": dict, "batch_size": Budget(nodes=30, edges=50, static=True)},
    ],
)
def test_it_gives_the_batches_of_a_pass_and_does_not_disturb_one(server, transport, options):
    rings = server.dataset("rings", **{"batch_size": 7} | options, shuffle=True, transport=transport)
    for batch in rings:
        assert_same(rings.take(batch["sample_index"][batch["sample_index"] >= 0]), batch)
    assert rings.epoch == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_two_threads_write_the_bytes_that_one_does(name, tmp_path, monkeypatch):
    monkeypatch.setattr(collator, "PAIR_FROM_BYTES", 0)
    for dataset in load(*CASES[name].write(tmp_path), **CASES[name].options):
        Recipe(dataset, program := Program(dataset, None), [], "auto", [])
        writer, rows = collator.Collator(program), np.array([len(dataset) - 1, 0, 0], np.uint32)
        writer.use(Share(rows, np.array([0, 3]), np.array([3])))
        size = writer.measure(0)
        alone, together = np.full((2, size), 0xAB, np.uint8)
        assert writer.write_at_once([address_of(together)], size) == writer.write(0, [address_of(alone)], size)
        assert alone.tobytes() == together.tobytes() != b"\xab" * size


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_batches_that_are_kept_stay_as_they_were_while_larger_ones_follow(server, transport):
    train = server.dataset("train", transport=transport)
    sizes = [1] * 80 + [300, 2, 20_000, 5]  # more than the ring's slots, and than a small frame holds
    for size, batch in [(size, train.take(np.arange(size) * 7 % 38)) for size in sizes][-6:]:
        assert batch["batch_size"] == size
        assert_right(batch, GRAPHS)


@pytest.mark.parametrize(("start", "transport"), [("fork", "shm"), ("fork", "grpc"), ("spawn", "auto")])
def test_a_loaders_workers_take_batches(server, start, transport):
    address = server.address
    if transport != "shm":  # as in a container that is given only this socket
        os.symlink(server.address, address := new_address())
    train = server.dataset("train", address=address, transport=transport).subset(KEPT[::-1])
    kept = train.take([0, 1])
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start, "persistent_workers": True}
    loader = DataLoader(range(38), batch_sampler=CHOICES, collate_fn=train.take, **workers)
    for _ in range(2):
        assert_chosen(list(loader), KEPT[::-1])
    assert_right(kept, GRAPHS)
    assert train.state_dict()["step"] == 0


def test_it_goes_on_after_a_pickle_a_close_and_a_restart(server):
    train = server.dataset("train")
    assert_chosen(list(map(train.take, CHOICES)))
    copied = pickle.loads(pickle.dumps(train))
    train.close()
    assert_chosen(list(map(copied.take, CHOICES)))
    server.kill()
    server.start(wait=False)
    for each in (copied, train):
        assert_chosen(list(map(each.take, CHOICES)))


def test_bad_positions_are_refused(server):
    train = server.dataset("train")
    refused = {"is empty": [], "no position 38": [0, 38], "no position -39": [-39], "whole numbers": [0.5]}
    for said, positions in (refused | {"nonzero": [True, False], "flat": 3}).items():
        with pytest.raises(GraphFeedError, match=said):
            train.take(positions)
    with pytest.raises(GraphFeedError, match="whole numbers"):
        train.take([0, 1.5])
    assert train.take(np.array([False, True]).nonzero()[0])["sample_index"].tolist() == [1]
    with pytest.raises(GraphFeedError, match=r"dataset\.samples\[i\]"):
        train[0]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_static_batch_refuses_more_than_it_has_room_for(server, transport):
    rings = server.dataset("rings", Budget(nodes=13, edges=30, graphs=5, static=True), transport=transport)
    rings.take([0])
    for said, positions in {"14 nodes": [2, 2], "12 nodes": [0] * 4, "5 graphs": [0] * 5}.items():
        with pytest.raises(GraphFeedError, match=said):
            rings.take(positions)
    assert rings.take([0, 0, 0])["pos"].shape == (13, 3)


@pytest.mark.parametrize("rows", [(38).to_bytes(4, "little"), b"\0\0\0", b"\0" * 5])
def test_the_server_checks_the_rows_itself(server, rows):
    request = pb.StreamRequest(dataset="train", start=pb.Position(rows=rows))
    with pytest.raises(GraphFeedError, match="each below 38"):
        ring_client.begin_call(Address(server.address), "Stream", request, Deadline(30))
