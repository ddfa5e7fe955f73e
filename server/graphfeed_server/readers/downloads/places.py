"""Says in which of a folder's files something went wrong."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..layouts.top_level import LayoutError
from ..pt import NeedsTrustError


@contextlib.contextmanager
def naming(path: Path, folder: Path) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        if type(error) not in (LoadError, LayoutError, NeedsTrustError):  # the others have their place, or need none
            raise
        mark = "," if str(error).startswith(("line ", "array ")) else ":"
        raise type(error)(f"{printable(path.relative_to(folder))}{mark} {error}") from None
