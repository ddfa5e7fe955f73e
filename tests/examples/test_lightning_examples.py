"""The detector and language examples, run as their docstrings say. Each must learn its task."""

import re
import sys

import pytest
import torch

from support.forked import free_port, mpirun
from support.graphs import assert_same
from support.servers import ROOT, data_server, run, torchrun

DETECTOR, LANGUAGE = ROOT / "examples/detector", ROOT / "examples/language"


def ddp_spawn(script, *arguments):
    return [sys.executable, script, "--strategy", "ddp_spawn", "--devices", 2, *arguments]


def ddp(script, *arguments):
    return [sys.executable, script, "--devices", 2, *arguments]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    run(sys.executable, DETECTOR / "make_data.py", folder, "--events", 400)
    (folder / "torch_geometric.py").write_text("raise ImportError('PyG is not allowed here')\n")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [torchrun, ddp_spawn])
def test_the_detector_example_learns_with_no_flags_and_no_pyg(launcher, events, tmp_path):
    files = [events / f"{name}.pt" for name in ("train", "val", "test")]
    command = launcher(DETECTOR / "train.py", "--batch-size", 16, "--epochs", 3)
    output = data_server("run", *files, "--", *command, cwd=tmp_path, env={"PYTHONPATH": str(events)}).stdout
    assert float(re.search(r"test accuracy (\S+) after 400 events", output)[1]) > 0.8
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["epoch=2-step=39.ckpt"]  # 13 steps on 2 ranks


@pytest.mark.slow
def test_the_detector_example_ends_the_threads_that_could_abort_its_exit(events, tmp_path):
    files = [events / f"{name}.pt" for name in ("train", "val", "test")]
    command = torchrun("-m", "support.threads_at_exit", DETECTOR / "train.py", "--epochs", 1)
    output = data_server("run", *files, "--", *command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "tests")}).stdout
    assert re.findall(r"gloo threads at exit: (\d+)", output) == ["0", "0"]


def weights_of_own_dataset(launcher, load, events, folder):
    command = launcher(DETECTOR / "train_own_dataset.py", events, "--load", load, "--batch-size", 16, "--epochs", 2)
    folder.mkdir()
    said = run(*command, cwd=folder, env={"PYTHONPATH": str(events), "MASTER_PORT": str(free_port())}).stderr
    assert "Warning: graphfeed" not in said
    return torch.load(folder / "checkpoints/epoch=1-step=26.ckpt", weights_only=False)["state_dict"]


@pytest.fixture(scope="module")
def weights_with_torch_load(events):
    return weights_of_own_dataset(torchrun, "torch", events, events / "reference")


@pytest.mark.parametrize(
    "launcher", [torchrun, *(pytest.param(each, marks=pytest.mark.slow) for each in (ddp, ddp_spawn))]
)
def test_their_own_dataset_gives_the_weights_that_torch_load_gives(launcher, events, weights_with_torch_load, tmp_path):
    assert_same(weights_of_own_dataset(launcher, "graphfeed", events, tmp_path / "run"), weights_with_torch_load)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "size", "steps"), [(torchrun, ("--tokens", 256), r"\d+"), (mpirun, ("--batch-size", 16), 50)]
)
def test_the_language_example_learns_from_chunks_and_json_lines(launcher, size, steps, tmp_path):
    command = launcher("-m", "support.threads_at_exit", LANGUAGE / "train.py")
    run(sys.executable, LANGUAGE / "make_data.py", "data", "--sentences", 800, cwd=tmp_path)
    sources = ["train=data/train-*.pkl", "val=data/val.jsonl", "--rule", "labels=pad:-100,language=category"]
    env = {"MASTER_PORT": str(free_port()), "PYTHONPATH": str(ROOT / "tests")}
    output = data_server("run", *sources, "--", *command, *size, cwd=tmp_path, env=env).stdout
    assert float(re.search(rf"validation loss (\S+) after {steps} steps on 2 ranks", output)[1]) < 1  # chance is 3.47
    assert re.findall(r"gloo threads at exit: (\d+)", output) == ["0", "0"]
