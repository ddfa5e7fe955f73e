"""--preprocess: a user's functions between a reader and the store."""

from collections.abc import Callable
from typing import Any

from ..samples import BadSample, Sink
from .objects import Snapshots, revive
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


def preprocessed(sink: Sink, functions: Functions) -> Sink:
    return _Preprocessed(sink, functions) if functions else sink


def unwrapped(sink: Sink) -> tuple[Sink, Functions]:
    """For a reader of live objects, which hands them to the functions as they are."""
    return (sink.inner, sink.functions) if isinstance(sink, _Preprocessed) else (sink, [])


class _Preprocessed:
    def __init__(self, sink: Sink, functions: Functions) -> None:
        self.inner, self.functions = sink, functions
        self.many_files, self.warn = sink.many_files, sink.warn

    def add(self, samples: list[Any]) -> None:
        snapshots = Snapshots(self.inner)
        for sample in samples:
            try:
                sample = revive(sample)
            except (TypeError, ValueError, RuntimeError) as error:
                sample = BadSample(f"cannot be handed to --preprocess: {error}.")
            snapshots.add(apply(self.functions, sample))
        snapshots.flush()
