"""Which device a rank's batches go to, and what it is told, against the stand-in for `torch.cuda`."""

import multiprocessing
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader

from graphfeed import GraphFeedError
from graphfeed._batch import shared_gpu
from graphfeed._distributed import board
from support.fake_cuda import FakeCuda
from support.graphs import random_graphs, save
from support.servers import serve_here

FORK = multiprocessing.get_context("fork")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_here(save(random_graphs(8), tmp_path_factory.mktemp("devices") / "graphs.pt")) as served:
        yield served


@pytest.fixture
def machine(monkeypatch):
    fakes = []
    yield lambda gpus: fakes.append(FakeCuda(monkeypatch, gpus)) or fakes[-1]
    for fake in fakes[-1:]:
        fake.end()


def look(server, device="auto"):
    return next(iter(server.dataset(batch_size=2, device=device, rank=0, world_size=1)))


def warnings_of_looks(server, device="auto"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        look(server, device), look(server, device)
    return [str(each.message) for each in caught]


class Devices(LightningModule):
    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.seen = gpu, set()

    def transfer_batch_to_device(self, batch, *_):
        return batch

    def test_step(self, batch, _):
        self.seen.add(place.stream.index if (place := self.gpu.of(batch["x"])) else "cpu")


def test_auto_is_the_current_gpu_at_each_pass(server, machine):
    gpu = machine(2)
    dataset = server.dataset(batch_size=8, device="auto")
    for index in (0, 1):
        torch.cuda.set_device(index)
        assert [gpu.of(batch["x"]).stream.index for batch in [*dataset, dataset.take([0])]] == [index] * 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("by_take", [False, True])
@pytest.mark.parametrize(("device", "expected"), [("cpu", "cpu"), ("cuda:1", 1)])
def test_auto_is_lightnings_device(server, machine, monkeypatch, device, expected, by_take):
    """The trainer names a GPU only while it fetches, and never makes that the current one."""
    trainer = Trainer(accelerator="cpu", devices=1, **QUIET)
    model, dataset = Devices(gpu := machine(2)), server.dataset(batch_size=4, device="auto")
    model.on_test_start = lambda: monkeypatch.setattr(type(trainer.strategy), "root_device", torch.device(device))
    model.on_test_end = lambda: monkeypatch.setattr(type(trainer.strategy), "root_device", torch.device("cpu"))
    trainer.test(model, DataLoader(range(8), 4, collate_fn=dataset.take) if by_take else dataset, verbose=False)
    assert model.seen == {expected}
    assert gpu.touched == {expected} - {"cpu"}


def torchrun_variables(rank, ranks):
    return {"LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": ranks}


@pytest.mark.parametrize(
    ("variables", "gpus", "current", "warns"),
    [
        (torchrun_variables(1, 2), 2, 0, True),
        (torchrun_variables(3, 4), 2, 0, True),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": 5, "OMPI_COMM_WORLD_LOCAL_SIZE": 8}, 8, 0, True),
        ({"SLURM_LOCALID": 1, "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, 4, 0, True),
        (torchrun_variables(1, 2), 1, 0, False),
        (torchrun_variables(1, 2), 2, 1, False),
        (torchrun_variables(2, 4), 2, 0, False),  # dealt in turn
        (torchrun_variables(1, 4), 2, 0, False),  # dealt in blocks
        (torchrun_variables(0, 1) | {"SLURM_LOCALID": 1}, 2, 0, False),
        ({}, 8, 0, False),
    ],
)
def test_without_a_group_a_rank_left_on_the_first_gpu_is_told_once(
    server, machine, monkeypatch, variables, gpus, current, warns
):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    gpu = machine(gpus)
    torch.cuda.set_device(current)
    assert ["torch.cuda.set_device" in message for message in warnings_of_looks(server)] == [True] * warns
    assert gpu.touched == {current}


@pytest.mark.parametrize(
    ("gpus", "nodes", "told"),
    [
        (2, [[0, 0]], [1]),
        (4, [[3, 1, 2, 1]], [3]),
        (2, [[1, 1, 1, 1]], [3]),
        (2, [[0, 0], [0, 1]], [1]),
        (1, [[0, 0]], []),
        (2, [[1, 0]], []),
        (8, [[0, 4]], []),
        (2, [[0, 0, 1, 1]], []),
        (2, [[0, 0, 0, 1]], []),
        (2, [[0, 1], [0, 1]], []),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_in_a_group_ranks_are_told_exactly_where_a_gpu_idles(server, machine, monkeypatch, gpus, nodes, told, is_named):
    """One rank after another, so none of them can be waiting in a collective."""
    store, warned = dist.HashStore(), []
    ranks = [(node, local, index) for node, each in enumerate(nodes) for local, index in enumerate(each)]
    monkeypatch.setattr(shared_gpu, "have_store", lambda: True)
    monkeypatch.setattr(board.dist.distributed_c10d, "_get_default_store", lambda: store)
    monkeypatch.setattr(dist, "get_world_size", lambda: len(ranks))
    for rank, (node, local, index) in enumerate(ranks):
        monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
        monkeypatch.setattr("socket.gethostname", lambda node=node: f"node{node}")
        for name, value in torchrun_variables(local, len(nodes[node])).items():
            monkeypatch.setenv(name, str(value))
        gpu = machine(gpus)
        torch.cuda.set_device(0 if is_named else index)
        warned += [rank] * len(warnings_of_looks(server, index if is_named else "auto"))
        gpu.end()
    assert warned == told


def error_in_child(action):
    ours, theirs = FORK.Pipe()

    def child():
        try:
            action()
            theirs.send("")
        except (RuntimeError, GraphFeedError) as error:
            theirs.send(str(error))

    (process := FORK.Process(target=child)).start()
    theirs.close()
    process.join()
    return ours.recv()


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_that_fails_on_cuda_hears_which_look_started_it(server, machine, capfd):
    machine(1)
    look(server)
    for action in (lambda: torch.cuda.set_device(0), lambda: look(server)):
        message = error_in_child(action)
        assert f"{__file__}, line {look.__code__.co_firstlineno + 1}" in message and 'device="cpu"' in message
    assert error_in_child(lambda: look(server, "cpu")) == ""
    assert "CUDA" not in capfd.readouterr().err, "a fork that does not fail should draw no word"


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_look_on_the_cpu_leaves_cuda_to_the_child(server, machine, monkeypatch):
    machine(1)
    with monkeypatch.context() as patch:
        patch.delattr(torch.cuda, "is_available")  # even that spoils a fork
        next(iter(server.dataset(device="auto").options(device="cpu")))
    assert error_in_child(lambda: look(server)) == ""


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_graphfeed_takes_no_blame_for_cuda_that_the_user_started(server, machine):
    machine(1)
    torch.cuda.set_device(0)
    look(server)
    assert error_in_child(lambda: torch.cuda.set_device(0)) == "Cannot re-initialize CUDA in forked subprocess."


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_notebook", [False, True])
def test_lightnings_refusal_to_fork_is_explained(server, machine, monkeypatch, capsys, in_notebook):
    trainer, after_cell = Trainer(accelerator="cpu", strategy="ddp_notebook", devices=2, **QUIET), {}
    shell = SimpleNamespace(events=SimpleNamespace(register=after_cell.__setitem__))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell if in_notebook else None))
    monkeypatch.delattr(torch.cuda, "_is_in_bad_fork")  # with it, a new Lightning forks, and the children fail
    model = Devices(machine(2))
    look(server)
    with pytest.raises(RuntimeError) as refusal:
        trainer.test(model, server.dataset())
    for error, is_explained in ((RuntimeError("another matter"), False), (refusal.value, True)):
        if in_notebook:
            after_cell["post_run_cell"](SimpleNamespace(error_in_exec=error))
        else:
            sys.excepthook(type(error), error, None)
        assert ("graphfeed started CUDA" in capsys.readouterr().err) == is_explained
