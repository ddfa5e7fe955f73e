"""A file that is read once, front to back, into memory in which an offset is the file's offset."""

import io
import os

import numpy as np

from ... import memory, pages
from ...progress import Progress
from ..samples import damaged

BLOCK_BYTES = 16 << 20


class FileImage:
    def __init__(self, file: io.FileIO, progress: Progress) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.filled = 0
        self.progress = progress
        self._file = file
        self._memory = pages.reserve(self.size)
        self.view = memoryview(self._memory)[: self.size]
        self.bytes = np.frombuffer(self._memory, np.uint8, self.size)

    def read_to(self, end: int) -> None:
        end = min(end, self.size)
        memory.require_unless_small(end - self.filled)
        while self.filled < end:
            self.filled += self._read(self.view[self.filled : min(end, self.filled + BLOCK_BYTES)], self.filled)

    def read_ahead(self, start: int, count: int) -> bytearray:
        """Bytes from beyond what has been read, which the image will not hold."""
        memory.require_unless_small(count)
        data, done = bytearray(count), 0
        while done < count:
            done += self._read(memoryview(data)[done : done + BLOCK_BYTES], start + done)
        return data

    def release(self, start: int, end: int) -> int:
        return pages.release(self._memory, start, end)

    def _read(self, target: memoryview, offset: int) -> int:
        count = os.preadv(self._file.fileno(), [target], offset)
        if not count:
            raise damaged("it became shorter while it was read")
        self.progress.read(count)
        return count
