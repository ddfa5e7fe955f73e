"""Bytes that grow in place, so that loading never holds two copies."""

import mmap
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import xxhash

from .. import memory, pages
from .seen_values import SeenValues

BYTE = np.dtype(np.uint8)
_CHECK_EVERY = 16 << 20
_JOINED_BELOW = 16 << 10  # smaller items are quicker to join than to write one by one


class Allocator:
    """Makes buffers in RAM, or, for a pack that may be larger than RAM, in nameless files in `folder`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.promised = 0  # bytes that are reserved and not yet written, which the system does not count
        self._unchecked = 0

    def promise(self, count: int) -> None:
        """A negative count says that so many have been written."""
        self.promised += count
        if count > 0:
            self.require(self.promised)

    def require(self, count: int) -> None:
        memory.require_unless_small(0 if self.folder else count)

    def claim(self, count: int) -> None:
        self._unchecked += count
        if self._unchecked >= _CHECK_EVERY:
            self._unchecked = 0
            memory.require(0 if self.folder else count)


class Appender(ABC):
    def __init__(self) -> None:
        self.size = 0
        self._seen = SeenValues()

    @abstractmethod
    def write(self, item: bytes | memoryview) -> int:
        """Returns its start."""

    def append(self, items: Sequence[bytes | memoryview], share_from: int) -> list[int]:
        """Returns each item's start. An item of `share_from` bytes or more is stored only once.

        Sharing goes by content, never by identity: a source may refill one tensor for every sample.
        """
        lengths = list(map(len, items))
        if max(lengths) < share_from:
            return list(accumulate(lengths[:-1], initial=self.write(b"".join(items))))
        hashes = b"".join([xxhash.xxh3_128_digest(item) for item in items if len(item) >= share_from])
        starts = self._seen.starts(hashes, lengths, share_from, self.size)
        if starts[-1] - self.size == sum(lengths[:-1]) and max(lengths) < _JOINED_BELOW:  # none was seen before
            self.write(b"".join(items))
            return starts
        return self._write_new(items, starts)

    def append_joined(self, raw: memoryview, lengths: np.ndarray, share_from: int) -> np.ndarray:
        """The same, for items that lie end to end."""
        ends = np.cumsum(lengths)
        offsets, is_long = ends - lengths, lengths >= share_from
        if is_long.any():
            long = map(raw.__getitem__, map(slice, offsets[is_long].tolist(), ends[is_long].tolist()))
            hashes = b"".join(map(xxhash.xxh3_128_digest, long))
            starts = self._seen.starts(hashes, lengths.tolist(), share_from, self.size)
            if starts[-1] - self.size != offsets[-1]:
                items = map(raw.__getitem__, map(slice, offsets.tolist(), ends.tolist()))
                return np.array(self._write_new(items, starts), np.int64)
        return self.write(raw) + offsets

    def _write_new(self, items: Iterable[bytes | memoryview], starts: list[int]) -> list[int]:
        for item, start in zip(items, starts):
            if start == self.size:
                self.write(item)
        return starts

    def seal(self) -> None:
        """Nothing more will be appended."""
        self._seen = SeenValues()


class Buffer(Appender):
    def __init__(self, allocator: Allocator) -> None:
        super().__init__()
        self._allocator = allocator
        self._memory = pages.reserve(0)
        self._file: int | None = None

    def extend(self, count: int) -> int:
        """Adds `count` zero bytes, and returns where they start. No `array` may be alive."""
        self._allocator.claim(count)
        start, self.size = self.size, self.size + count
        if self.size > len(self._memory):
            self._grow(pages.whole_pages(max(self.size, len(self._memory) * 5 // 4)))
        return start

    def write(self, item: bytes | memoryview) -> int:
        start = self.extend(len(item))
        self._memory[start : self.size] = item
        return start

    def array(self, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._memory, dtype, self.size // dtype.itemsize)

    def release(self, start: int, end: int) -> int:
        return pages.release(self._memory, start, end)

    def _grow(self, capacity: int) -> None:
        if self._file is None and self._allocator.folder and capacity > pages.HUGE_PAGE:
            self._move_to_disk(self._allocator.folder)
        if self._file is not None:
            os.posix_fallocate(self._file, 0, capacity)  # a full disk would otherwise be a SIGBUS
        self._memory.resize(capacity)
        if self._file is None:
            pages.prefer_huge_pages(self._memory)

    def _move_to_disk(self, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=folder, prefix=".spill-") as file:
            file.write(self._memory)
            file.flush()
            self._memory = mmap.mmap(file.fileno(), len(self._memory))
            self._file = os.dup(file.fileno())

    def __del__(self) -> None:
        if self._file is not None:
            os.close(self._file)
