"""Makes one batch with the user's functions. A loader's worker gets a copy of this."""

import contextlib
import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from graphfeed_protos.errors import GraphFeedError, UsageError

from .._collate import Collator, StoredRules
from .._options import Settings
from .._samples import Samples
from .seeds import FOR_BATCHES, FOR_EXAMPLES, FOR_SAMPLES, Seeds, generators_kept, seed_all, seeds_for

_EXAMPLES = 32
_MOST_NAMED = 32


class Step(NamedTuple):
    indices: np.ndarray  # sample_index values
    real: int  # those that are not repeats
    epoch: int = 0
    places: np.ndarray | None = None  # in the epoch's order; without them, the generators are left to run


class BatchMaker(Dataset[Any]):
    """`source` has a sample at each sample_index, and `own` are those of this dataset."""

    def __init__(
        self, name: str, rules: str, settings: Settings, source: Samples, own: np.ndarray, *, has_repeats: bool
    ) -> None:
        self._name, self._rules, self._source, self._has_repeats = name, rules, source, has_repeats
        self._settings = settings.without_batch_transform()  # which need not pickle
        self._examples = own[np.linspace(0, len(own) - 1, min(len(own), _EXAMPLES)).astype(np.int64)].tolist()

    def __getitem__(self, step: Step) -> Any:
        """What `collate_fn` gives, or without one, a `Packed` batch."""
        indices, collate_fn, places = step.indices.tolist(), self._settings.collate_fn, step.places
        with contextlib.nullcontext() if places is None else generators_kept():
            seeds = None if places is None else seeds_for(self._settings.seed, step.epoch, places, FOR_SAMPLES)
            samples = self._transformed(indices, seeds)
            if collate_fn is None:
                return self._collator.collate(samples, indices, step.real, has_repeats=self._has_repeats)
            if places is not None:
                seed_all(*seeds_for(self._settings.seed, step.epoch, places[:1], FOR_BATCHES))
            try:
                return collate_fn(samples)
            except Exception as error:
                listed = ", ".join(map(str, indices[:_MOST_NAMED])) + ", ..." * (len(indices) > _MOST_NAMED)
                raise _placed(error, f"{self._name}, samples {listed}: collate_fn") from error

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_collator"}

    def _transformed(self, indices: list[int], seeds: Sequence[Seeds] | None) -> list[Any]:
        samples, transform = self._source.__getitems__(indices), self._settings.sample_transform
        for at, sample in enumerate(samples) if transform is not None else ():
            if seeds:
                seed_all(seeds[at])
            try:
                samples[at] = transform(sample)  # type: ignore[misc]
            except Exception as error:
                raise _placed(error, f"{self._name}, sample {indices[at]}: sample_transform") from error
            if samples[at] is None and self._settings.collate_fn is None:
                raise UsageError(
                    f"{self._name}, sample {indices[at]}: sample_transform returned None. Return the sample, also if "
                    "you change it in place. To leave samples out, use subset()."
                )
        return samples

    @cached_property
    def _collator(self) -> Collator:
        return Collator(StoredRules(self._name, self._rules), self._settings, self._source.read, self._make_examples)

    def _make_examples(self) -> tuple[list[Any], list[int]]:
        seeds = seeds_for(self._settings.seed, 0, np.arange(len(self._examples)), FOR_EXAMPLES)
        with generators_kept():
            return self._transformed(self._examples, seeds), self._examples


class _Verbatim(str):
    """A KeyError shows the repr of its message."""

    def __repr__(self) -> str:
        return str(self)


def _placed(error: Exception, where: str) -> Exception:
    """Of the user's own type, if that takes a message and can cross from a worker. It must not end an epoch."""
    message = f"{where} raised {type(error).__name__}: {error}"
    with contextlib.suppress(Exception):
        pickle.dumps(type(error))
        placed = type(error)(_Verbatim(message) if isinstance(error, KeyError) else message)
        if message in str(placed) and not isinstance(placed, StopIteration):
            return placed
    return GraphFeedError(message)
