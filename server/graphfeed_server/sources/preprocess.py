"""--preprocess: a user's functions between a reader and the store."""

from collections.abc import Callable
from typing import Any

from .live import Snapshots, revive
from .samples import BadSample, Sink
from .storages import Storages
from .user_code import USER_ERRORS, describe

Functions = list[Callable[[Any], Any]]


def apply(functions: Functions, sample: Any) -> Any:
    try:
        for function in functions:
            if sample is not None and type(sample) is not BadSample:
                sample = function(sample)
    except MemoryError:
        raise
    except USER_ERRORS as error:
        return BadSample(f"--preprocess raised {describe(error)}.")
    return sample


def preprocessed(sink: Sink, functions: Functions, tensors: bool) -> Sink:
    """With `tensors`, the functions get torch tensors, and otherwise numpy arrays."""
    return _Preprocessed(sink, functions, tensors) if functions else sink


class _Preprocessed:
    def __init__(self, sink: Sink, functions: Functions, tensors: bool) -> None:
        self._sink, self._functions, self._tensors = sink, functions, tensors
        self.many_files = sink.many_files

    def add(self, samples: list[Any]) -> None:
        snapshots = Snapshots(self._sink)
        for sample in samples:
            try:
                sample = revive(sample, self._tensors)
            except (TypeError, ValueError, RuntimeError) as error:
                sample = BadSample(f"cannot be handed to --preprocess: {error}.")
            snapshots.add(apply(self._functions, sample))
        snapshots.flush()

    def settle(self, storages: Storages, *, check_rest: bool) -> None:
        self._sink.settle(storages, check_rest=check_rest)
