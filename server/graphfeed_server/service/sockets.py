"""Owns an address: one server at a time, and what a crashed one left never blocks the next."""

import contextlib
import fcntl
import os
import resource
import socket
import stat
from collections.abc import Iterator

from graphfeed_common.address import Address
from graphfeed_common.locks import try_lock
from graphfeed_protos.errors import UsageError

# For connections that have not made their call yet.
MOST_IDLE_CONNECTIONS = 128
IDLE_SECONDS = 10


@contextlib.contextmanager
def own_address(address: Address) -> Iterator[None]:
    """Without the lock, gRPC would silently take the path from a live server."""
    sockets = (address.path, address.ring_path)
    for path in sockets:
        if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise UsageError(f"{path} exists, and is no socket. Give --address the path of a socket to create.")
    try:
        os.makedirs(os.path.dirname(address.path), exist_ok=True)
        lock = try_lock(address.lock_path, fcntl.LOCK_EX)
        if lock is None or any(map(_is_listening, sockets)):
            raise UsageError(f"A server is already running at {address}. Stop it, or choose another --address.")
        _remove(*sockets)
    except OSError as error:
        raise UsageError(
            f"Cannot serve at {address}: {error.strerror}. Choose an --address that you can write to."
        ) from None
    try:
        yield
    finally:
        _remove(*sockets, address.lock_path)
        os.close(lock)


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


def _is_listening(path: str) -> bool:
    """True for a server whose lock file was cleaned out of /tmp, or for another program's socket."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == 0


def _remove(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
