"""--preprocess: a user's functions between a reader and the store."""

from typing import Any

from ..samples import BadSample, Sink
from .draws import DrawWatcher
from .objects import Snapshots, private_copy, revive
from .siblings import enter_folder
from .user_code import find, folder_of, sample_from


class Step:
    def __init__(self, spec: str) -> None:
        self.spec, self.folder, self.function = spec, folder_of(spec), DrawWatcher(find(spec))


class Preprocessed:
    """A sink. A reader of live objects calls `apply` on them as they are, and adds them to `inner` itself."""

    def __init__(self, inner: Sink, steps: list[Step]) -> None:
        self.inner, self.steps = inner, steps
        self.many_files, self.warn = inner.many_files, inner.warn

    def add(self, samples: list[Any]) -> None:
        if not self.steps:
            return self.inner.add(samples)
        snapshots = Snapshots(self.inner)
        for sample in samples:
            try:
                sample = revive(sample)
            except (TypeError, ValueError, RuntimeError) as error:  # a failure to read the file must stop the load
                sample = BadSample(f"cannot be handed to --preprocess: {error}.")
            snapshots.add(self.apply(sample))
        snapshots.flush()

    def apply(self, sample: Any, *, copy_first: bool = False) -> Any:
        if copy_first and self.steps:
            sample = sample_from(private_copy, sample, "copying it for --preprocess")
        for step in self.steps:
            if sample is None or type(sample) is BadSample:
                break
            enter_folder(step.folder)
            sample = sample_from(step.function, sample, "--preprocess")
            if step.function.has_drawn:
                self.warn(
                    f"--preprocess {step.spec} draws random numbers, and the server holds one draw for each sample. "
                    "Move random augmentation to the client's sample_transform=."
                )
        return sample
