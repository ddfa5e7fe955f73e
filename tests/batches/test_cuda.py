"""The GPU path, on a real device."""

import gc
import io

import pytest
import torch

from graphfeed._batch import pinning
from support import kinds
from support.graphs import assert_right, graph, indices_of, random_graphs, save
from support.loads import saved
from support.servers import ROOT, TRANSPORTS, Server, run, serve_here, torchrun

pytestmark = pytest.mark.cuda

# The large graph comes late, so the ring is replaced, and the new one pinned, in mid-epoch.
GRAPHS = [*random_graphs(500), graph(200_000, 50, torch.Generator().manual_seed(0)), *random_graphs(20, seed=1)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(save(GRAPHS, tmp_path_factory.mktemp("cuda") / "graphs.pt")) as running:
        yield running


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    with Server(*kinds.sources(tmp_path_factory.mktemp("kinds")), f"--rule={kinds.RULES}") as running:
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
    monkeypatch.setattr(pinning, "_has_warned", False)
    dataset = server.dataset(batch_size=4, device="cuda")
    with pytest.warns(match="could not pin"):
        assert_epoch_on_device(list(dataset))
    assert dataset.stats().unpinned_batches == len(dataset)


@pytest.mark.parametrize("way", kinds.WAYS)
def test_a_batch_takes_one_copy_from_pinned_memory(varied, way):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        batches = list(kinds.batches_by(way, varied, "cuda"))
        torch.cuda.synchronize()
    copies = [event.name for event in profile.events() if "HtoD" in event.name]
    assert len(copies) == len(batches) and all("Pinned" in name for name in copies)
    for batch, expected in zip(batches, kinds.batches_by(way, varied, "cpu"), strict=True):
        assert all(tensor.is_cuda for tensor in kinds.tensors_of(batch))
        kinds.assert_same_batch(batch, expected)


@pytest.mark.parametrize("way", kinds.WAYS)
def test_no_batch_waits_for_the_trainers_stream(varied, way):
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert list(kinds.batches_by(way, varied, "cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_label_is_changed_saved_and_kept_apart_from_its_batch(server):
    gc.collect()
    before = torch.cuda.memory_allocated()
    batch = next(iter(server.dataset(batch_size=len(GRAPHS), device="cuda")))
    weight = torch.ones(3, device="cuda", requires_grad=True)
    loss = (batch["x"] * weight).sum()
    batch["ptr"] -= 1
    loss.backward()
    kept = batch["sample_index"]
    del batch, loss, weight
    torch.save(kept, file := io.BytesIO())
    assert max(file.tell(), torch.cuda.memory_allocated() - before) < 1 << 16


def test_a_fork_after_a_look_at_a_batch_is_explained(server):
    code = """
import multiprocessing, torch, graphfeed
next(iter(graphfeed.RemoteGraphDataset()))
multiprocessing.get_context("fork").Process(target=torch.cuda.set_device, args=(0,)).start()
"""
    assert "graphfeed started CUDA before the fork" in run("python", "-c", code, env=server.env).stderr


def test_a_pyg_batch_on_the_device_can_be_taken_apart(server):
    batch = next(iter(server.dataset(batch_size=4, device="cuda", format="pyg")))
    for data, expected in zip(batch.to_data_list(), GRAPHS[:4], strict=True):
        assert data.x.is_cuda
        assert torch.equal(data.edge_index.cpu(), expected["edge_index"])


def test_ranks_that_never_choose_a_gpu_are_told(server, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    (script := tmp_path / "train.py").write_text("""
import torch.distributed, graphfeed
torch.distributed.init_process_group("gloo")
next(iter(graphfeed.RemoteGraphDataset()))
torch.distributed.barrier()
""")
    assert run(*torchrun(script), env=server.env).stderr.count("put their batches on cuda:0") == 1


def test_two_ranks_share_one_gpu(tmp_path):
    examples = ROOT / "examples"
    run("python", examples / "demo_graphs.py", tmp_path / "graphs.pt")
    trainer = torchrun(examples / "demo_train.py")
    done = run("data-server", "run", tmp_path / "graphs.pt", "--", *trainer, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert "put their batches on" not in done.stderr
    assert float(done.stdout.partition("held-out accuracy ")[2].partition("%")[0]) > 90


def test_sampled_batches_arrive_on_the_device():
    graph = {"x": torch.randn(3000, 700), "edge_index": torch.randint(3000, (2, 30_000))}
    with serve_here(saved(graph), single=True) as served:
        for batch in list(served.dataset(None, 300, device="cuda").neighbors([9, 9])):
            assert batch["x"].is_cuda and torch.equal(batch["x"].cpu(), graph["x"][batch["n_id"].cpu()])
