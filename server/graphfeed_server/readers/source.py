"""The way in: reads each file of one source, or its Python object, into a sink."""

from pathlib import Path

from graphfeed_common.pyg_names import PTR

from ..options import Options
from ..progress import Progress
from .formats import format_of
from .layouts import Layout, StartOver
from .pt import NEEDS_REAL_BATCHES, NeedsTrustError
from .python.preprocess import Preprocessed, Step
from .python.reader import read_python
from .samples import Sink

__all__ = ["SourceReader", "StartOver", "size_of"]


class SourceReader:
    def __init__(self, options: Options, *, trust: bool) -> None:
        """Imports the --preprocess functions."""
        self._steps = [Step(spec) for spec in options.preprocess]
        named = (name.rpartition(".")[2] for name in (*options.drops.given, *options.renames.given))
        self._names_batch_keys = PTR in named
        self._may_trust, self._trusts = trust, False
        self._layout: Layout | None = None
        self._sample_keys: set[object] = set()

    @property
    def runs_code(self) -> bool:
        """Whether reading a file now runs code that is not ours."""
        return self._trusts or bool(self._steps)

    def read(self, location: Path | str, sink: Sink, progress: Progress) -> None:
        """A path, or as a string, FILE.py:NAME. After StartOver, give it every file again, with an empty sink."""
        self._layout = layout = self._layout or Layout(
            Preprocessed(sink, self._steps), bool(self._steps), self._names_batch_keys, self._sample_keys
        )
        try:
            read_python(location, layout) if isinstance(location, str) else self._read_path(location, layout, progress)
        except StartOver:
            self._layout, self._sample_keys = None, layout.sample_keys
            raise
        layout.files_read += 1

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
