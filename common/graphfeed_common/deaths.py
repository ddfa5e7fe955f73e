"""Why a server has ended, as far as that can be known."""

import contextlib
import re
import signal
import time
from collections import deque
from pathlib import Path

_SAMPLE_SECONDS = 10
_SAMPLES = 4  # the kernel counts a kill at once, and a large process then takes a while to end


class OomWatch:
    """The kernel counts the OOM killer's victims for each cgroup, and does not say who they were."""

    def __init__(self, pid: str, root: Path = Path("/")) -> None:
        self._counter, self.scope = root / "proc/vmstat", "on this machine"
        with contextlib.suppress(OSError, ValueError):
            for line in (root / "proc" / pid / "cgroup").read_text().splitlines():
                _, controllers, group = line.split(":", 2)
                if not controllers or "memory" in controllers.split(","):
                    self._choose(root / "sys/fs/cgroup", Path(group.lstrip("/")), is_v1=bool(controllers))
        self._counts = deque([_kills_in(self._counter)], _SAMPLES)
        self._sampled = time.monotonic()

    def sample(self) -> None:
        """Call it while the server lives, so that another process's end long ago is not taken for the server's."""
        if time.monotonic() - self._sampled >= _SAMPLE_SECONDS:
            self._counts.append(_kills_in(self._counter))
            self._sampled = time.monotonic()

    def has_struck(self) -> bool:
        return (_kills_in(self._counter) or 0) > (self._counts[0] or 0)

    def _choose(self, mount: Path, group: Path, *, is_v1: bool) -> None:
        for ancestor in (group, *group.parents):  # a container sees its own group as the root
            file = mount / "memory" / ancestor / "memory.oom_control" if is_v1 else mount / ancestor / "memory.events"
            if _kills_in(file) is not None:
                self._counter, self.scope = file, "in its cgroup"
                return


def is_oom(code: int | None, watch: OomWatch | None) -> bool:
    return code in (None, -signal.SIGKILL) and watch is not None and watch.has_struck()


def cause_of(code: int | None, watch: OomWatch | None) -> str:
    """What follows "The server". Only its parent knows the `code`."""
    if watch and is_oom(code, watch):
        return f"was killed just as the OOM killer struck {watch.scope}, so it has probably run out of memory"
    if code is None:
        return "has ended"
    if code < 0:
        return f"was killed by {_signal_name(-code)}"
    if code - 128 in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        return f"was stopped by {_signal_name(code - 128)}"
    return f"exited with code {code}"


def _signal_name(number: int) -> str:
    with contextlib.suppress(ValueError):
        return f"{signal.Signals(number).name} (signal {number})"
    return f"signal {number}"


def _kills_in(file: Path) -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", file.read_text(), re.MULTILINE):
            return int(found[1])
    return None
