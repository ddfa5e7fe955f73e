"""A server that its users share, and that leaves with the last of them. `launch` and `run` both use it.

`stems` describes its files, and `keeper` starts it.
"""

import contextlib
import fcntl
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import GraphFeedError, LoadError, UnavailableError, UsageError

from . import interrupts, keeping, ring_client
from .address import Address, make_folder_of
from .deadline import Deadline
from .history import History
from .keeper import MOST_DEATHS, Keeper
from .launched import launched_addresses, named_address
from .load_request import LoadRequest
from .locks import is_current, no_forks, relock, try_lock
from .offers import find_lender
from .processes import own_environment
from .progress_display import ProgressDisplay
from .source_key import key_of
from .stems import Stem, choose_stem, key_in_this_job

INSIDE_SERVER_VARIABLE = "GRAPHFEED_INSIDE_SERVER"  # it lists the keys of the launched servers around this process
CLEANER_SECONDS = 0.1  # for a cleaner to finish, which would fail to remove a folder that we are filling again
# A source that shards itself by these would give every rank one rank's share.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_EXIT_SECONDS = 30
_POLL_SECONDS = 0.02
_TEND_SECONDS = 0.2


class Stay:
    """This process's place among a server's users."""

    def __init__(self, stem: Stem, descriptor: int) -> None:
        self.stem, self._owner = stem, os.getpid()
        self.descriptors = [descriptor]  # the first, and one more if a cleaner has deleted its file

    def close(self) -> None:
        """The last user waits for the server to be gone."""
        with no_forks:
            descriptors, self.descriptors = self.descriptors, []
        try:
            if descriptors and os.getpid() == self._owner:  # a forked child shares the locks, and must not end them
                for descriptor in descriptors:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                if is_current(descriptors[-1], self.stem.users):
                    self._see_off(descriptors[-1], Deadline(_EXIT_SECONDS))
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _see_off(self, descriptor: int, deadline: Deadline) -> bool:
        """False if others still use the server, or it is kept."""
        if keeping.Keeping.of(self.stem) and self.stem.has_server():
            return False
        while deadline.remaining and is_current(descriptor, self.stem.users):
            if relock(descriptor, fcntl.LOCK_EX):
                if is_current(descriptor, self.stem.users) and not self.stem.has_server():
                    self.stem.remove(with_sockets=True)
            elif relock(descriptor, fcntl.LOCK_SH):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                return False
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            time.sleep(_POLL_SECONDS)
        return True


class Lease(Stay):
    def __init__(
        self,
        request: LoadRequest,
        timeout: float,
        address: Address | None = None,
        flags: Sequence[str] = (),
        *,
        lender: Address | None = None,
        restarts: bool = True,
    ) -> None:
        """Returns once the server is ready. `timeout` bounds each stretch in which its load gets nowhere.

        `lender` is a server to use if it holds the data, whichever job it is part of.
        """
        key = lease_key(request, address, flags)
        _check_nesting(request, key)
        environment = {name: value for name, value in own_environment().items() if name not in _RANK_VARIABLES}
        environment[INSIDE_SERVER_VARIABLE] = f"{os.environ.get(INSIDE_SERVER_VARIABLE, '')} {key}"
        for may_choose_again in (True, False):
            stem, deadline = choose_stem(key), Deadline(timeout)
            self.stem, self.address = stem, address or stem.address
            self._keeper = Keeper(stem, self.address, [*flags, *request.arguments()], environment, timeout)
            self._deaths_told = (History.read(stem.history) or History()).deaths
            self._damaged_since: float | None = None
            was_checked = os.path.exists(stem.inputs)
            if restarts and not address and not flags and not stem.signature():
                usual = [*map(Address, launched_addresses()), *filter(None, [named_address()]), Address.default()]
                self._keeper.lender = find_lender(request, [lender] if lender else usual, of_any_job=bool(lender))
            super().__init__(stem, deadline.retry(self._join))
            try:
                with contextlib.suppress(FileNotFoundError):  # a cleaner has come
                    keeping.wish(stem, request, self.address.path)
                if not stem.signature() and not self._keeper.lender:
                    keeping.make_way_for(request)
                has_loaded = self._await_ready(deadline)
                # A cleaner may have deleted the record by which the stem was chosen.
                if has_loaded or was_checked or not may_choose_again or stem.is_fresh():
                    break
            except BaseException as error:
                history = self._keeper.history
                if isinstance(error, GraphFeedError):
                    keeping.end_wish(stem)
                is_given_up_for_others = isinstance(error, GraphFeedError) and history.verdict and history.fingerprints
                if not (may_choose_again and is_given_up_for_others):
                    self.close()
                    raise
            self.close()
        if restarts:
            interrupts.start(threading.Thread(target=self._keep, daemon=True, name="graphfeed-keeper"))

    def _see_off(self, descriptor: int, deadline: Deadline) -> bool:
        if (was_last := super()._see_off(descriptor, deadline)) and self._keeper.reaper:
            self._keeper.reaper.join(deadline.remaining)
        return was_last

    def _join(self) -> int:
        make_folder_of(self.stem.users)
        descriptor = try_lock(self.stem.users, fcntl.LOCK_SH)
        if descriptor is None:
            raise UnavailableError(f"An earlier server at {self.address} does not finish stopping. Kill it.")
        return descriptor

    def _keep(self) -> None:
        while self.descriptors:
            time.sleep(_TEND_SECONDS)
            with contextlib.suppress(OSError, GraphFeedError):  # such as no descriptor left, for now
                self._tend()
            self._tell()

    def _tend(self) -> None:
        # Not if a cleaner takes a file from under us.
        with no_forks, contextlib.suppress(FileNotFoundError, UnavailableError):
            if self.descriptors and self._mend():
                self._keeper.tend()

    def _mend(self) -> bool:
        """Puts back what a cleaner has deleted. False while it may still be at work."""
        history, is_member = self._keeper.history, is_current(self.descriptors[-1], self.stem.users)
        if not is_member or (history != History() and not os.path.exists(self.stem.history)):
            self._damaged_since = self._damaged_since or time.monotonic()
            if time.monotonic() - self._damaged_since < CLEANER_SECONDS:
                return False
            if not is_member:
                self.descriptors.append(self._join())
            if len(self.descriptors) > 2:  # the first stays, because `run` has handed it to its command
                fcntl.flock(self.descriptors[1], fcntl.LOCK_UN)
                os.close(self.descriptors.pop(1))
            if history != History():
                history.restore(self.stem.history)
        self._damaged_since = None
        return True

    def _tell(self) -> None:
        history = self._keeper.history
        news = history.deaths + bool(history.verdict)
        if news > self._deaths_told:
            self._deaths_told = news
            again = f"{history.cause} Starting it again (try {history.streak} of {MOST_DEATHS - 1})."
            with contextlib.suppress(OSError, ValueError):  # a closed stderr must not end the restarts
                print(f"graphfeed: {history.verdict or again}", file=sys.stderr, flush=True)

    def _await_ready(self, deadline: Deadline) -> bool:
        """Returns whether it saw the load."""
        keeper, has_loaded = self._keeper, False
        with contextlib.closing(ProgressDisplay()) as display:
            while True:
                self._tend()
                if keeper.history.error:
                    raise keeper.history.error
                self._tell()
                if keeper.history.deaths and self.stem.has_server():
                    deadline.note_restart(deadline.timeout * (keeper.history.streak + 1))
                status = self._status()
                if status.state == "failed":
                    raise LoadError(status.error)
                if status.state == "ready" and (keeper.history.lender or os.path.exists(self.stem.inputs)):
                    break
                if status.state == "loading":
                    has_loaded = True
                    deadline.note_load(status.progress.work)
                    if keeper.has_started or keeper.history.lender:
                        display.show(status.progress)
                if not deadline.remaining:
                    raise UnavailableError(
                        f"The load got nowhere for {deadline.timeout:g} s. Give launch() a larger timeout=, "
                        "or start the server with `data-server serve`, which waits for as long as a load takes."
                    )
                time.sleep(_POLL_SECONDS)
        self._note_data(status)
        if keeper.has_started:
            print(keeper.log(), end="", file=sys.stderr, flush=True)
        return has_loaded or keeper.has_started

    def _status(self) -> pb.StatusReply:
        """Empty until our server answers. With --address, another may be there. Ours then exits, and says so."""
        with contextlib.suppress(UnavailableError):
            status = ring_client.status(self.address, 1)
            if str(status.pid) == self.stem.signature():
                return status
        return pb.StatusReply()

    def _note_data(self, status: pb.StatusReply) -> None:
        """Our own server has done so, unless a cleaner came since. A lender has not."""
        with no_forks, contextlib.suppress(FileNotFoundError):
            history = self._keeper.history = History.read(self.stem.history) or self._keeper.history
            if not history.fingerprints:
                fingerprints = {each.name: each.fingerprint for each in status.datasets}
                self._keeper.history = replace(history, fingerprints=fingerprints, ready_since=time.monotonic())
                self._keeper.history.write(self.stem.history)


def lease_key(request: LoadRequest, address: Address | None, flags: Sequence[str]) -> str:
    return key_in_this_job(key_of(request, [str(address), *flags]))


def stay_with(address: Address, request: LoadRequest | None = None) -> Callable[[], None] | None:
    """Keeps a launched server until the result is called. None for any other server, and for one that is leaving."""
    stem = Stem.of(address)
    with contextlib.suppress(OSError):
        if stem and (descriptor := try_lock(stem.users, fcntl.LOCK_SH, creates=False)) is not None:
            with contextlib.suppress(OSError):
                if request:
                    keeping.wish(stem, request, address.path)
            return Stay(stem, descriptor).close
    return None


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
