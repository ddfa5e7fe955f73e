"""Hugging Face's Trainer: the guide's recipe resumes exactly, and direct use is right or points to it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from graphfeed import GraphFeedError, RemoteGraphDataset
from support.forked import free_port
from support.graphs import save
from support.hugging_face import Model, collate
from support.recipes import recipes
from support.servers import ROOT, run, serve_here

transformers = pytest.importorskip("transformers")
SAMPLES = 32
RECIPE = recipes()["Hugging Face Trainer"]
WAYS = {
    "samples": RECIPE,
    "load": "import graphfeed\n" + RECIPE.replace("train.samples", "graphfeed.load(os.environ['SOURCE'])"),
    "take": RECIPE.replace("train.samples", "range(train.info.num_samples)").replace("=collate", "=train.take"),
}
POINTER = r'train_dataset=dataset\.samples.*"Hugging Face Trainer"'


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    samples = [{"x": torch.tensor([[float(number)]])} for number in range(SAMPLES)]
    source = save(samples, tmp_path_factory.mktemp("numbers") / "train.pt")
    with serve_here(source, rule="x=concat") as served:
        yield served.env | {"SOURCE": str(source), "ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(autouse=True)
def in_a_folder(numbers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in numbers.items():
        monkeypatch.setenv(name, value)


def collect_steps():
    files = sorted(Path().glob("steps-*"))
    steps = [list(map(json.loads, file.read_text().splitlines())) for file in files]
    for file in files:
        file.unlink()
    return steps


def assert_resumes(train, stops, ranks):
    """After a whole run, from the checkpoint of each of these steps."""
    train()
    whole, per_epoch = collect_steps(), SAMPLES // 4 // ranks
    epochs = [[x for steps in whole for step in steps[at : at + per_epoch] for x in step] for at in (0, per_epoch)]
    assert len(whole) == ranks and epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(SAMPLES))
    for stop in stops:
        for folder in Path("out").glob("checkpoint-*"):
            if int(folder.name.partition("-")[2]) > stop:
                shutil.rmtree(folder)
        train()
        assert collect_steps() == [steps[stop:] for steps in whole]


@pytest.mark.parametrize("way", WAYS)
def test_the_recipe_resumes_with_the_very_next_batch(way):
    assert_resumes(lambda: exec(WAYS[way], {"Model": Model, "collate": collate}), [12, 3], ranks=1)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_recipe_resumes_under_accelerate_launch(way):
    script = WAYS[way].replace("report_to=[]", "report_to=[], use_cpu=True")
    Path("train.py").write_text(f"from support.hugging_face import Model, collate\n{script}")
    # Its own way to several processes on a CPU needs MPI. This is torchrun's, and the Trainer then chooses gloo.
    launch = ["--multi_gpu", "--num_processes", 2, "--main_process_port", free_port(), "train.py"]
    command = [sys.executable, "-m", "accelerate.commands.launch", *launch]
    # Without the second, transformers 4.46 cannot load its own optimizer's state on several CPU ranks.
    env = {"PYTHONPATH": str(ROOT / "tests"), "ACCELERATE_TORCH_DEVICE": "cpu"}
    assert_resumes(lambda: run(*command, env=env), [6], ranks=2)


def train_directly(wrap, stop, resume=False, **options):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return wrap(RemoteGraphDataset("train", 4, shuffle=True, device="cpu"))

    model = Model()
    arguments = transformers.TrainingArguments("out", num_train_epochs=3, save_steps=stop, report_to=[], **options)
    Trainer(model, arguments).train(f"out/checkpoint-{stop}" if resume else None)
    return model.steps


WRAPS = pytest.mark.parametrize("wrap", [lambda train: train, lambda train: DataLoader(train, batch_size=None)])


@WRAPS
def test_direct_use_resumes_from_the_end_of_an_epoch(wrap):
    whole = train_directly(wrap, 8)
    assert len({str(whole[at : at + 8]) for at in (0, 8, 16)}) == 3
    assert train_directly(wrap, 8, resume=True) == whole[8:]


@WRAPS
def test_direct_use_refuses_the_middle_of_an_epoch_unless_asked_to_begin_it_again(wrap):
    whole = train_directly(wrap, 11)
    with pytest.raises(GraphFeedError, match=POINTER):
        train_directly(wrap, 11, resume=True)
    assert train_directly(wrap, 11, resume=True, ignore_data_skip=True)[:13] == whole[8:21]


def test_batches_as_the_train_dataset_are_refused():
    arguments = transformers.TrainingArguments("out", report_to=[])
    with pytest.raises(GraphFeedError, match=POINTER):
        transformers.Trainer(Model(), arguments, train_dataset=RemoteGraphDataset("train", 4)).train()


def test_accelerates_own_skipping_is_refused():
    from accelerate import skip_first_batches

    with pytest.raises(GraphFeedError, match="register_for_checkpointing"):
        skip_first_batches(RemoteGraphDataset("train", 4), 2)
