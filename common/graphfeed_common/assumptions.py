"""Everything that graphfeed takes for granted about another package's private state, and where that is tested.

Code that relies on one of these names it. Where it no longer holds, that code raises or warns.
"""

import contextlib
import functools
import importlib
import re
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from graphfeed_protos.errors import GraphFeedError


class AssumptionError(GraphFeedError):
    """Another package works otherwise than graphfeed expects."""


class Assumption(NamedTuple):
    package: str  # as it is imported
    tested: tuple[str, str]  # the oldest and the newest version
    that: str
    names: tuple[str, ...] = ()  # "module:attribute" within the package, for what we only ever look for

    def broken(self, detail: str) -> AssumptionError:
        return AssumptionError(f"{self._context()} That does not hold ({detail}). {self._remedy()}")

    @contextlib.contextmanager
    def relied_on(self) -> Iterator[None]:
        """Around code that reaches for the private state, and runs none of the user's."""
        try:
            yield
        except (AttributeError, KeyError, TypeError) as error:
            raise self.broken(f"{type(error).__name__}: {error}") from error

    def require_names(self) -> None:
        if missing := _missing_name(self):
            raise self.broken(f"there is no {missing}")

    def warn_without_names(self) -> None:
        """For a guard: without it, right code still gets right batches."""
        if missing := _missing_name(self):
            warnings.warn(f"graphfeed: {self.broken(f'there is no {missing}')}", stacklevel=2)

    def doubts(self) -> list[str]:
        """Warnings, for behaviour that no look at the package can confirm."""
        oldest, newest = map(_major_and_minor, self.tested)
        if oldest <= self.version <= newest:
            return []
        return [f"{self._context()} That is untested, and samples may be lost or repeated. {self._remedy()}"]

    @property
    def version(self) -> tuple[int, ...]:
        return _major_and_minor(sys.modules[self.package].__version__)

    def _context(self) -> str:
        return f"In {self.package} {sys.modules[self.package].__version__}, graphfeed assumes that {self.that}."

    def _remedy(self) -> str:
        return f"Upgrade graphfeed, or use {self.package} {' to '.join(self.tested)}."


_TORCH, _LIGHTNING, _PYG = ("2.0", "2.13"), ("2.0", "2.6"), ("2.3", "2.8")

GROUP_STORE = Assumption(
    "torch", _TORCH, "the default process group has a store", ("distributed.distributed_c10d:_get_default_store",)
)
LOADER_FRAMES = Assumption(
    "torch",
    _TORCH,
    "a DataLoader's iterator and fetcher are on the call stack, and show its dataset, batching and workers",
    ("utils.data._utils.fetch:_IterableDatasetFetcher", "utils.data.dataloader:_BaseDataLoaderIter"),
)
WORKER_SHUTDOWN = Assumption("torch", _TORCH, "a DataLoader's iterator can be told to end its workers")
SAVE_FRAMES = Assumption(
    "torch", _TORCH, "torch.save pickles from within torch.serialization", ("serialization:_save",)
)

# For pytorch_lightning too, which is the same code under another name.
LIGHTNING_LOOPS = Assumption(
    "lightning.pytorch",
    _LIGHTNING,
    "the loops that fetch batches are on the call stack, and each knows its trainer",
    (
        "loops.fit_loop:_FitLoop.advance",
        "loops.training_epoch_loop:_TrainingEpochLoop.advance",
        "loops.evaluation_loop:_EvaluationLoop.run",
        "loops.prediction_loop:_PredictionLoop.run",
        "loops.fetchers:_DataFetcher.__next__",
        "trainer.call:_call_lightning_module_hook",
    ),
)
LIGHTNING_COUNTS = Assumption(
    "lightning.pytorch",
    _LIGHTNING,
    "a fit ends and resumes its epochs by counts of batches that a dataset can read and correct",
)

ACCELERATE_LOADERS = Assumption(
    "accelerate",
    ("1.0", "1.16"),
    "a loader that it shards or skips is on the call stack, from accelerate.data_loader",
    ("data_loader:DataLoaderShard", "data_loader:DataLoaderDispatcher", "data_loader:skip_first_batches"),
)
TRANSFORMERS_FRAMES = Assumption(
    "transformers",
    ("4.46", "5.27"),
    "Trainer.train and its arguments are on the call stack, below evaluation_loop if it is evaluating",
    ("trainer:Trainer.train", "trainer:Trainer.evaluation_loop"),
)

PYG_GRAPHS = Assumption(
    "torch_geometric", _PYG, "a graph is the stores in its __dict__, and a store keeps its attributes in _mapping"
)
PYG_BATCHES = Assumption("torch_geometric", _PYG, "a Batch is split by its _num_graphs, _slice_dict and _inc_dict")


@functools.cache
def _missing_name(assumption: Assumption) -> str:
    for name in assumption.names:
        module, _, path = f"{assumption.package}.{name}".partition(":")
        try:
            functools.reduce(getattr, path.split("."), importlib.import_module(module))
        except (ImportError, AttributeError):
            return f"{module}.{path}"
    return ""


def _major_and_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
