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
import time
import weakref
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
import xxhash

from graphfeed_common.mapping import Mapping
from graphfeed_protos.errors import LoadError

from ..native import address_of

T = TypeVar("T")
_BLOCK = 16 << 20
_SETTLE_SECONDS = 1.0  # for a write that has moved a file's times to finish moving its bytes
_LOST = "was cut short, or cannot be read any more"
_stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_nlink")
_CHANGED, _MODIFIED, _SIZE, _LINKS = range(4)
_files: "list[weakref.ref[_MappedFile]]" = []


def map_file(path: Path, descriptor: int, checksum: str) -> np.ndarray:
    """Its bytes. Call this before the file is checked against `checksum`, its XXH3-128, so that no change slips by."""
    raise_descriptor_limit()
    _catch_bus_errors()
    file = _MappedFile(path, os.dup(descriptor), checksum)
    _files.append(weakref.ref(file, _files.remove))
    return file.array()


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
        self._stamps = [file.good_stamp for file in self._files]

    def read(self, reader: Callable[..., T], *arguments: Any) -> T:
        """What `reader` makes of the bytes that were checked at the load. It may be called more than once."""
        result = reader(*arguments)
        while self._files and self._stamps != [file.stamp() for file in self._files]:
            self._stamps = [file.verify() for file in self._files]
            result = reader(*arguments)  # the bytes are right now, but may not have been a moment ago
        return result


class _MappedFile(Mapping):
    def __init__(self, path: Path, descriptor: int, checksum: str) -> None:
        weakref.finalize(self, os.close, descriptor)
        self._path, self._descriptor, self._checksum = path, descriptor, checksum
        self._lock = threading.Lock()
        self.problem = ""
        self.good_stamp: tuple[int, ...] = _stamp_of(os.fstat(descriptor))
        super().__init__(descriptor, self.good_stamp[_SIZE], writable=False)

    def stamp(self) -> tuple[int, ...] | None:
        try:
            return None if self.problem else _stamp_of(os.fstat(self._descriptor))
        except OSError:  # as NFS says of a file that another host has removed
            return None

    def verify(self) -> tuple[int, ...]:
        """A stamp under which the bytes are the old ones. `touch`, `chmod` and a new `pack` leave them so."""
        with self._lock:
            while (stamp := self.stamp()) != self.good_stamp:
                if stamp is None or stamp[_SIZE] != self.size:
                    self._fail(_LOST)
                # A new `pack` only unlinks it, and streams should not then stall while all is read again.
                if stamp[_MODIFIED] != self.good_stamp[_MODIFIED] or stamp[_LINKS] >= self.good_stamp[_LINKS]:
                    age = time.time() - stamp[_CHANGED] / 1e9
                    time.sleep(_SETTLE_SECONDS - min(max(age, 0), _SETTLE_SECONDS))
                    if not self._matches_checksum():
                        self._fail("was overwritten")
                self.good_stamp = stamp
            return self.good_stamp

    def _matches_checksum(self) -> bool:
        digest = xxhash.xxh3_128()
        with contextlib.suppress(OSError):
            for start in range(0, self.size, _BLOCK):
                digest.update(os.pread(self._descriptor, _BLOCK, start))
        return digest.hexdigest() == self._checksum

    def _fail(self, problem: str) -> NoReturn:
        self.problem = self.problem or problem
        raise LoadError(
            f"{self._path}: this file of a pack that is served with --mmap {self.problem}.\n"
            "Copy the pack again, or run `data-server pack` again, and then restart the server."
        )


def _live_files() -> list[_MappedFile]:
    return [file for reference in _files.copy() if (file := reference())]


def _files_at(addresses: list[int]) -> list[_MappedFile]:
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
        file.problem = file.problem or _LOST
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
