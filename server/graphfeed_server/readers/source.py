"""The way in: reads each file of one source, or its Python object, into a keeper."""

import contextlib
import zlib
from collections.abc import Generator
from pathlib import Path

from graphfeed_common.pyg_names import PTR

from ..options import Options, SourceOptions
from ..progress import Progress
from .apart import KEPT_FORK, Fork
from .formats import format_of
from .layouts import Layout, StartOver, WholeSource
from .pt import NEEDS_REAL_BATCHES, NeedsTrustError
from .python.preprocess import Preprocessed, Step
from .python.reader import read_python
from .read_ahead import Calls, hand_on, parsed_ahead
from .samples import FIDELITY, EnoughSamples, Fidelity, Keeper, Sink

__all__ = ["SourceReader", "StartOver", "WholeSource", "size_of"]


class SourceReader:
    def __init__(self, options: SourceOptions, progress: Progress) -> None:
        """Imports the --preprocess functions."""
        self._options, self._progress = options, progress
        self._sinks: list[Preprocessed] = []
        self._ahead: Generator[Calls | None, None, None] | None = None
        self._steps = {spec: Step(spec) for spec in options.code}
        self._may_trust, self._trusts = options.request.trust, False
        self._fork, self.has_read_structures = Fork(), False
        self._sample_keys: set[object] = set()

    @property
    def runs_code(self) -> bool:
        """Whether reading a file now runs code that is not ours."""
        return self._trusts or bool(self._steps)

    @property
    def pending(self) -> int:
        """Samples that have been read, and are still with the workers."""
        return sum(sink.pending for sink in self._sinks)

    def begin(self, keeper: Keeper, files: list[Path]) -> WholeSource:
        """Again after StartOver, with an empty keeper."""
        if len(files) > 1 and (workers := self._options.request.workers):
            self._ahead = parsed_ahead(files, workers)
        self._fidelity = Fidelity(is_wanted=self._options.request.samples_only and not self._steps)
        whole = WholeSource(self._options, keeper, self._layout_for)
        whole.layout.sample_keys, whole.layout.files = self._sample_keys, files
        return whole

    def read(self, location: Path | str, whole: WholeSource) -> None:
        """A path, or as a string, FILE.py:NAME."""
        layout, token, forks_token = whole.layout, FIDELITY.set(self._fidelity), KEPT_FORK.set(self._fork)
        try:
            if isinstance(location, str):
                read_python(location, layout, self._options.arguments())
            elif self._ahead and (calls := next(self._ahead)) is not None:
                self.has_read_structures |= format_of(location).gives_structures
                hand_on(calls, layout)
                self._progress.read(size_of(location))
            else:
                self._read_path(location, layout, self._progress)
        except StartOver:
            self._sample_keys = layout.sample_keys
            raise
        finally:
            FIDELITY.reset(token)
            KEPT_FORK.reset(forks_token)
        layout.files_read += 1

    def finish(self, whole: WholeSource) -> None:
        self._wait_for_workers()
        self.close()
        if self._fidelity.is_lost and not self._options.request.samples_only:
            whole.outline = None

    def _wait_for_workers(self) -> None:
        for sink in self._sinks:
            with contextlib.suppress(EnoughSamples):
                sink.finish()

    def close(self) -> None:
        for closing in filter(None, [*self._sinks, self._ahead, self._fork]):
            closing.close()
        self._sinks, self._ahead = [], None

    def _layout_for(self, sink: Sink, options: Options) -> Layout:
        self._wait_for_workers()  # so that only one part has workers at a time
        steps = [self._steps[spec] for spec in options.preprocess]
        named = (name.rpartition(".")[2] for name in (*options.drops.given, *options.renames.given))
        salt = zlib.crc32(f"{self._options.source.name} {len(self._sinks)}".encode())
        self._sinks.append(Preprocessed(sink, steps, self._options.request.workers, self._progress, salt))
        return Layout(self._sinks[-1], bool(steps), PTR in named)

    def _read_path(self, path: Path, sink: Sink, progress: Progress) -> None:
        found = format_of(path)
        self.has_read_structures |= found.gives_structures
        if self._trusts and found.read_trusted:
            return found.read_trusted(path, sink, progress)
        token = NEEDS_REAL_BATCHES.set(self._may_trust and bool(self._steps))
        try:
            found.read(path, sink, progress)
        except NeedsTrustError:
            if self._trusts or not self._may_trust:
                raise
            self._trusts = True
            raise StartOver from None
        finally:
            NEEDS_REAL_BATCHES.reset(token)


def size_of(path: Path) -> int:
    """0 for what is missing; reading it will say so."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
