"""--preprocess: a user's functions between a reader and the store."""

from collections.abc import Callable, Sequence
from typing import Any

from ..samples import BadSample, Sink
from .draws import DrawWatcher
from .objects import Snapshots, revive
from .siblings import enter_folder
from .user_code import USER_ERRORS, describe, find, folder_of


class Preprocess:
    """False if there are no functions."""

    def __init__(self, specs: Sequence[str]) -> None:
        self._steps = [(spec, folder_of(spec), DrawWatcher(find(spec))) for spec in specs]

    def __bool__(self) -> bool:
        return bool(self._steps)

    def apply(self, sample: Any, warn: Callable[[str], None], *, copy: Callable[[Any], Any] | None = None) -> Any:
        try:
            sample = copy(sample) if copy and self._steps else sample
            for spec, folder, function in self._steps:
                if sample is None or type(sample) is BadSample:
                    break
                enter_folder(folder)
                sample = function(sample)
                if function.has_drawn:
                    warn(
                        f"--preprocess {spec} draws random numbers, and the server holds one draw for each sample. "
                        "Move random augmentation to the client's transform=."
                    )
        except MemoryError:
            raise
        except USER_ERRORS as error:
            return BadSample(f"--preprocess raised {describe(error)}.")
        return sample


def preprocessed(sink: Sink, preprocess: Preprocess) -> Sink:
    return _Preprocessed(sink, preprocess) if preprocess else sink


def unwrapped(sink: Sink) -> tuple[Sink, Preprocess]:
    """For a reader of live objects, which hands them to the functions as they are."""
    return (sink.inner, sink.preprocess) if isinstance(sink, _Preprocessed) else (sink, Preprocess([]))


class _Preprocessed:
    def __init__(self, sink: Sink, preprocess: Preprocess) -> None:
        self.inner, self.preprocess = sink, preprocess
        self.many_files, self.warn = sink.many_files, sink.warn

    def add(self, samples: list[Any]) -> None:
        snapshots = Snapshots(self.inner)
        for sample in samples:
            try:
                sample = revive(sample)
            except (TypeError, ValueError, RuntimeError) as error:
                sample = BadSample(f"cannot be handed to --preprocess: {error}.")
            snapshots.add(self.preprocess.apply(sample, self.warn))
        snapshots.flush()
