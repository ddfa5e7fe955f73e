"""A batch is the user's: to keep, to change, and to use after the server has gone."""

import gc
import io
import pickle

import pytest
import torch

from support.graphs import assert_right, indices_of, random_graphs, save
from support.servers import TRANSPORTS, Server

GRAPHS = random_graphs(600)  # at batch 2, several times as many batches as the ring has slots


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save(GRAPHS, tmp_path_factory.mktemp("ownership") / "graphs.pt")


@pytest.fixture(scope="module")
def server(path):
    with Server(path) as running:
        yield running


@pytest.fixture(params=TRANSPORTS)
def dataset(server, request):
    with server.dataset(batch_size=2, shuffle=True, transport=request.param) as opened:
        yield opened


def assert_whole_epoch(batches):
    for batch in batches:
        assert_right(batch, GRAPHS)
    assert sorted(indices_of(batches)) == list(range(len(GRAPHS)))


def test_kept_batches_are_never_overwritten(dataset):
    epochs = [list(dataset) for _ in range(3)]
    for batches in epochs:
        assert_whole_epoch(batches)


@pytest.mark.parametrize(
    "keep", [lambda x: x, lambda x: x[1:, 0], torch.Tensor.numpy, torch.Tensor.detach, torch.Tensor.untyped_storage]
)
def test_any_view_keeps_its_batch(dataset, keep):
    kept = [(keep(batch["x"]), keep(batch["x"].clone())) for step, batch in enumerate(dataset) if step % 7 == 0]
    gc.collect()
    assert sum(1 for _ in dataset) == len(dataset)
    for view, copy in kept:
        assert view.tolist() == copy.tolist()


def test_changing_a_batch_reaches_no_other_batch_or_rank(server, dataset):
    other = server.dataset(batch_size=2, shuffle=True)
    for _ in range(2):
        for batch, twin in zip(dataset, other, strict=True):
            assert_right(batch, GRAPHS)
            for value in batch.values():
                if isinstance(value, torch.Tensor):
                    value.zero_()
            assert_right(twin, GRAPHS)


def test_changing_one_tensor_leaves_the_others_and_their_gradients(dataset):
    batch = next(iter(dataset))
    weight = torch.ones(3, requires_grad=True)
    loss = (batch["x"] * weight).sum()
    batch["y"] -= 1
    loss.backward()
    assert torch.allclose(weight.grad, batch["x"].sum(0))
    batch["y"] += 1
    assert_right(batch, GRAPHS)


def test_a_break_leaves_the_held_batch_and_the_next_pass_right(server):
    for transport in TRANSPORTS:
        dataset, held = server.dataset(batch_size=2, transport=transport), []
        for stop in (0, 1, 5, 70, 298):
            for step, batch in enumerate(dataset):
                if step == stop:
                    held.append(batch)
                    break
        assert_whole_epoch(list(dataset))
        assert [batch["sample_index"][0].item() for batch in held] == [0, 2, 10, 140, 596]
        for batch in held:
            assert_right(batch, GRAPHS)


@pytest.mark.slow
def test_two_passes_at_once_each_get_a_whole_epoch(dataset):
    for batches in zip(*zip(dataset, dataset, strict=True)):
        assert_whole_epoch(batches)


def test_a_saved_tensor_takes_only_its_own_bytes(dataset):
    batch = next(iter(dataset))
    for value in batch.values():
        if isinstance(value, torch.Tensor):
            assert value.untyped_storage().nbytes() == value.numel() * value.element_size()
    torch.save(batch, file := io.BytesIO())
    assert_right(torch.load(io.BytesIO(file.getvalue())), GRAPHS)
    assert_right(pickle.loads(pickle.dumps(batch)), GRAPHS)


def test_batches_outlive_close_and_the_server(path):
    with Server(path) as server:
        datasets = [server.dataset(batch_size=2, transport=transport) for transport in TRANSPORTS]
        epochs = [list(each) for each in datasets]
        datasets.pop().close()
        server.kill()
    del datasets
    gc.collect()
    for batches in epochs:
        assert_whole_epoch(batches)
