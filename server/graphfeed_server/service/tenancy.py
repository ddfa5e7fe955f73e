"""The server's side of a lease: it keeps the files that `graphfeed_common.stems` describes, and waits for the users."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from graphfeed_common import keeping
from graphfeed_common.address import make_folder_of
from graphfeed_common.history import History
from graphfeed_common.keeper import LOCK_VARIABLE
from graphfeed_common.locks import is_current, relock, try_lock
from graphfeed_common.stems import Stem
from graphfeed_protos.errors import DataChangedError

_REJOIN_SECONDS = 1.0  # for users to lock the new file, after a cleaner has deleted theirs
_KEPT_POLL_SECONDS = 0.2


class Tenancy:
    def __init__(self, stem: Stem) -> None:
        """Once the address is ours."""
        self.stem, self.is_lost = stem, False
        self._lock = int(os.environ.pop(LOCK_VARIABLE))
        os.set_inheritable(self._lock, False)
        self._guard = threading.RLock()
        self._history = History.read(stem.history) or History()
        make_folder_of(stem.users)
        # One for each file that users may hold, the oldest first. A cleaner makes more than one.
        self._users = [os.open(stem.users, os.O_RDONLY | os.O_CREAT, 0o644)]
        self._may_lack_users = not is_current(self._lock, stem.server)
        Path(stem.inputs).unlink(missing_ok=True)  # of a server that was killed
        self.record = os.open(stem.inputs, os.O_RDONLY | os.O_CREAT, 0o644)
        self.mend()

    @property
    def is_restart(self) -> bool:
        return bool(self._history.fingerprints)

    def accept(self, fingerprints: dict[str, str]) -> None:
        """Raises unless this is the first server's data. A dataset that the job makes later could not tell."""
        history = History.read(self.stem.history) or self._history
        expected = history.fingerprints or self._history.fingerprints or fingerprints
        # Two launches that share a server may name its parts differently.
        if sorted(expected.values()) == sorted(fingerprints.values()) and all(
            fingerprints.get(name, value) == value for name, value in expected.items()
        ):
            return self._write(replace(history, fingerprints=fingerprints, ready_since=time.monotonic()))
        names = ", ".join(name for name in expected | fingerprints if expected.get(name) != fingerprints.get(name))
        error = DataChangedError(
            f"The server came back with other data as {names}: its source has changed since the job began, or gives "
            "other samples at each load. Put the source back as it was, or seed it, and start the job again."
        )
        self._write(replace(history, verdict=str(error), verdict_code=error.code))
        raise error

    def wait_for_last_user(self) -> None:
        """It keeps the lock until the server exits, so that no one joins a server that is leaving."""
        time.sleep(_REJOIN_SECONDS * self._may_lack_users)
        while True:
            fcntl.flock(self._users[0], fcntl.LOCK_EX)
            with self._guard:
                if len(self._users) > 1:
                    os.close(self._users.pop(0))
                elif is_current(self._users[0], self.stem.users) or not os.path.exists(self.stem.users):
                    return
                else:
                    self._renew_users()

    def stays_unused(self, is_worth_keeping: Callable[[], bool]) -> bool:
        """After the last user, for as long as --keep says. False once there is a user again."""
        with contextlib.suppress(OSError):
            os.utime(self.stem.keep)
        while is_worth_keeping() and keeping.seconds_left(self.stem):
            fcntl.flock(self._users[0], fcntl.LOCK_UN)
            time.sleep(_KEPT_POLL_SECONDS)
            with self._guard:
                if len(self._users) > 1 or not relock(self._users[0], fcntl.LOCK_EX):
                    return False
        return True

    def is_whole(self) -> bool:
        return (
            is_current(self._lock, self.stem.server)
            and is_current(self._users[-1], self.stem.users)
            and self._has_record()
            and os.path.exists(self.stem.log)
        )

    def mend(self) -> None:
        """Puts back what a cleaner has deleted, unless another server has taken our place."""
        make_folder_of(self.stem.users)
        if not is_current(self._lock, self.stem.server):
            if (lock := try_lock(self.stem.server, fcntl.LOCK_EX)) is None:
                self.is_lost = self.stem.signature() not in ("", str(os.getpid()))
                return
            os.close(self._lock)
            self._lock = lock
        if not self._has_record():
            draft = Path(f"{self.stem.inputs}.{os.getpid()}")
            draft.write_bytes(Path(f"/proc/self/fd/{self.record}").read_bytes())
            draft.replace(self.stem.inputs)
        if not os.path.exists(self.stem.log):
            with open(self.stem.log, "ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
        with self._guard:
            self._renew_users()
        self.stem.sign(os.getpid())

    def holds_lock(self) -> bool:
        return is_current(self._lock, self.stem.server)

    def leave(self) -> None:
        """After the last user. If a cleaner has taken their file, the names may be a new lease's by now."""
        with contextlib.suppress(FileNotFoundError):
            if is_current(self._users[0], self.stem.users) or try_lock(self.stem.users, fcntl.LOCK_EX) is not None:
                self.stem.remove()

    def _has_record(self) -> bool:
        with contextlib.suppress(FileNotFoundError):  # a copy falls behind during the load
            return os.stat(self.stem.inputs).st_size == os.fstat(self.record).st_size or is_current(
                self.record, self.stem.inputs
            )
        return False

    def _renew_users(self) -> None:
        """We hold the new file for the users of the old one, so that a newcomer does not take itself for the last."""
        if is_current(self._users[-1], self.stem.users):
            return
        if (descriptor := try_lock(self.stem.users, fcntl.LOCK_SH)) is not None:
            for unused in [each for each in self._users[1:] if relock(each, fcntl.LOCK_EX)]:
                self._users.remove(unused)
                os.close(unused)
            self._users.append(descriptor)

    def _write(self, history: History) -> None:
        make_folder_of(self.stem.history)
        history.write(self.stem.history)
