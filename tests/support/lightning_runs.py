"""A Lightning trainer that records which samples it saw."""

import importlib.metadata
import importlib.util
import json
import os
import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from graphfeed import Budget, RemoteGraphDataset
from support.servers import ROOT, run

# The oldest environment has only the second.
PACKAGES = ["lightning.pytorch"] * bool(importlib.util.find_spec("lightning")) + ["pytorch_lightning"]
SAVES_LOADERS = not importlib.metadata.version("pytorch-lightning").startswith(("2.0.", "2.1."))
LOADERS = ["bare", "plain"] + ["stateful"] * bool(importlib.util.find_spec("torchdata"))


def wrap(dataset, kind, workers=0):
    if kind == "stateful":
        stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
        return stateful(dataset, batch_size=None, num_workers=workers)
    return dataset if kind == "bare" else DataLoader(dataset, batch_size=None, num_workers=int(kind == "workers"))


class Recording:
    """A LightningModule of either package, once mixed in. It saves a checkpoint at every chance if told where."""

    def __init__(self, estimate=False, folder=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.estimate, self.folder, self.events = estimate, folder, []

    def note(self, kind, batch):
        self.events.append([kind, self.current_epoch, batch["sample_index"][batch["sample_mask"]].tolist()])

    def save(self, hook):
        if self.folder and not self.trainer.sanity_checking:
            steps = sum(kind == "train" for kind, *_ in self.events)
            self.trainer.save_checkpoint(Path(self.folder, f"{hook}-{steps}.ckpt"))

    def configure_optimizers(self):
        if self.estimate:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch, batch_index):
        batch = batch[0] if isinstance(batch, list) else batch
        self.note("train", batch)
        return self.weight * batch["x"].mean()

    def validation_step(self, batch, batch_index):
        if batch_index == 1:
            self.save("mid_validation")
        if not self.trainer.sanity_checking:
            self.note("val", batch)
        self.log("metric", batch["sample_index"].double().square().mean().float(), sync_dist=True)

    def test_step(self, batch, batch_index):
        self.note("test", batch)
        self.log("metric", batch["sample_index"].double().square().mean().float(), sync_dist=True)

    def predict_step(self, batch, batch_index):
        self.note("predict", batch)

    def on_train_epoch_start(self):
        self.save("epoch_start")

    def on_train_batch_start(self, *_):
        self.save("mid_step")

    def on_train_batch_end(self, *_):
        self.save("batch_end")

    def on_validation_end(self):
        self.save("validation_end")

    def on_train_epoch_end(self):
        self.save("epoch_end")


def make_trainer(package, **options):
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return importlib.import_module(package).Trainer(**dict.fromkeys(quiet, False) | {"accelerator": "cpu"} | options)


def fit(
    package=PACKAGES[0],
    loader="bare",
    estimate=False,
    save=None,
    resume=None,
    validate=True,
    val_tail="exact",
    nodes=None,
    evaluate=False,
    cycle=False,
    changes=None,
    keeps_position=False,
    **options,
):
    """Needs the datasets train and val at the default address."""
    model = type("Model", (Recording, importlib.import_module(package).LightningModule), {})(estimate, save)
    train = wrap(
        RemoteGraphDataset("train", Budget(nodes=nodes) if nodes else 3, shuffle=True, **changes or {}), loader
    )
    if keeps_position:
        model.on_save_checkpoint = lambda checkpoint: checkpoint.update(position=train.state_dict())
        model.on_load_checkpoint = lambda checkpoint: train.load_state_dict(checkpoint["position"])
    val = wrap(RemoteGraphDataset("val", 3, tail=val_tail), loader)
    train = [train, RemoteGraphDataset("val", 2, shuffle=True)] if cycle else train
    trainer = make_trainer(package, **{"max_epochs": 2} | options)
    metrics = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.fit(model, train, val if validate else None, ckpt_path=resume)
    if evaluate:
        metrics = [stage(model, val, verbose=False)[0]["metric"] for stage in (trainer.validate, trainer.test)]
        trainer.predict(model, val)
    ours = [str(each.message) for each in caught if "graphfeed," in str(each.message)]
    return {"events": model.events, "metrics": metrics, "warnings": ours}


def fit_each(runs):
    return [fit(**each, strategy="ddp", devices=int(os.environ["LOCAL_WORLD_SIZE"])) for each in runs]


_SCRIPT = """
from {package} import LightningModule
from support.lightning_runs import *

class Model(Recording, LightningModule):
    def on_fit_end(self):
        Path(str(self.global_rank)).write_text(json.dumps(dict(events=self.events)))

if __name__ == "__main__":
    train, val = RemoteGraphDataset("train", 3, shuffle=True), RemoteGraphDataset("val", 3)
    assert len(train.whole()) == 16
    make_trainer({package!r}, strategy={strategy!r}, devices=2, max_epochs=2).fit(Model(), train, val)
"""


def in_new_processes(package, strategy, folder):
    """A plain `python`, from which Lightning starts the ranks."""
    (folder / "train.py").write_text(_SCRIPT.format(package=package, strategy=strategy))
    run(sys.executable, "train.py", cwd=folder, env={"PYTHONPATH": str(ROOT / "tests")})
    return [json.loads((folder / str(rank)).read_text()) for rank in range(2)]
