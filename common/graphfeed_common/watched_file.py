"""Tells whether a mapped file of a pack still has the bytes that were checked at the load.

The kernel moves a file's times before it changes its bytes. So a reader looks at the file after it has read.
"""

import contextlib
import os
import time
import weakref
from operator import attrgetter

import xxhash

LOST = "was cut short, or cannot be read any more"
_BLOCK = 16 << 20
_SETTLE_SECONDS = 1.0  # for a write that has moved a file's times to finish moving its bytes
_stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_nlink")
_CHANGED, _MODIFIED, _SIZE, _LINKS = range(4)


class WatchedFile:
    def __init__(self, path: str, descriptor: int, checksum: str, good_stamp: tuple[int, ...] = ()) -> None:
        """Takes over the descriptor. `checksum` is the file's XXH3-128."""
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.path, self.descriptor, self.checksum = path, descriptor, checksum
        self.good_stamp = good_stamp or _stamp_of(os.fstat(descriptor))
        self.size = self.good_stamp[_SIZE]
        self.problem = ""

    def stamp(self) -> tuple[int, ...] | None:
        try:
            return None if self.problem else _stamp_of(os.fstat(self.descriptor))
        except OSError:  # as NFS says of a file that another host has removed
            return None

    def complaint(self) -> str:
        """Empty if the bytes are the old ones, under `good_stamp`. `touch`, `chmod` and a new `pack` leave them so."""
        while (stamp := self.stamp()) != self.good_stamp:
            if stamp is None or stamp[_SIZE] != self.size:
                self.problem = self.problem or LOST
                return (
                    f"{self.path}: this file of a pack that is served with --mmap {self.problem}.\n"
                    "Copy the pack again, or run `data-server pack` again, and then restart the server."
                )
            # A new `pack` only unlinks it, and streams should not then stall while all is read again.
            is_unlinked = stamp[_MODIFIED] == self.good_stamp[_MODIFIED] and stamp[_LINKS] < self.good_stamp[_LINKS]
            if is_unlinked or self._matches_checksum(age=time.time() - stamp[_CHANGED] / 1e9):
                self.good_stamp = stamp
            else:
                self.problem = self.problem or "was overwritten"
        return ""

    def _matches_checksum(self, age: float) -> bool:
        time.sleep(_SETTLE_SECONDS - min(max(age, 0), _SETTLE_SECONDS))
        digest = xxhash.xxh3_128()
        with contextlib.suppress(OSError):
            for start in range(0, self.size, _BLOCK):
                digest.update(os.pread(self.descriptor, _BLOCK, start))
        return digest.hexdigest() == self.checksum
