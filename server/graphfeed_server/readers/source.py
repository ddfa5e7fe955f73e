"""The way in: reads each file of one source, or its Python object, into a keeper."""

from pathlib import Path

from graphfeed_common.pyg_names import PTR

from ..options import Options, SourceOptions
from ..progress import Progress
from .formats import format_of
from .layouts import Layout, StartOver, WholeSource
from .pt import NEEDS_REAL_BATCHES, NeedsTrustError
from .python.preprocess import Preprocessed, Step
from .python.reader import read_python
from .samples import FIDELITY, Fidelity, Keeper, Sink

__all__ = ["SourceReader", "StartOver", "WholeSource", "size_of"]


class SourceReader:
    def __init__(self, options: SourceOptions) -> None:
        """Imports the --preprocess functions."""
        self._options = options
        self._steps = {spec: Step(spec) for spec in options.code}
        self._may_trust, self._trusts = options.request.trust, False
        self._sample_keys: set[object] = set()

    @property
    def runs_code(self) -> bool:
        """Whether reading a file now runs code that is not ours."""
        return self._trusts or bool(self._steps)

    def begin(self, keeper: Keeper) -> WholeSource:
        """Again after StartOver, with an empty keeper."""
        self._fidelity = Fidelity(is_wanted=self._options.request.samples_only and not self._steps)
        whole = WholeSource(self._options, keeper, self._layout_for)
        whole.layout.sample_keys = self._sample_keys
        return whole

    def read(self, location: Path | str, whole: WholeSource, progress: Progress) -> None:
        """A path, or as a string, FILE.py:NAME."""
        layout, token = whole.layout, FIDELITY.set(self._fidelity)
        try:
            if isinstance(location, str):
                read_python(location, layout, self._options.arguments())
            else:
                self._read_path(location, layout, progress)
        except StartOver:
            self._sample_keys = layout.sample_keys
            raise
        finally:
            FIDELITY.reset(token)
        layout.files_read += 1
        if self._fidelity.is_lost and not self._options.request.samples_only:
            whole.outline = None

    def _layout_for(self, sink: Sink, options: Options) -> Layout:
        steps = [self._steps[spec] for spec in options.preprocess]
        named = (name.rpartition(".")[2] for name in (*options.drops.given, *options.renames.given))
        return Layout(Preprocessed(sink, steps), bool(steps), PTR in named)

    def _read_path(self, path: Path, sink: Sink, progress: Progress) -> None:
        found = format_of(path)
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
