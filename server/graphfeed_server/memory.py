"""Refuses a load that would not fit, before the kernel's OOM killer ends it without a word."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path

from graphfeed_protos.errors import LoadError, UsageError

LIMIT_VARIABLE = "GRAPHFEED_MEMORY_LIMIT"
_RESERVE = 64 << 20  # for what is allocated between two checks
# limit, usage, and the keys of memory.stat for the page cache that the kernel can take back
_CGROUP_V2 = ("memory.max", "memory.current", ("inactive_file", "active_file"))
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file"))


class OutOfMemoryError(LoadError):
    """The caller adds the source and the remedy."""


def require(count: int) -> None:
    """Raises unless `count` more bytes fit."""
    free, bound = available()
    if count + _RESERVE > free:
        raise OutOfMemoryError(
            f"it needs at least {size_text(count + _RESERVE)} more, and {size_text(max(free, 0))} are left {bound}"
        )


def require_unless_small(count: int) -> None:
    """A check reads several files of the kernel's, which is too slow for each file of a large glob."""
    if count > _RESERVE // 64:
        require(count)


def available(root: Path = Path("/")) -> tuple[int, str]:
    """The bytes that this process can still take, and what sets that bound."""
    bounds = [(2**62, "")]
    with contextlib.suppress(OSError, KeyError):
        bounds.append((_table(root / "proc/meminfo")["MemAvailable"] * 1024, "on this machine"))
    bounds += [(free, "under this cgroup's limit") for free in _cgroup_headroom(root)]
    if limit := os.environ.get(LIMIT_VARIABLE):
        bounds.append((parse_size(limit) - _own_memory("RssAnon"), f"under {LIMIT_VARIABLE}"))
    return min(bounds)


def resident_bytes() -> int:
    return _own_memory("VmRSS")


def peak_bytes() -> int:
    return _own_memory("VmHWM")


def give_back() -> None:
    """Returns the freed heap to the system, where glibc would keep it."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a size. Write bytes, or a number with K, M, G or T, such as 512M.")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _own_memory(key: str) -> int:
    try:
        return _table(Path("/proc/self/status"))[key] * 1024
    except (OSError, KeyError):
        return 0


def _cgroup_headroom(root: Path) -> Iterator[int]:
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, group in memberships:
        if controllers and "memory" not in controllers.split(","):
            continue
        limit, usage, cache_keys = _CGROUP_V1 if controllers else _CGROUP_V2
        mount = root / "sys/fs/cgroup" / ("memory" if controllers else "")
        own = Path(group.lstrip("/"))
        for ancestor in (own, *own.parents):  # Slurm and Kubernetes set the limit on a parent
            folder = mount / ancestor
            try:
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
            except (OSError, ValueError):  # no such group in this namespace, or a limit of "max"
                continue
            with contextlib.suppress(OSError):  # sandboxes such as gVisor have no statistics
                statistics = _table(folder / "memory.stat")
                free += sum(statistics.get(key, 0) for key in cache_keys)
            yield free


def _table(path: Path) -> dict[str, int]:
    return {key: int(number) for key, number in re.findall(r"^(\w+):?\s+(\d+)", path.read_text(), re.MULTILINE)}
