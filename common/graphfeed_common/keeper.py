"""Starts a lease's server, and starts it again when it has died. Every user has a keeper, and any one will do."""

import contextlib
import fcntl
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphfeed_protos.errors import LoadError

from . import interrupts
from .address import Address
from .deaths import OomWatch, cause_of, is_oom
from .history import History
from .locks import is_locked, try_lock
from .offers import Offer
from .processes import command_for
from .stems import Stem

LOCK_VARIABLE = "GRAPHFEED_SERVER_LOCK"  # the descriptor under which a server inherits its lock
MOST_DEATHS = 5  # in a row
STEADY_SECONDS = 60  # a server that was ready for this long begins a new row
_PARENT_FIRST_SECONDS = 1.0  # only the dead server's parent knows the cause
_MENDING_SECONDS = 3.0  # for a live server to put back the files that a cleaner has deleted
_MEMORY_REMEDY = "Give the job more memory, serve a pack with --mmap, or --drop fields."


class Keeper:
    """Call its methods under `locks.no_forks`."""

    def __init__(
        self, stem: Stem, address: Address, arguments: Sequence[str], environment: dict[str, str], patience: float
    ) -> None:
        """A later server gets the folder and the environment that this process has now."""
        self._stem, self._address, self._environment, self._patience = stem, address, environment, patience
        self._command = [*command_for("graphfeed_server"), "serve", f"--address={address}", f"--lease={stem.path}"]
        self._command += arguments
        self._folder = "/"
        with contextlib.suppress(FileNotFoundError):
            self._folder = os.getcwd()
        self.history = History()
        self.lender: tuple[Address, Offer] | None = None  # to use in place of a first server
        self.has_started = False
        self.reaper: threading.Thread | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._absent_since: float | None = None
        self._watched = ""
        self._oom: OomWatch | None = None

    def tend(self) -> None:
        self.history = History.read(self._stem.history) or self.history
        if self.history.verdict:
            return
        if self._is_present():
            self._absent_since = None
            self._watch(self._stem.signature())
        elif self._is_our_turn() and (lock := try_lock(self._stem.server, fcntl.LOCK_EX)) is not None:
            with os.fdopen(lock):
                self.history = History.read(self._stem.history) or self.history
                if not self.history.verdict and not self._lenders_offer():
                    self._replace(lock)

    def log(self) -> str:
        """Of the server that this keeper started last."""
        with contextlib.suppress(FileNotFoundError), open(self._stem.log, "rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")
        return ""

    def _is_present(self) -> bool:
        if offer := self._lenders_offer():
            self._link(Address(self.history.lender), offer)
            return True
        is_ours = self._address == self._stem.address  # so that whoever holds its lock is our server
        is_running = self._child is not None and self._child.returncode is None
        return is_running or self._stem.has_server() or (is_ours and is_locked(self._address.lock_path))

    def _lenders_offer(self) -> Offer | None:
        offer = Offer.at(Address(self.history.lender)) if self.history.lender else None
        return offer if offer and offer.token == self.history.lender_token else None

    def _had_server(self) -> bool:
        return bool(self._child or self._stem.signature() or self.history.fingerprints or self.history.lender)

    def _exit_code(self) -> int | None:
        child = self._child
        return child.returncode if child and self._stem.signature() in ("", str(child.pid)) else None

    def _is_our_turn(self) -> bool:
        if not self._had_server() or self._exit_code() is not None:
            return True
        now = time.monotonic()
        self._absent_since = self._absent_since or now
        lock = Address(self.history.lender).lock_path if self.history.lender else self._stem.server
        return now - self._absent_since >= (_PARENT_FIRST_SECONDS if os.path.exists(lock) else _MENDING_SECONDS)

    def _watch(self, pid: str) -> None:
        if pid and pid != self._watched:
            self._watched, self._oom = pid, OomWatch(pid)
        elif self._oom:
            self._oom.sample()

    def _replace(self, lock: int) -> None:
        lender, self.lender, self._absent_since = self.lender, None, None
        if self._had_server():
            self._record(self._after_death())
        elif lender:
            address, offer = lender
            self._record(History(lender=address.path, lender_token=offer.token))
            self._link(address, offer)
            return
        if not self.history.verdict:
            self._start(lock)

    def _record(self, history: History) -> None:
        history.write(self._stem.history)
        self.history = history

    def _after_death(self) -> History:
        old, code = self.history, self._exit_code()
        was_steady = old.ready_since and time.monotonic() - old.ready_since >= STEADY_SECONDS
        streak = 1 if was_steady else old.streak + 1
        cause = f"The server{f' at {old.lender}' * bool(old.lender)} {cause_of(code, self._oom)}."
        has_failed = code is not None and 0 < code < 128
        said = f"{self.log()[-4000:].strip()}\n".lstrip() if has_failed else ""
        verdict = ""
        if not old.fingerprints and has_failed:  # the same would happen again
            verdict = f"{said}The server ended before it was ready. {cause}"
        elif not old.fingerprints and is_oom(code, self._oom):
            verdict = f"{cause} That was during its load. {_MEMORY_REMEDY}"
        elif streak >= MOST_DEATHS:
            remedy = _MEMORY_REMEDY if is_oom(code, self._oom) else "Find what ends it, and start the job again."
            verdict = f"{said}{cause} It has died {streak} times in a row, so graphfeed has given up on it. {remedy}"
        return History(
            old.fingerprints,
            deaths=old.deaths + 1,
            streak=streak,
            cause=cause,
            patience=self._patience,
            verdict=verdict,
            verdict_code=LoadError.code,
        )

    def _start(self, lock: int) -> None:
        for path in (self._stem.address.path, self._stem.address.ring_path):
            if os.path.islink(path):
                os.unlink(path)
        self._child = None
        with open(self._stem.log, "ab") as log:
            self._log_start = log.tell()
            try:
                # Its own session, because the Ctrl-C or killpg that ends one user must not end it for the others.
                self._child = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self._folder if os.path.isdir(self._folder) else "/",
                    env=self._environment | {LOCK_VARIABLE: str(lock)},
                    pass_fds=[lock],
                    start_new_session=True,
                )
            except OSError as error:
                verdict = f"{self.history.cause} A server cannot be started: {error}. Mend that, and start again."
                self._record(replace(self.history, verdict=verdict.lstrip(), verdict_code=LoadError.code))
                return
        self.has_started = True
        self.reaper = threading.Thread(target=self._child.wait, daemon=True, name="graphfeed-reaper")
        interrupts.start(self.reaper)
        self._stem.sign(self._child.pid)
        self._watch(str(self._child.pid))

    def _link(self, lender: Address, offer: Offer) -> None:
        """Users get an address of the lease's own, where another server can take over when the lender has gone."""
        self._stem.sign(offer.pid)
        for link, target in ((self._address.ring_path, lender.ring_path), (self._address.path, lender.path)):
            with contextlib.suppress(FileExistsError):
                Path(link).symlink_to(target)
