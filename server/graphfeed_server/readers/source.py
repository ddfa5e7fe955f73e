"""The way in: reads each file of one source, or its Python object, into a sink."""

from pathlib import Path

from ..options import Options
from ..progress import Progress
from .formats import format_of
from .pt import NeedsTrustError
from .python.preprocess import preprocessed
from .python.reader import read_python
from .python.user_code import find
from .samples import Sink


class StartOver(Exception):
    """The samples so far are void. Give the same `SourceReader` every file again, with an empty sink."""


class SourceReader:
    def __init__(self, options: Options, *, trust: bool) -> None:
        """Imports the --preprocess functions."""
        self._functions = [find(spec) for spec in options.preprocess]
        self._may_trust, self._trusts = trust, False

    @property
    def runs_code(self) -> bool:
        """Whether reading a file now runs code that is not ours."""
        return self._trusts or bool(self._functions)

    def read(self, location: Path | str, sink: Sink, progress: Progress) -> None:
        """A path, or as a string, FILE.py:NAME. May raise StartOver."""
        sink = preprocessed(sink, self._functions)
        if isinstance(location, str):
            return read_python(location, sink)
        found = format_of(location)
        try:
            (found.read_trusted if self._trusts and found.read_trusted else found.read)(location, sink, progress)
        except NeedsTrustError:
            if self._trusts or not self._may_trust:
                raise
            self._trusts = True
            raise StartOver from None


def size_of(path: Path) -> int:
    """0 for what is missing; reading it will say so."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
