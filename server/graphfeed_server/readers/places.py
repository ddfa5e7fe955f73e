"""For readers of folders: what can be wrong with the files in one, and in which it was."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from .layouts.rows import listed
from .layouts.top_level import LayoutError
from .pt import NeedsTrustError

_VERSION = re.compile(r"(?i)(?<![a-z])v(ersion)?_?[0-9]+$")


@contextlib.contextmanager
def naming(path: Path, folder: Path) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        if type(error) not in (LoadError, LayoutError, NeedsTrustError):  # the others have their place, or need none
            raise
        mark = "," if str(error).startswith(("line ", "array ")) else ":"
        raise type(error)(f"{printable(path.relative_to(folder))}{mark} {error}") from None


def head_of(path: Path) -> bytes:
    """The first bytes of a file that has arrived."""
    with path.open("rb", buffering=0) as file:
        head = file.read(32)
    if not head:
        raise LoadError("the file is empty.\nCopy or save it again.")
    if head.startswith(b"version https://git-lfs"):
        raise LoadError("this is a Git LFS pointer, not the data.\nRun `git lfs pull`.")
    return head


def check_not_versions(files: list[Path], folder: Path) -> None:
    """Of numbered files that are about to be joined."""
    if len(files) > 1 and all(_VERSION.search(path.stem) for path in files):
        names = sorted(str(path.relative_to(folder)) for path in files)
        raise LoadError(
            f"its files ({listed(names)}) look like versions of one dataset.\n"
            f"Name one of them, such as {printable(folder / names[-1])}."
        )
