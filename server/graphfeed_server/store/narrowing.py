"""Holds values in the smallest encoding that keeps them all, while they stream in.

The first values that an encoding cannot take move all that is held to the next that can. An encoding that fails for
some values fails for any more, so where they end up depends on the values alone, and not on their order or chunks.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from graphfeed_common.narrow import MOST_CODES, Coded, Flat, widened

from ..progress import Progress
from .buffer import BYTE, Allocator, Appender, Buffer
from .encodings import Encoding, encodings_for

_BLOCK = 1 << 16  # elements, so that several passes over one block find it in the cache
_FEWEST_BYTES = 32 << 10  # that are worth the calls
_MOST_DECIMALS = 9


class NarrowBuffer(Appender):
    """It takes bytes as they were saved, and counts its starts in those."""

    def __init__(self, dtype: np.dtype, allocator: Allocator, progress: Progress, *, may_code: bool = True) -> None:
        super().__init__()
        self._dtype, self._allocator, self._progress = dtype, allocator, progress
        self._ladder = encodings_for(dtype, may_code=may_code)
        self._encoding = self._ladder.pop(0)()
        self._held, self._count = Buffer(allocator), 0
        self._waiting = bytearray()
        self._expected = self._promised = 0  # elements in all, and the bytes that the allocator was told of

    def write(self, item: bytes | memoryview) -> int:
        start, self.size = self.size, self.size + len(item)
        if len(self._waiting) + len(item) < _FEWEST_BYTES:
            self._waiting += item
            return start
        eight, item = 8 * self._dtype.itemsize, memoryview(item)
        first = -len(self._waiting) % eight
        last = first + max(len(item) - first, 0) // eight * eight
        self._hold(self._waiting + item[:first])
        self._hold(item[first:last])
        self._waiting = bytearray(item[last:])
        return start

    def expect(self, size: int) -> None:
        """So many more bytes will be written. If they cannot fit, that shows as soon as the values tell."""
        self._expected = (self.size + size) // self._dtype.itemsize
        self._promise()

    def finish(self) -> Flat:
        self._hold(self._waiting)
        self._waiting = bytearray()
        data = self._encoding.over(self._held, self._count)
        if isinstance(data, Coded) and len(data) <= 8 * MOST_CODES:  # its values may take more than its codes save
            plain = narrowed([data], self._dtype, self._allocator, self._progress, may_code=False)
            return plain if plain.nbytes <= data.nbytes + data.values.nbytes else data
        return data if len(data) else np.empty(0, self._dtype)

    def drained(self) -> Iterator[np.ndarray]:
        """What is held now, as it was saved. Its memory is freed as the blocks are taken."""
        buffer, bits = self._held, self._encoding.bits
        blocks = self._wide(self._encoding.over(buffer, self._count))

        def freeing() -> Iterator[np.ndarray]:
            released = done = 0
            for block in blocks:
                yield block
                released = buffer.release(released, (done := done + len(block)) * bits // 8)

        return freeing()

    def _hold(self, raw: bytearray | memoryview) -> None:
        for _, block in blocks_of(np.frombuffer(raw, self._dtype), self._progress):
            while (encoded := self._encoding.encode(block)) is None:
                self._move_on(block)
            self._held.write(encoded.view(BYTE).data)
            self._count += len(block)
        self._promise()

    def _move_on(self, block: np.ndarray) -> None:
        """To the next encoding that takes both this block and all that is held. The old is freed as it goes."""
        held, old_bits, drained = self._encoding.over(self._held, self._count), self._encoding.bits, self.drained()
        while True:
            make = self._ladder.pop(0)
            self._encoding = encoding = make()
            if not self._ladder or (_takes(make(), [block]) and _takes(encoding, chain(self._wide(held), [block]))):
                break
        self._promise()
        self._allocator.claim(self._count * (encoding.bits - old_bits) // 8)
        self._held = Buffer(self._allocator)
        for part in drained:
            encoded = encoding.encode(part)
            assert encoded is not None
            self._held.write(encoded.view(BYTE).data)

    def _wide(self, held: Flat) -> Iterator[np.ndarray]:
        return (widened(block, self._dtype) for _, block in blocks_of(held, self._progress))

    def _promise(self) -> None:
        before, self._promised = self._promised, max(self._expected - self._count, 0) * self._encoding.bits // 8
        if self._promised != before:
            self._allocator.promise(self._promised - before)


def blocks_of(data: Flat, progress: Progress) -> Iterator[tuple[int, np.ndarray]]:
    for start in range(0, len(data), _BLOCK):
        progress.tick()
        yield start, data[start : start + _BLOCK]


def narrowed(
    parts: Iterable[Flat], dtype: np.dtype, allocator: Allocator, progress: Progress, *, may_code: bool = True
) -> Flat:
    """The parts end to end, as values of `dtype`."""
    buffer = NarrowBuffer(dtype, allocator, progress, may_code=may_code)
    for part in parts:
        for _, block in blocks_of(part, progress):
            with np.errstate(all="ignore"):
                buffer.write(np.ascontiguousarray(widened(block, dtype)).view(BYTE).data)
    return buffer.finish()


def decimals_of(data: Flat, progress: Progress) -> int:
    """So many that each of these float64 comes back when its float32 is rounded to them, or 0 if there is no such."""

    def comes_back(block: np.ndarray, decimals: int) -> bool:
        back = block.astype(np.float32).astype(np.float64).round(decimals)
        return back.tobytes() == block.astype(np.float64, copy=False).tobytes()

    with np.errstate(all="ignore"):
        for decimals in range(1, _MOST_DECIMALS + 1):
            if all(comes_back(block, decimals) for _, block in blocks_of(data, progress)):
                return decimals
    return 0


def _takes(encoding: Encoding, blocks: Iterable[np.ndarray]) -> bool:
    return all(encoding.encode(block) is not None for block in blocks)
