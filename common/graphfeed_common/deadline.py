"""How long to wait for a server."""

import time
from collections.abc import Callable
from typing import TypeVar

from graphfeed_protos.errors import UnavailableError

T = TypeVar("T")
_BUSY_TIMEOUTS = 10  # how long heartbeats alone can hold a client: they prove life, not progress
_RESTART_GAP_SECONDS = 5.0  # between one server's death and the start of the next


class Deadline:
    """Runs out after `timeout` seconds in which the server got nowhere."""

    def __init__(self, timeout: float, since: float | None = None) -> None:
        self.timeout = timeout
        self._best_work = 0
        self._progressed = self._heard = time.monotonic() if since is None else since
        self._excused_until = 0.0

    def note_heartbeat(self) -> None:
        self._heard = time.monotonic()

    def note_load(self, work: int) -> None:
        # Only a new best counts, or a server that crashes halfway and restarts would be awaited for ever.
        if work > self._best_work:
            self._best_work = work
            self._progressed = self._heard = time.monotonic()

    def note_restart(self, patience: float) -> None:
        """A launched server is loading again. It may get nowhere for as long as it might the first time."""
        soon = time.monotonic() + max(self.timeout, _RESTART_GAP_SECONDS)
        self._excused_until = min(soon, self._progressed + patience)

    @property
    def remaining(self) -> float:
        deadline = min(self._heard + self.timeout, self._progressed + _BUSY_TIMEOUTS * self.timeout)
        return max(0.0, max(deadline, self._excused_until) - time.monotonic())

    def retry(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` until it stops raising UnavailableError, or the time is up."""
        pause = 0.005
        while True:
            try:
                return attempt()
            except UnavailableError as error:
                self.note_load(error.work)
                time.sleep(min(pause, self.remaining))
                # A last attempt with no time left would blame a server that is loading for not answering.
                if self.remaining < min(0.05, self.timeout / 10):
                    time.sleep(self.remaining)
                    raise UnavailableError(f"Gave up after {self.timeout:g} s. {error}") from None
            pause = min(2 * pause, 0.1)
