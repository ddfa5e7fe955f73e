"""--preprocess: a user's functions between a reader and the store."""

from collections.abc import Callable
from typing import Any

from ...progress import Progress
from ..samples import BadSample, Sink
from .draws import DrawWatcher
from .objects import Snapshots, private_copy, revive
from .siblings import enter_folder
from .spread import Make, Spread
from .user_code import find, folder_of, sample_from


class Step:
    def __init__(self, spec: str) -> None:
        self.spec, self.folder, self.function = spec, folder_of(spec), DrawWatcher(find(spec))


class Preprocessed:
    """A sink. A reader of live objects calls `apply` on them as they are, and adds them to `inner` itself."""

    def __init__(self, inner: Sink, steps: list[Step], workers: int, progress: Progress, salt: int) -> None:
        self.inner, self.steps, self.workers, self.progress = inner, steps, workers, progress
        self.many_files, self.warn = inner.many_files, inner.warn
        self._salt = salt
        self._spread: Spread | None = None  # it lasts from one file of a glob to the next

    @property
    def pending(self) -> int:
        """Samples that it has taken, and that `inner` has yet to get."""
        return self._spread.pending if self._spread else 0

    def add(self, samples: list[Any]) -> None:
        if not self.steps:
            return self.inner.add(samples)
        snapshots = Snapshots(self.inner)
        for sample in samples:
            try:
                sample = revive(sample)
            except (TypeError, ValueError, RuntimeError) as error:  # a failure to read the file must stop the load
                sample = BadSample(f"cannot be handed to --preprocess: {error}.")
            self.add_to_workers(sample) if self.workers else snapshots.add(self.apply(sample))
        snapshots.flush()

    def add_to_workers(self, sample: Any) -> None:
        self._spread = self._spread or self.spread(lambda each, warn: [self.apply(each, warn=warn)], sample)
        self._spread.add(sample)

    def spread(self, make: Make, first_item: Any) -> Spread:
        self.finish()
        self._salt += 1 << 16
        return Spread(self.workers, make, self.inner, self._salt % 2**32, first_item)

    def finish(self) -> None:
        try:
            if self._spread:
                self._spread.finish()
        finally:
            self.close()

    def close(self) -> None:
        if self._spread:
            self._spread.close()
        self._spread = None

    def apply(self, sample: Any, *, copy_first: bool = False, warn: Callable[[str], None] | None = None) -> Any:
        if copy_first and self.steps:
            sample = sample_from(private_copy, sample, "copying it for --preprocess")
        for step in self.steps:
            if sample is None or type(sample) is BadSample:
                break
            enter_folder(step.folder)
            sample = sample_from(step.function, sample, "--preprocess")
            if step.function.has_drawn:
                (warn or self.warn)(
                    f"--preprocess {step.spec} draws random numbers, and the server holds one draw for each sample. "
                    "Move random augmentation to the client's sample_transform=."
                )
        return sample
