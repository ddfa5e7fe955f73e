"""Runs the Python blocks of the guides, with stand-ins for the user's own code."""

import json
import os
import re
from pathlib import Path

import torch.distributed as dist

from support.graphs import indices_of
from support.servers import ROOT

GUIDES = ("trainers", "resume", "evaluate", "batches")
seen = []


def recipes():
    """Each Python block, by its heading."""
    guides = "".join((ROOT / f"docs/guides/{name}.md").read_text() for name in GUIDES)
    sections = re.split(r"^#+ (.*)\n", guides, flags=re.M)
    return {
        heading: code
        for heading, text in zip(sections[1::2], sections[2::2])
        for code in re.findall(r"```python\n(.*?)```", text, re.S)
    }


def train_step(batch):
    seen.append(indices_of([batch]))


def record_step(batch):
    """For a recipe that runs as a script."""
    with Path(f"steps-{os.getpid()}").open("a") as file:
        print(json.dumps(indices_of([batch])), file=file)


def predict(batch):
    train_step(batch)
    return batch["sample_index"].square()


def make_model():
    from lightning import LightningModule

    from support.lightning_runs import Recording

    class Model(Recording, LightningModule):
        def on_train_batch_start(self, batch, _):
            train_step(batch)

    return Model()


def run_recipes(headings):
    """For each: the samples of each step, and its `result`."""
    os.environ.update(ACCELERATE_USE_CPU="true", CUDA_VISIBLE_DEVICES="")
    outcomes = []
    for heading in headings:
        names = {"train_step": train_step, "predict": predict, "Model": make_model}
        os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"]  # which Lightning deletes as it ends
        exec(recipes()[heading], names)
        outcomes.append([list(seen), names.get("result")])
        seen.clear()
        dist.barrier()
    return outcomes
