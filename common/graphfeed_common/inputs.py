"""The record of what a server's user code has read, from which a later launch tells whether that server is stale.

Only running the code shows what it reads, so this cannot be part of the server's key. The server appends a line of
JSON, `[kind, path, stamp]`, before each read. So the record can be checked at any moment, even during a load.
"""

import contextlib
import glob
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

CONTENT = "content"  # a file, known by its bytes: one that each rank writes anew has not changed
STAT = "stat"  # a file, known by its size and times
MATCHES = "matches"  # a glob, known by the names that it finds
OUTPUT = "output"  # the code itself writes or removes this file or folder, so it is no input
MADE = "made"  # as STAT, for an output that the code has read too, and that was still there at its end
CACHE_NAME = "graphfeed-cache"  # the folder of --cache, within the one that is given. Nothing in it is an input


def entry(kind: str, path: str) -> bytes:
    return json.dumps([kind, path, None if kind == OUTPUT else _stamp(kind, path)]).encode() + b"\n"


def has_changed(record: str) -> bool:
    # Read again: the server may have announced an output, and written it, while we looked.
    return bool(first_changed(entries_of(record), lambda: entries_of(record)))


def first_changed(entries: list[list[str]], again: Callable[[], list[list[str]]] | None = None) -> str:
    changed = [(kind, path) for kind, path, stamp in entries if kind != OUTPUT and _stamp(kind, path) != stamp]
    outputs = {path for kind, path, _ in (again() if again and changed else entries) if kind == OUTPUT}
    own = (path for kind, path in changed if kind == MADE or outputs.isdisjoint([path, *map(str, Path(path).parents)]))
    return next(own, "")


def stat_stamp(found: os.stat_result) -> str:
    """With ctime, which no tool can preserve."""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _stamp(kind: str, path: str) -> str | None:
    with contextlib.suppress(OSError):
        if kind in (STAT, MADE):
            return stat_stamp(os.stat(path))
        content = (
            Path(path).read_bytes() if kind == CONTENT else ascii(sorted(glob.glob(path, recursive=True))).encode()
        )
        return hashlib.sha256(content).hexdigest()
    return None


def entries_of(record: str) -> list[list[str]]:
    with contextlib.suppress(FileNotFoundError):
        return [json.loads(line) for line in Path(record).read_bytes().split(b"\n")[:-1]]  # the last may be unfinished
    return []
