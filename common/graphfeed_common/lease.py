"""A server that its users share, and that leaves with the last of them. `launch` and `run` both use it.

The same sources, file times and options give the same key. A server's files in the private folder share a stem, which
is that key and a number. There is more than one number only while a server whose inputs have changed still has users.

    STEM.users   each user holds a shared lock; the server waits for the exclusive one, and then exits
    STEM.server  the server holds its lock, and it names the server's pid; whoever gets the lock starts one
    STEM.inputs  what the user's code has imported and read
    STEM.log     what the server prints
"""

import contextlib
import fcntl
import itertools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from graphfeed_protos.errors import LoadError, UnavailableError, UsageError

from . import inputs, ring_client
from .address import Address, private_folder
from .deadline import Deadline
from .load_request import LoadRequest
from .locks import is_current, relock, try_lock
from .progress_display import ProgressDisplay
from .source_key import key_of

INSIDE_SERVER_VARIABLE = "GRAPHFEED_INSIDE_SERVER"  # it lists the keys of the launched servers around this process
# A source that shards itself by these would give every rank one rank's share.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_KILLED = "The server was killed while it loaded. Is memory short?"
_EXIT_SECONDS = 30
_POLL_SECONDS = 0.02


class Stay:
    """This process's place among a server's users."""

    def __init__(self, stem: str, descriptor: int) -> None:
        self._stem, self._owner = stem, os.getpid()
        self._reaper: threading.Thread | None = None
        self.descriptor: int | None = descriptor

    def close(self) -> None:
        """The last user waits for the server to be gone."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is None:
            return
        with contextlib.closing(os.fdopen(descriptor)):
            if os.getpid() != self._owner:  # a forked child shares the lock, and must not end it
                return
            deadline = Deadline(_EXIT_SECONDS)
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            while deadline.remaining and is_current(descriptor, f"{self._stem}.users"):
                if relock(descriptor, fcntl.LOCK_EX):
                    if is_current(descriptor, f"{self._stem}.users") and not self._is_alive():
                        remove_files(self._stem, with_sockets=True)
                elif relock(descriptor, fcntl.LOCK_SH):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                    return  # others still use it
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                time.sleep(_POLL_SECONDS)
            if self._reaper:
                self._reaper.join(deadline.remaining)

    def _is_alive(self) -> bool:
        lock = try_lock(f"{self._stem}.server", fcntl.LOCK_SH)
        if lock is not None:
            os.close(lock)
        return lock is None


class Lease(Stay):
    def __init__(
        self, request: LoadRequest, timeout: float, address: Address | None = None, flags: Sequence[str] = ()
    ) -> None:
        """Returns once the server is ready. `timeout` bounds each stretch in which its load gets nowhere."""
        self._key = key_of(request, [str(address), *flags])
        _check_nesting(request, self._key)
        self._stem = _choose_stem(self._key)
        self.address = address or Address(f"{self._stem}.sock")
        self._log_start, deadline = 0, Deadline(timeout)
        super().__init__(self._stem, deadline.retry(self._join))
        try:
            self._await_ready(deadline, [*flags, *request.arguments()])
        except BaseException:
            self.close()
            raise

    def _join(self) -> int:
        descriptor = try_lock(f"{self._stem}.users", fcntl.LOCK_SH)
        if descriptor is None:
            raise UnavailableError(f"An earlier server at {self.address} does not finish stopping. Kill it.")
        return descriptor

    def _start_if_absent(self, arguments: list[str]) -> bool:
        lock = try_lock(f"{self._stem}.server", fcntl.LOCK_EX)
        if lock is None:
            return False
        environment = {name: value for name, value in os.environ.items() if name not in _RANK_VARIABLES}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # for `module:NAME`
        environment[INSIDE_SERVER_VARIABLE] = f"{os.environ.get(INSIDE_SERVER_VARIABLE, '')} {self._key}"
        command = [
            sys.executable,
            "-m",
            "graphfeed_server",
            "serve",
            f"--address={self.address}",
            f"--lease={self._stem}",
        ]
        with os.fdopen(lock), open(f"{self._stem}.log", "ab") as log:
            self._log_start = log.tell()  # others may still be reading why an earlier server ended
            # Its own session, because the Ctrl-C or killpg that ends one user must not end it for the others.
            server = subprocess.Popen(
                [*command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                pass_fds=[lock],
                start_new_session=True,
            )
        if "OMPI_COMM_WORLD_RANK" in os.environ:  # mpirun binds this rank to one core, and the server works for all
            with contextlib.suppress(OSError):
                os.sched_setaffinity(server.pid, os.sched_getaffinity(os.getppid()))
        self._reaper = threading.Thread(target=server.wait, daemon=True, name="graphfeed-reaper")
        self._reaper.start()
        return True

    def _await_ready(self, deadline: Deadline, arguments: list[str]) -> None:
        started = has_answered = False
        with contextlib.closing(ProgressDisplay()) as display:
            while True:
                # Not just once: whoever holds the lock may be a server that is stopping.
                if not (started or has_answered):
                    started = self._start_if_absent(arguments)
                with contextlib.suppress(UnavailableError):
                    status = ring_client.status(self.address, 1)
                    # With --address, another server may be there. Ours then exits, and says so.
                    if str(status.pid) == Path(f"{self._stem}.server").read_text():
                        if status.state == "failed":
                            raise LoadError(status.error)
                        if status.state == "ready":
                            break
                        has_answered = True
                        deadline.note_load(status.progress.work)
                        if started:
                            display.show(status.progress)
                if (started or has_answered) and not self._is_alive():
                    said = self._log()[-4000:].strip()
                    raise LoadError(f"{said}\nThe server ended before it was ready." if said else _KILLED)
                if not deadline.remaining:
                    raise UnavailableError(
                        f"The load got nowhere for {deadline.timeout:g} s. Give launch() a larger timeout=, "
                        "or start the server with `data-server serve`, which waits for as long as a load takes."
                    )
                time.sleep(_POLL_SECONDS)
        if started:
            print(self._log(), end="", file=sys.stderr, flush=True)

    def _log(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return Path(f"{self._stem}.log").read_bytes()[self._log_start :].decode(errors="replace")
        return ""


def stay_with(address: Address) -> Callable[[], None] | None:
    """Keeps a launched server until the result is called. None for any other server, and for one that is leaving."""
    stem = address.path.removesuffix(".sock")
    with contextlib.suppress(OSError):
        if (descriptor := try_lock(f"{stem}.users", fcntl.LOCK_SH, creates=False)) is not None:
            return Stay(stem, descriptor).close
    return None


def sign(stem: str) -> None:
    """For the server, and not for its starter, which may be killed at any moment."""
    Path(inputs_file(stem)).unlink(missing_ok=True)  # of a server that was killed
    Path(f"{stem}.server").write_text(str(os.getpid()))


def inputs_file(stem: str) -> str:
    return f"{stem}.inputs"


def wait_for_last_user(stem: str) -> None:
    """For the server. It keeps the lock until it exits, so that no one joins a server that is leaving."""
    with contextlib.suppress(FileNotFoundError):
        fcntl.flock(os.open(f"{stem}.users", os.O_RDONLY), fcntl.LOCK_EX)


def remove_files(stem: str, *, with_sockets: bool = False) -> None:
    """Only under the exclusive lock. `users` goes last, because a new one lets the next user in."""
    address = Address(f"{stem}.sock")
    sockets = [address.path, address.ring_path, address.lock_path] if with_sockets else []
    for path in [*sockets, f"{stem}.log", inputs_file(stem), f"{stem}.server", f"{stem}.users"]:
        Path(path).unlink(missing_ok=True)


def _choose_stem(key: str) -> str:
    """That of a server whose inputs have not changed, or else the first that is free."""
    folder = private_folder()
    taken = sorted(str(path.with_suffix("")) for path in folder.glob(f"{key}-*.users"))
    fresh = (stem for stem in taken if not inputs.has_changed(inputs_file(stem)))
    numbered = (str(folder / f"{key}-{number}") for number in itertools.count())
    return next(itertools.chain(fresh, (stem for stem in numbered if stem not in taken)))


def _check_nesting(request: LoadRequest, key: str) -> None:
    """A source may load a file, which runs no code that could ask for yet another server."""
    if not (around := os.environ.get(INSIDE_SERVER_VARIABLE)):
        return
    if not request.samples_only or request.runs_code or key in around.split():
        raise UsageError(
            "A source may not call launch(), and may call load() only for another file, with no preprocess=. "
            'If this is your script, put that call under `if __name__ == "__main__":`.'
        )


def note_as_inputs(request: LoadRequest) -> None:
    """A server that records what its user's code opens would not see the files that another server reads for it."""
    for source in request.sources if os.environ.get(INSIDE_SERVER_VARIABLE) else ():
        for path in source.files():
            sys.audit("open", str(path / "manifest.json" if path.is_dir() else path), "r", os.O_RDONLY)
