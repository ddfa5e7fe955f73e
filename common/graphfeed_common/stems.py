"""The files of a lease. They lie in the private folder, and their names share a stem: a key and a number.

The same sources, file times and options give the same key, within one scheduler job. There is more than one number
only while a lease that newcomers cannot use still has users.

    STEM.users    each user holds a shared lock; the server waits for the exclusive one, and then exits
    STEM.server   the server holds its lock, and it names the server's pid; whoever gets the lock starts one
    STEM.inputs   what the user's code has imported and read
    STEM.history  the data's fingerprints, and how earlier servers ended
    STEM.keep     how long the server stays after its last user, if one has asked for that
    STEM.log      what the server prints
"""

import contextlib
import fcntl
import glob
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from . import inputs
from .address import Address, private_folder
from .history import History
from .locks import is_locked, no_forks, try_lock
from .offers import Offer
from .scheduler import job_tag

_DATA_DIGITS = 12  # of a key. A socket's path has no room for a job's tag besides the rest
_SOCKET_NAME = re.compile(rf"([0-9a-f]{{{_DATA_DIGITS}}})(?:j([0-9a-f]+)|[0-9a-f]{{8}})-\d+\.sock")


@dataclass(frozen=True)
class Stem:
    path: str

    @classmethod
    def of(cls, address: Address) -> "Stem | None":
        """If it has the form of a lease's own address."""
        return cls(address.path.removesuffix(".sock")) if data_and_job(address) else None

    @property
    def address(self) -> Address:
        return Address(f"{self.path}.sock")

    @property
    def users(self) -> str:
        return f"{self.path}.users"

    @property
    def server(self) -> str:
        return f"{self.path}.server"

    @property
    def inputs(self) -> str:
        return f"{self.path}.inputs"

    @property
    def history(self) -> str:
        return f"{self.path}.history"

    @property
    def log(self) -> str:
        return f"{self.path}.log"

    @property
    def keep(self) -> str:
        return f"{self.path}.keep"

    def has_server(self) -> bool:
        return is_locked(self.server)

    def signature(self) -> str:
        """The latest server's pid."""
        with contextlib.suppress(FileNotFoundError):
            return Path(self.server).read_text()
        return ""

    def sign(self, pid: int) -> None:
        if self.signature() != str(pid):
            Path(self.server).write_text(str(pid))

    def is_fresh(self) -> bool:
        """Whether a newcomer would get from it what a new server would load."""
        history = History.read(self.history) or History()
        if history.lender:
            offer = Offer.at(Address(history.lender))
            return offer is not None and offer.token == history.lender_token and offer.is_fresh()
        return not history.verdict and not inputs.has_changed(self.inputs)

    def remove(self, *, with_sockets: bool = False) -> None:
        """Only under the exclusive lock. `users` goes last, because a new one lets the next user in."""
        sockets = [self.address.path, self.address.ring_path, self.address.lock_path] if with_sockets else []
        drafts = glob.glob(f"{glob.escape(self.path)}.*.[0-9]*")
        for path in [*sockets, *drafts, self.keep, self.log, self.inputs, self.history, self.server, self.users]:
            Path(path).unlink(missing_ok=True)


def key_in_this_job(key: str) -> str:
    return f"{key[:_DATA_DIGITS]}j{tag}" if (tag := job_tag()) else key


def data_and_job(address: Address) -> tuple[str, str] | None:
    """What the name of a lease's own address says."""
    found = _SOCKET_NAME.fullmatch(os.path.basename(address.path))
    return found and (found[1], found[2] or "")


def choose_stem(key: str) -> Stem:
    """One that is in use and fresh, or else the first that is free."""
    folder = private_folder()
    for path in folder.glob("*.users"):
        remove_if_abandoned(Stem(str(path.with_suffix(""))))
    taken = [Stem(str(path.with_suffix(""))) for path in sorted(folder.glob(f"{key}-*.users"))]
    numbered = (Stem(str(folder / f"{key}-{number}")) for number in itertools.count())
    return next(itertools.chain(filter(Stem.is_fresh, taken), (stem for stem in numbered if stem not in taken)))


def remove_if_abandoned(stem: Stem) -> None:
    """A scheduler kills a server together with its users, and none of them tidies up."""
    with no_forks, contextlib.suppress(FileNotFoundError):
        if not stem.has_server() and (lock := try_lock(stem.users, fcntl.LOCK_EX, creates=False)) is not None:
            with os.fdopen(lock):
                if not stem.has_server():
                    stem.remove(with_sockets=True)
