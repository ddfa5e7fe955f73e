"""A shared mapping of a file that holds no descriptor, and lasts exactly as long as its arrays."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable

import numpy as np

_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Mapping:
    """Python's mmap would keep a duplicate of the descriptor open, and could be closed under a tensor."""

    def __init__(self, descriptor: int, size: int, *, writable: bool) -> None:
        self.address = _map(None, size, writable, mmap.MAP_SHARED, descriptor)
        self.size = size
        self.before_unmap: list[Callable[[], object]] = []
        self.__array_interface__ = {
            "data": (self.address, not writable),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }
        # Not at exit: other threads and exit handlers may still read it.
        weakref.finalize(self, _unmap, self.address, size, self.before_unmap).atexit = False

    def array(self) -> np.ndarray:
        return np.asarray(self)

    def replace_with_zeros(self, start: int, size: int, *, writable: bool) -> None:
        """These pages become this process's own, at the same addresses."""
        _map(self.address + start, size, writable, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED, -1)


def _map(address: int | None, size: int, writable: bool, flags: int, descriptor: int) -> int:
    mapped: int = _libc.mmap(address, size, mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0), flags, descriptor, 0)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped


def _unmap(address: int, size: int, first: list[Callable[[], object]]) -> None:
    for action in first:
        action()
    _libc.munmap(address, size)
