"""Notices a process that loads a file for each sample, which must not start a server for each."""

import functools
import glob
import itertools
import os
import re
from collections import defaultdict
from pathlib import Path

from .._integrations.callers import callers

_SMALL_BYTES = 8 << 20
_LOOKUPS = ("__getitem__", "get")  # torch's and PyG's
_MOST_COUNTED = 32
_loaded: dict[str, set[str]] = defaultdict(set)


def glob_instead_of(path: Path) -> str | None:
    """The glob to point to, if this is one more of many small files."""
    if not path.is_file() or path.stat().st_size > _SMALL_BYTES:
        return None
    folder, around = glob.escape(str(path.parent)), glob.escape(str(path.parent.parent))
    # Each pattern, with the files that must match it, and the servers that we start before we believe it.
    patterns = [
        (os.path.join(folder, _series(path.stem) + path.suffix), 10, 0 if is_in_a_lookup() else 2),
        (os.path.join(folder, f"*{path.suffix}"), _MOST_COUNTED, 8),
    ]
    if path.parent.name.isdigit() or is_in_a_lookup():
        patterns.append((os.path.join(around, "*", glob.escape(path.name)), _MOST_COUNTED, 2))
    for pattern, least_files, most_servers in patterns:
        earlier = _loaded[pattern]
        if len(earlier) <= most_servers:
            earlier.add(str(path))
        if len(earlier) > most_servers and _count(pattern) >= least_files:
            return pattern
    return None


def is_in_a_lookup() -> bool:
    """Whether a Dataset is loading this as it is asked for a sample."""
    return any(frame.f_code.co_name in _LOOKUPS and "self" in frame.f_code.co_varnames for _, frame in callers())


def _series(stem: str) -> str:
    return re.sub(r"\d+", "*", glob.escape(stem))


@functools.lru_cache(maxsize=64)
def _count(pattern: str) -> int:
    return sum(1 for _ in itertools.islice(glob.iglob(pattern), _MOST_COUNTED))
