"""Memory in which an offset is a file's offset. Only the parts that have been read, and not released, cost any."""

import io
import os

import numpy as np
import xxhash

from ... import memory, pages
from ...progress import Progress
from ..samples import damaged

BLOCK_BYTES = 8 << 20
KEPT_BYTES = 32 << 20  # at the front, which are never set aside


class FileImage:
    def __init__(self, file: io.FileIO, progress: Progress) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.filled, self._unread = 0, self.size
        self.progress = progress
        self._file = file
        self._aside: dict[int, int] = {}  # the hash of each such page, by its start
        self._memory = pages.reserve(self.size)
        self.view = memoryview(self._memory)[: self.size]
        self.bytes = np.frombuffer(self._memory, np.uint8, self.size)

    def read_to(self, end: int) -> None:
        """From the front."""
        if (end := min(end, self.size)) > self.filled:
            memory.require_unless_small(end - self.filled)
            self.fill(self.filled, end)
            self.filled = end

    def fill(self, start: int, end: int) -> None:
        while start < end:
            start += self._read(self.view[start : min(end, start + BLOCK_BYTES)], start)

    def read_apart(self, start: int, count: int) -> bytearray:
        """Bytes that the image will not hold."""
        memory.require_unless_small(count)
        data, done = bytearray(count), 0
        while done < count:
            done += self._read(memoryview(data)[done : done + BLOCK_BYTES], start + done)
        return data

    def set_aside(self, start: int, end: int) -> int:
        """As `release`, but `hold` brings those bytes back. A pickle may hold all the data, and is gone over twice."""
        first, last = -(-max(start, KEPT_BYTES) // pages.HUGE_PAGE), end // pages.HUGE_PAGE
        for at in range(first * pages.HUGE_PAGE, last * pages.HUGE_PAGE, pages.HUGE_PAGE):
            self._aside[at] = self._hash(at)
        return self.release(max(start, KEPT_BYTES), end)

    def hold(self, start: int, end: int) -> None:
        self.read_to(end)
        wanted = range(start - start % pages.HUGE_PAGE, end, pages.HUGE_PAGE) if self._aside else ()
        for at in filter(self._aside.__contains__, wanted):
            memory.require(pages.HUGE_PAGE)
            self.fill(at, at + pages.HUGE_PAGE)
            if self._hash(at) != self._aside.pop(at):  # what was checked must be what is used
                raise damaged("it changed while it was read")

    def release(self, start: int, end: int) -> int:
        return pages.release(self._memory, start, end)

    def _hash(self, start: int) -> int:
        return xxhash.xxh3_64_intdigest(self.view[start : start + pages.HUGE_PAGE])

    def _read(self, target: memoryview, offset: int) -> int:
        count = os.preadv(self._file.fileno(), [target], offset)
        if not count:
            raise damaged("it became shorter while it was read")
        self.progress.read(min(count, self._unread))  # a part that is read again is no progress
        self._unread -= min(count, self._unread)
        return count
