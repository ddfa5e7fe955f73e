"""--keep: a user's wish that a launched server stays for a while after the last of them."""

import contextlib
import fcntl
import json
import math
import os
import re
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from graphfeed_protos.errors import UsageError

from .address import private_folder
from .load_request import LoadRequest
from .locks import no_forks, try_lock
from .stems import Stem

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Keeping(NamedTuple):
    seconds: float
    address: str
    sources: list[str]

    @classmethod
    def of(cls, stem: Stem) -> "Keeping | None":
        with contextlib.suppress(OSError, ValueError, TypeError):
            return cls(*json.loads(Path(stem.keep).read_bytes()))
        return None


def parse_duration(value: Any) -> float:
    """In seconds, from a number of those, a timedelta, or text such as 30m."""
    value = value.total_seconds() if hasattr(value, "total_seconds") else value
    found = re.fullmatch(r"(\d+\.?\d*) *([smhd]?)", str(value or 0).strip().lower())
    if not found or not math.isfinite(seconds := float(found[1]) * _UNITS[found[2]]):
        raise UsageError(f"keep is {value!r}. Give it a duration, such as 90s, 30m, 8h or 2d.")
    return seconds


def wish(stem: Stem, request: LoadRequest, address: str) -> None:
    """While this process is among the server's users. The latest wish counts."""
    if request.keep:
        draft = Path(f"{stem.keep}.{os.getpid()}.{threading.get_ident()}")
        draft.write_text(json.dumps(Keeping(request.keep, address, _places(request))))
        draft.replace(stem.keep)


def seconds_left(stem: Stem) -> float:
    """For a server that has no user. It touches the file when the last one leaves."""
    with contextlib.suppress(OSError):
        if keeping := Keeping.of(stem):
            return max(os.stat(stem.keep).st_mtime + keeping.seconds - time.time(), 0)
    return 0


def kept_stems() -> list[Stem]:
    return [Stem(str(path.with_suffix(""))) for path in sorted(private_folder().glob("*.keep"))]


def is_unused(stem: Stem) -> bool:
    with no_forks, contextlib.suppress(FileNotFoundError):
        if (lock := try_lock(stem.users, fcntl.LOCK_EX, creates=False)) is not None:
            os.close(lock)
            return True
    return False


def end_wish(stem: Stem) -> None:
    Path(stem.keep).unlink(missing_ok=True)


def make_way_for(request: LoadRequest) -> None:
    """Before a new server loads. An unused one with the same sources is out of date, and each edit would add one."""
    for stem in kept_stems():
        if (keeping := Keeping.of(stem)) and keeping.sources == _places(request) and is_unused(stem):
            end_wish(stem)


def _places(request: LoadRequest) -> list[str]:
    return sorted(os.path.abspath(source.location) for source in request.sources)
