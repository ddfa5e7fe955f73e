"""The cache's part in one load of several sources."""

import contextlib
import json
from collections.abc import Callable, Iterator

from graphfeed_common import inputs, memory_file
from graphfeed_common.load_request import is_python

from ..watch_inputs import ignore_users_bytecode, recording
from .keys import installed_packages
from .sources import CachedSource


@contextlib.contextmanager
def caching(sources: list[CachedSource], find: Callable[[CachedSource], bool]) -> Iterator[Callable[..., None]]:
    """Finds those that it can, and holds the others' entries. Gives a function to call once one of those is read."""
    with contextlib.ExitStack() as held:
        # In one order for all jobs, or two could wait for each other.
        for source in sorted((each for each in sources if not find(each)), key=lambda each: each.entry.folder):
            with contextlib.ExitStack() as lock:
                source.lock(lock)
                if source.may_save and not find(source):
                    source.make_room()
                    held.push(lock.pop_all())
        if not any(_runs_code(each) and not each.packed for each in sources):
            yield lambda _: None
            return
        ignore_users_bytecode()
        # One record for all, because a module that two sources import is read only for the first.
        record = f"/proc/self/fd/{held.enter_context(memory_file.create('graphfeed-cache-inputs', 0)).fileno()}"
        complete = held.enter_context(recording(record))

        def note_inputs(source: CachedSource) -> None:
            if _runs_code(source):
                complete()
                source.inputs = [*inputs.entries_of(record), *installed_packages()]

        yield note_inputs


def add_to_record(source: CachedSource, record: str) -> None:
    """No code ran for it, and yet the server is stale once that code changes."""
    with open(record, "a") as file:
        file.writelines(f"{json.dumps(entry)}\n" for entry in source.inputs)


def _runs_code(source: CachedSource) -> bool:
    options = source.options
    return bool(options.code) or options.request.trust or is_python(options.source.location)
