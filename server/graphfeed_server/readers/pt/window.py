"""The few blocks of a file's tensors that are in memory. A block is checked the first time that it is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future

import numpy as np

from ... import memory, pages
from .checks import HEADER_BYTES, RecordChecks
from .file_image import BLOCK_BYTES, FileImage
from .zip_directory import Records

BLOCK = pages.HUGE_PAGE
_MOST_BLOCKS = 12
_LONGEST_HEADER = HEADER_BYTES + 2 * 0xFFFF


class Window:
    def __init__(self, image: FileImage, records: Records, pickle: tuple[int, int] = (0, 0)) -> None:
        """It reads and checks the front, as far as the record at that position and of that size. The front stays."""
        self._image, self._records, self._most = image, records, _MOST_BLOCKS
        self._comparing: Future[None] | None = None
        self.thread: Executor | None = None  # for checksums. With one, `checks.corrupt` lags until `wait`
        self.checks = RecordChecks(image, records)
        aside, end = pickle[0], sum(pickle)
        self._first = self._first_unread = -(-max(image.filled, end and end + _LONGEST_HEADER) // BLOCK)
        for start in range(0, front := min(self._first * BLOCK, records.end), BLOCK_BYTES):
            image.read_to(stop := min(start + BLOCK_BYTES, front))
            self._check([(start, stop)])
            aside = image.set_aside(aside, min(stop, end))
        self._is_read = np.arange(-(-image.size // BLOCK)) < self._first
        self._held: dict[int, None] = {}  # the longest unused first

    @property
    def blocks(self) -> int:
        return len(self._is_read)

    def starts_of(self, records: np.ndarray) -> np.ndarray:
        if not (starts := self.checks.starts[records]).all():
            headers = self._records.positions[records[starts == 0]]
            self.hold(np.union1d(headers // BLOCK, (headers + HEADER_BYTES - 1) // BLOCK).tolist())
            starts = self.checks.starts[records]
        return starts

    def hold(self, blocks: Sequence[int]) -> None:
        """The image has these, which must rise, until the next call."""
        wanted = [block for block in blocks if block >= self._first]
        missing = [block for block in wanted if self._held.pop(block, True)]
        self._held.update(dict.fromkeys(wanted))
        if not missing:
            return
        fresh = [block for block in missing if not self._is_read[block]]
        if len(wanted) > _MOST_BLOCKS:  # the rows of a transposed matrix would have it read again and again
            self._most += len(missing) - len(fresh)
        if max(self._most, len(wanted)) > _MOST_BLOCKS:
            memory.require(len(missing) * BLOCK)
        for start, end in self._ranges(missing):
            self._image.fill(start, end)
        self._is_read[fresh] = True
        self.wait()
        for block in list(self._held)[: -max(self._most, len(wanted))]:
            del self._held[block]
            self._image.release(block * BLOCK, (block + 1) * BLOCK)
        self._check(list(self._ranges(fresh)))

    def bytes_between(self, start: int, end: int) -> np.ndarray:
        """Valid until the next call. Samples in a random order would otherwise each read a block again."""
        blocks = range(start // BLOCK, -(-end // BLOCK))
        if len(blocks) == 1 and blocks.start == next(reversed(self._held), None):
            return self._image.bytes[start:end]
        is_held = all(block < self._first or block in self._held for block in blocks)
        if not is_held and self._is_read[blocks.start : blocks.stop].all():
            return np.frombuffer(self._image.read_apart(start, end - start), np.uint8)
        self.hold(blocks)
        return self._image.bytes[start:end]

    def check_before(self, end: int, then: Callable[[], None]) -> None:
        """Reads the blocks that nothing has asked for, and calls `then` after each."""
        while (self._first_unread + 1) * BLOCK <= end and self._first_unread < self.blocks:
            if not self._is_read[self._first_unread]:
                self.hold([self._first_unread])
                then()
            self._first_unread += 1

    def wait(self) -> None:
        if self._comparing:
            self._comparing.result()

    def _check(self, ranges: list[tuple[int, int]]) -> None:
        def compare() -> None:
            for start, end in ranges:
                self.checks.compare(start, end)

        for start, end in ranges:
            self.checks.locate(start, end)
        if self.thread:
            self._comparing = self.thread.submit(compare)
        else:
            compare()

    def _ranges(self, blocks: Iterable[int]) -> Iterator[tuple[int, int]]:
        """In bytes, of blocks that follow each other."""
        rising = np.array(blocks, np.int64)
        for run in np.split(rising, np.flatnonzero(np.diff(rising) > 1) + 1) if len(rising) else ():
            if (start := int(run[0]) * BLOCK) < self._records.end:
                yield start, min((int(run[-1]) + 1) * BLOCK, self._records.end)
