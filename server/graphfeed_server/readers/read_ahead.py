"""--workers for a glob of text files: each is parsed in a worker, and what it gave is handed on in order."""

import contextlib
import pickle
from collections.abc import Generator
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from graphfeed_protos.errors import LoadError

from ..progress import Progress
from .formats import format_of
from .layouts import Layout, add_container
from .python.workers import Workers, dumps
from .samples import Sink

Calls = list[tuple[str, bytes]]  # on a sink, each with its arguments pickled
_LARGEST_FILE = 32 << 20  # all of a file's samples wait in RAM


def parsed_ahead(files: list[Path], count: int) -> Generator[Calls | None, None, None]:
    """None for a file that the server must read itself. So it also words what is wrong with one."""
    try:
        is_worthwhile = format_of(files[0]).is_slow_to_parse
    except (LoadError, OSError):
        is_worthwhile = False
    if not is_worthwhile:
        yield from repeat(None)
    with contextlib.closing(Workers(count, _parse)) as workers:
        workers.start()
        for path in files:
            yield from (task.result for task in workers.give(path, path))
        yield from (task.result for task in workers.rest())


def hand_on(calls: Calls, layout: Layout) -> None:
    for name, pickled in calls:
        arguments = pickle.loads(pickled)
        add_container(arguments[0], layout, arguments[1]) if name == "top" else getattr(layout, name)(*arguments)


def _parse(path: Path) -> Calls | None:
    if not (found := format_of(path)).is_slow_to_parse or path.stat().st_size > _LARGEST_FILE:
        return None
    calls: Calls = []

    def noting(name: str) -> Any:
        return lambda *arguments: calls.append((name, dumps(arguments)))

    sink = SimpleNamespace(many_files=True, add=noting("add"), warn=noting("warn"))
    found.read(path, Layout(cast(Sink, sink), on_top=noting("top")), Progress())
    return calls
