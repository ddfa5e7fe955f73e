"""A mapping of a file that holds no descriptor, and lasts exactly as long as its arrays."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np

from . import interrupts

HUGE_PAGE = 2 << 20
MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Mapping:
    """Python's mmap would keep a duplicate of the descriptor open, and could be closed under a tensor.

    A private mapping shares the file's pages until it writes to them. Before Linux 6.7, it is the only kind that a
    memfd allows once it is sealed against writes.
    """

    def __init__(self, descriptor: int, size: int, *, writable: bool, private: bool = False, offset: int = 0) -> None:
        self.size = size
        self.before_unmap: list[Callable[[], object]] = []
        room = size + HUGE_PAGE  # huge pages need an aligned address
        reserved = _map(None, room, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        # Not at exit: other threads and exit handlers may still read it.
        weakref.finalize(self, _unmap, reserved, room, self.before_unmap).atexit = False
        flags = _MAP_FIXED | (mmap.MAP_PRIVATE | MAP_NORESERVE if private else mmap.MAP_SHARED)
        self.address = _map(reserved + -reserved % HUGE_PAGE, size, _protection(writable), flags, descriptor, offset)
        self.__array_interface__ = {
            "data": (self.address, not writable),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }

    def array(self) -> np.ndarray:
        return np.asarray(self)

    def replace_with_zeros(self, start: int, size: int, *, writable: bool) -> None:
        """These pages become this process's own, at the same addresses."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE | _MAP_FIXED
        _map(self.address + start, size, _protection(writable), flags)


def advise(address: int, size: int, advice: int) -> bool:
    """madvise. Returns whether the kernel took the advice."""
    return not _libc.madvise(address, size, advice)


def _protection(writable: bool) -> int:
    return mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)


def _map(address: int | None, size: int, protection: int, flags: int, descriptor: int = -1, offset: int = 0) -> int:
    mapped: int = _libc.mmap(address, size, protection, flags, descriptor, offset)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped


@interrupts.finalizer
def _unmap(address: int, size: int, first: list[Callable[[], object]]) -> None:
    for action in first:
        action()
    _libc.munmap(address, size)
