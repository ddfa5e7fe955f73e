"""flock on files that their last holder deletes. The kernel lets go of a lock however its process ends."""

import fcntl
import os
import threading

# Held while a thread has a lock that is not meant to last. A child forked meanwhile would keep that lock for life.
no_forks = threading.RLock()
os.register_at_fork(before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=no_forks.release)


def try_lock(path: str, kind: int, *, creates: bool = True) -> int | None:
    """A descriptor that holds the lock, or None if someone else's is in the way."""
    while True:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT * creates | os.O_CLOEXEC, 0o644)
        if not relock(descriptor, kind):
            os.close(descriptor)
            return None
        if is_current(descriptor, path):
            return descriptor
        os.close(descriptor)


def is_locked(path: str) -> bool:
    """Exclusively, by anyone."""
    with no_forks:
        try:
            probe = try_lock(path, fcntl.LOCK_SH, creates=False)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if probe is not None:
            os.close(probe)
    return probe is None


def relock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_current(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
