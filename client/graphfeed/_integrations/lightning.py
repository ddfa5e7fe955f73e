"""Finds the Lightning trainer that is calling, and asks it what a dataset needs to know.

Lightning's only hook for a dataset is `sampler.set_epoch`, which names no trainer and never comes through a
DataLoader. A callback would have to be added to every trainer in the environment, and still could not tell which
loop is fetching. So we find the loops on the stack, and import nothing of Lightning ourselves.
"""

from typing import Any

import torch

from graphfeed_common.assumptions import LIGHTNING_LOOPS

from .callers import callers

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")


class Loops(dict[str, Any]):
    """The objects at work in Lightning's package of loops, by module, the innermost first."""

    package = ""
    is_in_hook = False  # the innermost loop has called a hook of the user's


def running_loops() -> Loops:
    found = Loops()
    for module, frame in callers():
        if module.startswith(_PACKAGES):
            found.package = next(filter(module.startswith, _PACKAGES)).rstrip(".")
            found.is_in_hook |= not found and module.endswith(".trainer.call")
            if (name := module.partition(".loops.")[2]) and name not in found and "self" in frame.f_code.co_varnames:
                found[name] = frame.f_locals["self"]
    if found.package:
        LIGHTNING_LOOPS._replace(package=found.package).require_names()
    return found


def trainer_place() -> tuple[int, int] | None:
    """The rank and world size by which the trainer that calls us would shard a loader.

    They need not be the launcher's: a trainer on one device may test after a distributed fit.
    """
    if not (trainer := _trainer()):
        return None
    sharding = trainer.distributed_sampler_kwargs
    return (sharding["rank"], sharding["num_replicas"]) if sharding else (0, 1)


def trainer_device() -> torch.device | None:
    trainer = _trainer()
    return trainer.strategy.root_device if trainer else None


def is_overfitting() -> bool:
    """With overfit_batches, Lightning turns off the shuffling of the loaders that it knows."""
    trainer = _trainer()
    return bool(trainer and trainer.overfit_batches)


def is_opening_training_loader() -> bool:
    loops = running_loops()
    return "fetchers" in loops and "fit_loop" in loops and "evaluation_loop" not in loops


def hidden_dataset_warnings() -> list[str]:
    """For a dataset that begins epoch 0 by itself, and is none of the fit's loaders."""
    if not is_opening_training_loader() or not ((trainer := _trainer()).current_epoch or trainer.ckpt_path):
        return []
    return [
        "this fit has resumed or is past its first epoch, but this dataset begins at epoch 0, so earlier orders come "
        "again. Lightning cannot see it inside a dataset of yours. Give it to the trainer itself, with transform= for "
        "your changes, or call set_epoch(trainer.current_epoch) on it before each pass."
    ]


def _trainer() -> Any:
    loops = running_loops()
    for name, loop in loops.items():
        if name.endswith("_loop"):
            with LIGHTNING_LOOPS._replace(package=loops.package).relied_on():
                return loop.trainer
    return None
