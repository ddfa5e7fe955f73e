"""Notices a process that loads a file for each sample, which must not start a server for each."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

_SMALL_BYTES = 8 << 20
# The files that the folder must hold, and the servers that we start before we believe it.
_NUMBERED, _OTHERS = (10, 2), (32, 8)
_loaded: dict[str, set[str]] = defaultdict(set)


def glob_instead_of(path: Path) -> str | None:
    """The glob to point to, if this is one more of many small files."""
    if not path.is_file() or path.stat().st_size > _SMALL_BYTES:
        return None
    series = re.sub(r"\d+", "*", path.stem) + path.suffix
    found = None
    for pattern, (least_files, most_servers) in ((series, _NUMBERED), (f"*{path.suffix}", _OTHERS)):
        glob = os.path.join(path.parent, pattern)
        earlier = _loaded[glob]
        if len(earlier) < most_servers:
            earlier.add(path.name)
        elif path.name not in earlier and _count(path.parent, pattern) >= least_files:
            found = found or glob
    return found


@functools.lru_cache(maxsize=64)
def _count(folder: Path, pattern: str) -> int:
    return sum(1 for _ in folder.glob(pattern))
