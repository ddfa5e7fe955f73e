"""A pack's files under --mmap, which anyone may change while they are served.

Nothing can stop that, least of all for root. So whatever reads them does so through `Guard.read`, which looks at the
files afterwards: the kernel moves a file's times before it changes its bytes. Until then the reader may meet any
bytes, so what it trusts with pointers, the table, must not be mapped. Where a page has gone, because the file was cut
or its disk failed, our handler of SIGBUS puts zeros in the file's place.
"""

import contextlib
import ctypes
import os
import resource
import signal
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from graphfeed_common.mapping import Mapping
from graphfeed_common.watched_file import LOST, WatchedFile
from graphfeed_protos.errors import LoadError

from ..native import address_of

T = TypeVar("T")
_files: "list[weakref.ref[MappedFile]]" = []


def map_file(path: Path, descriptor: int, checksum: str) -> np.ndarray:
    """Its bytes. Call this before the file is checked against `checksum`, its XXH3-128, so that no change slips by."""
    raise_descriptor_limit()
    _catch_bus_errors()
    file = MappedFile(path, os.dup(descriptor), checksum)
    _files.append(weakref.ref(file, _files.remove))
    return file.array()


def file_of(array: np.ndarray) -> "MappedFile | None":
    return next(iter(_files_at([address_of(array)])), None)


def mapped_bytes() -> int:
    return sum(file.size for file in _live_files())


def verify_all() -> None:
    """For the end of a load, which may have made copies of mapped bytes that no `Guard` will watch."""
    for file in _live_files():
        file.verify()


def raise_descriptor_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class Guard:
    """Watches the mapped files that these arrays lie in, if any. For one caller at a time."""

    def __init__(self, arrays: Iterable[np.ndarray]) -> None:
        self._files = _files_at([address_of(array) for array in arrays])
        self._stamps = [file.watched.good_stamp for file in self._files]

    def read(self, reader: Callable[..., T], *arguments: Any) -> T:
        """What `reader` makes of the bytes that were checked at the load. It may be called more than once."""
        result = reader(*arguments)
        while self._files and self._stamps != [file.watched.stamp() for file in self._files]:
            self._stamps = [file.verify() for file in self._files]
            result = reader(*arguments)  # the bytes are right now, but may not have been a moment ago
        return result


class MappedFile(Mapping):
    def __init__(self, path: Path, descriptor: int, checksum: str) -> None:
        self.watched = WatchedFile(str(path), descriptor, checksum)
        self._lock = threading.Lock()
        super().__init__(descriptor, self.watched.size, writable=False)

    def verify(self) -> tuple[int, ...]:
        """A stamp under which the bytes are the old ones."""
        with self._lock:
            if complaint := self.watched.complaint():
                raise LoadError(complaint)
            return self.watched.good_stamp


def _live_files() -> list[MappedFile]:
    return [file for reference in _files.copy() if (file := reference())]


def _files_at(addresses: list[int]) -> list[MappedFile]:
    files = _live_files()
    return [file for file in files if any(0 <= address - file.address < file.size for address in addresses)]


class _SignalInfo(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int) for name in ("number", "errno", "code")), ("address", ctypes.c_size_t))


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_SA_SIGINFO = 4
_sigaction = ctypes.CDLL(None).sigaction
_earlier_action = _SignalAction()


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_SignalInfo), ctypes.c_void_p)
def _on_bus_error(_number: int, info: Any, _context: int) -> None:
    """Python is safe here: the thread was stopped at a read of our data, and so holds no lock of the C library."""
    is_fault = info[0].code > 0  # and not sent by `kill`
    for file in _files_at([info[0].address]) if is_fault else ():
        file.watched.problem = file.watched.problem or LOST
        file.replace_with_zeros(0, file.size, writable=False)
        return
    _sigaction(signal.SIGBUS, ctypes.byref(_earlier_action), None)
    if not is_fault:  # a fault comes again by itself
        signal.raise_signal(signal.SIGBUS)


def _catch_bus_errors() -> None:
    """Not with `signal.signal`, whose handlers run only once the read that faulted has finished."""
    ours, current = ctypes.cast(_on_bus_error, ctypes.c_void_p).value, _SignalAction()
    _sigaction(signal.SIGBUS, None, ctypes.byref(current))
    if current.handler != ours:
        action = _SignalAction(handler=ours, flags=_SA_SIGINFO)
        _sigaction(signal.SIGBUS, ctypes.byref(action), ctypes.byref(_earlier_action))
