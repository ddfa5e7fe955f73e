"""The cache's part in one load of several sources."""

import contextlib
import json
from collections.abc import Callable, Iterator

from graphfeed_common import inputs, memory_file

from ..watch_inputs import ignore_users_bytecode, recording
from .sources import CachedSource


@contextlib.contextmanager
def caching(sources: list[CachedSource], find: Callable[[CachedSource], bool]) -> Iterator[Callable[..., None]]:
    """Finds those that it can, and holds the others' entries. Gives a function to call once one of those is read."""
    with contextlib.ExitStack() as held:
        # In one order for all jobs, or two could wait for each other.
        for source in sorted(_missing(sources, find), key=lambda each: each.entry.folder):
            source.lock(held)
        for source in _missing(sources, lambda each: each.may_save and find(each)):
            if source.may_save:
                source.make_room()
        if not any(each.runs_code and not each.packed for each in sources):
            yield lambda _: None
            return
        ignore_users_bytecode()
        # One record for all, because a module that two sources import is read only for the first.
        record = f"/proc/self/fd/{held.enter_context(memory_file.create('graphfeed-cache-inputs', 0)).fileno()}"
        complete = held.enter_context(recording(record, is_strict=True))

        def note_inputs(source: CachedSource) -> None:
            if source.runs_code:
                complete()
                source.inputs = inputs.entries_of(record)

        yield note_inputs


def add_to_record(source: CachedSource, record: str) -> None:
    """No code ran for it, and yet the server is stale once that code changes."""
    with open(record, "a") as file:
        file.writelines(f"{json.dumps(entry)}\n" for entry in source.inputs)


def _missing(sources: list[CachedSource], find: Callable[[CachedSource], bool]) -> list[CachedSource]:
    """Code may carry a vocabulary from one source to the next. So if it runs for one, it runs for those before."""
    must_run = False
    for source in reversed(sources):
        if must_run and source.runs_code:
            source.forget("its code must run before that of a later source")
        elif not source.packed:
            must_run |= not find(source) and source.runs_code
    return [source for source in sources if not source.packed]
