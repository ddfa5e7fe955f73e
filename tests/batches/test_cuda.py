"""The GPU path, on a real device."""

import gc

import pytest
import torch

from support.graphs import assert_right, graph, indices_of, random_graphs, save
from support.servers import ROOT, TRANSPORTS, Server, run, torchrun

pytestmark = pytest.mark.cuda

# The large graph comes late, so the ring is replaced, and the new one pinned, in mid-epoch.
GRAPHS = [*random_graphs(500), graph(200_000, 50, torch.Generator().manual_seed(0)), *random_graphs(20, seed=1)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(save(GRAPHS, tmp_path_factory.mktemp("cuda") / "graphs.pt")) as running:
        yield running


def assert_epoch_on_device(batches):
    for batch in batches:
        assert all(value.is_cuda for value in batch.values() if isinstance(value, torch.Tensor))
        assert_right(batch, GRAPHS)
    assert sorted(indices_of(batches)) == list(range(len(GRAPHS)))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_batches_arrive_on_the_current_device(server, transport):
    dataset = server.dataset(batch_size=4, device="auto", transport=transport)
    for _ in range(2):
        assert_epoch_on_device(list(dataset))


@pytest.mark.parametrize("stream", [torch.cuda.current_stream, torch.cuda.Stream])
def test_a_busy_gpu_still_reads_each_batch_before_it_is_reused(server, stream):
    copies = []
    with torch.cuda.stream(stream()):
        for batch in server.dataset(batch_size=4, shuffle=True, device="cuda"):
            torch.cuda._sleep(2_000_000)
            copies.append({key: value.clone() for key, value in batch.items() if key != "batch_size"})
    torch.cuda.synchronize()
    assert_epoch_on_device(copies)


def test_rings_can_be_pinned_again_and_again(server):
    for _ in range(20):
        with server.dataset(batch_size=4, device="cuda") as dataset:
            assert_right(next(iter(dataset)), GRAPHS)
        gc.collect()


def test_a_ring_that_cannot_be_pinned_is_staged(server, monkeypatch):
    runtime = torch.cuda.cudart()
    register = runtime.cudaHostRegister
    monkeypatch.setattr(runtime, "cudaHostRegister", lambda _address, size, flags: register(0, size, flags))
    assert_epoch_on_device(list(server.dataset(batch_size=4, device="cuda")))


def test_a_pyg_batch_on_the_device_can_be_taken_apart(server):
    batch = next(iter(server.dataset(batch_size=4, device="cuda", format="pyg")))
    for data, expected in zip(batch.to_data_list(), GRAPHS[:4], strict=True):
        assert data.x.is_cuda
        assert torch.equal(data.edge_index.cpu(), expected["edge_index"])


def test_two_ranks_share_one_gpu(tmp_path):
    examples = ROOT / "examples"
    run("python", examples / "demo_graphs.py", tmp_path / "graphs.pt")
    trainer = torchrun(examples / "demo_train.py")
    done = run("data-server", "run", tmp_path / "graphs.pt", "--", *trainer, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert float(done.stdout.partition("held-out accuracy ")[2].partition("%")[0]) > 90
