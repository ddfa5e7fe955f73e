"""A memfd: a nameless file in RAM, which goes with its last descriptor or mapping."""

import ctypes
import errno
import fcntl
import io
import os

_CLOEXEC_AND_SEALING = 3
_ADD_SEALS, _NO_SEALS_SHRINKING_OR_GROWING, _NO_WRITING = 1033, 7, 8


def create(name: str, size: int) -> io.FileIO:
    """Some Pythons lack os.memfd_create, where their C library has it."""
    if not hasattr(libc := ctypes.CDLL(None, use_errno=True), "memfd_create"):
        raise OSError(errno.ENOSYS, "this C library has no memfd_create")
    descriptor: int = libc.memfd_create(name.encode(), _CLOEXEC_AND_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return io.FileIO(descriptor, "r+")


def seal(file: io.FileIO, *, against_writes: bool) -> None:
    """Always against a change of size: a process that shrank it would end the others with SIGBUS."""
    fcntl.fcntl(file, _ADD_SEALS, _NO_SEALS_SHRINKING_OR_GROWING | _NO_WRITING * against_writes)


def write(file: io.FileIO, data: bytes | memoryview, offset: int) -> None:
    """Not through a mapping, where a lack of memory would be a SIGBUS."""
    rest = memoryview(data)
    while rest:
        count = os.pwrite(file.fileno(), rest, offset)
        rest, offset = rest[count:], offset + count
