"""What the table of formats says of each."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from graphfeed_common.load_request import PACKED

from ..progress import Progress
from .samples import Sink

Reader = Callable[[Path, Sink, Progress], None]


class Format(NamedTuple):
    name: str  # as a message lists it
    read: Reader
    suffixes: tuple[str, ...] = ()
    is_start: Callable[[bytes], bool] | None = None  # knows a file under another name by its first 32 bytes
    is_folder: Callable[[Path], bool] | None = None
    packings: tuple[str, ...] = ()  # the suffixes of the compressions that `read` undoes
    read_trusted: Reader | None = None  # under --trust, once `read` has raised NeedsTrustError
    is_slow_to_parse: bool = False  # far slower than to unpickle, so that --workers gain on a glob of such files
    gives_structures: bool = False  # atoms, which have rules of their own


def suffix_of(path: Path) -> str:
    """In lower case, and without that of a compression. A name that has none, such as POSCAR, stands for itself."""
    name = PACKED.sub("", path.name).lower()
    return Path(name).suffix or name
