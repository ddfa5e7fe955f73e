"""Owns an address: one server at a time, and what a crashed one left never blocks the next."""

import contextlib
import fcntl
import os
import resource
import socket
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from graphfeed_common.address import Address, make_folder_of
from graphfeed_common.locks import is_current, try_lock
from graphfeed_protos.errors import UsageError

# For connections that have not made their call yet.
MOST_IDLE_CONNECTIONS = 128
IDLE_SECONDS = 10
_LOCK_TRIES = 10


class OwnedAddress:
    """Without the lock, gRPC would silently take the path from a live server."""

    def __init__(self, address: Address) -> None:
        self._address, self._paths = address, (address.ring_path, address.path)
        self._binders: dict[str, Callable[[], None]] = {}
        self._inodes: dict[str, os.stat_result] = {}  # a bound socket keeps its inode, so no other file gets it
        self._offer = ""
        self.is_lost = False  # to another server. It is never taken back: new clients mean that one's data
        for path in self._paths:
            if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise UsageError(f"{path} exists, and is no socket. Give --address the path of a socket to create.")
        try:
            lock = self._take_lock()
            if lock is None or any(map(is_listening, self._paths)):
                raise UsageError(f"A server is already running at {address}. Stop it, or choose another --address.")
            _remove(*self._paths)
        except OSError as error:
            raise UsageError(
                f"Cannot serve at {address}: {error.strerror}. Choose an --address that you can write to."
            ) from None
        self._lock = lock

    def offer(self, text: str) -> None:
        self._offer = text
        with contextlib.suppress(OSError):  # a lock file that another user's server left
            Path(f"/proc/self/fd/{self._lock}").write_text(text)

    def bind(self, path: str, binder: Callable[[], None]) -> None:
        """`binder` makes the socket, now and whenever a cleaner has deleted it."""
        self._binders[path] = binder
        self._inodes.pop(path, None)
        binder()
        with contextlib.suppress(FileNotFoundError):
            self._inodes[path] = os.lstat(path)

    def is_whole(self) -> bool:
        return self._holds_lock() and all(map(self._is_ours, self._paths))

    def mend(self) -> None:
        missing = [path for path in self._paths if not self._is_ours(path)]
        self.is_lost = self.is_lost or any(map(os.path.lexists, missing))
        if not self.is_lost and not self._holds_lock():
            lock = self._take_lock()
            self.is_lost = lock is None
            if lock is not None:
                os.close(self._lock)
                self._lock = lock
                self.offer(self._offer)
        for path in () if self.is_lost else missing:
            self.bind(path, self._binders[path])

    def close(self) -> None:
        """What a newer server has put in our place stays."""
        for path in self._paths:
            is_half_bound = path not in self._inodes and self._holds_lock()
            if is_half_bound or self._is_ours(path):
                _remove(path)
        if self._holds_lock():
            _remove(self._address.lock_path)
        os.close(self._lock)

    def _take_lock(self) -> int | None:
        make_folder_of(self._address.path)
        for _ in range(_LOCK_TRIES):  # whoever looks whether a server is there holds it for a moment
            if (lock := try_lock(self._address.lock_path, fcntl.LOCK_EX)) is not None:
                break
            time.sleep(0.02)
        return lock

    def _holds_lock(self) -> bool:
        return is_current(self._lock, self._address.lock_path)

    def _is_ours(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            return path in self._inodes and os.path.samestat(os.lstat(path), self._inodes[path])
        return False


@contextlib.contextmanager
def socket_mode(mode: int) -> Iterator[None]:
    """Through the umask, so that a socket never has a wider mode for a moment."""
    previous = os.umask(0o777 & ~mode)
    try:
        yield
    finally:
        os.umask(previous)


def listen(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    return listener


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def is_listening(path: str) -> bool:
    """True for a server whose lock file was cleaned out of /tmp, or for another program's socket."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == 0


def _remove(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
