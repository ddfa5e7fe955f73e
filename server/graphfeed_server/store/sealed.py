"""Moves arrays into one sealed memfd, which any process can map and none can change.

Arrays that overlap stay so. Each block's old pages are freed once it is copied, so there are never two copies.
"""

import mmap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphfeed_common import memory_file
from graphfeed_common.mapping import HUGE_PAGE, Mapping, advise

from .. import pages
from ..native import address_of
from ..progress import Progress

_ALIGNMENT = 64
_MADV_COLLAPSE = 25  # Linux 6.1
_MOST_REFUSALS = 64  # of a huge page; the kernel may have searched long for each


@dataclass
class _Span:
    """Arrays that overlap, by their addresses."""

    start: int
    end: int
    arrays: list[np.ndarray]
    rank: int  # of the first that was given
    offset: int = 0


class SealedMemory:
    def __init__(self, arrays: Iterable[np.ndarray]) -> None:
        """Makes room for them, in the order given. They must be contiguous."""
        self._spans, size = _spans_of(arrays), 0
        for span in self._spans:
            has_one_start = all(address_of(array) == span.start for array in span.arrays)
            span.offset = size + -size % _ALIGNMENT + (0 if has_one_start else span.start % _ALIGNMENT)
            size = span.offset + span.end - span.start
        self.file = memory_file.create("graphfeed-store", size := pages.whole_pages(size))
        self.mapping = Mapping(self.file.fileno(), size, writable=False, private=True)
        self._prepared = self._refusals = 0

    def fill(self, progress: Progress) -> dict[int, np.ndarray]:
        """By each array's id, a read-only one with its values. The old ones hold garbage afterwards."""
        spans, self._spans, whole = self._spans, [], self.mapping.array()
        successors = {}
        for span in spans:
            self._move(span, progress)
            for array in span.arrays:
                offset = span.offset + address_of(array) - span.start
                successors[id(array)] = np.ndarray(array.shape, array.dtype, whole, offset).view(type(array))
        memory_file.seal(self.file, against_writes=True)
        # A page counts as this process's memory only once it is read, and the first epoch should meet no page faults.
        whole[:: mmap.PAGESIZE].max()
        return successors

    def _move(self, span: _Span, progress: Progress) -> None:
        done, freed = span.start, span.start + -span.start % mmap.PAGESIZE
        for array in span.arrays:
            raw, start = np.asarray(array).reshape(-1).view(np.uint8), address_of(array)
            while done < start + len(raw):
                block, offset = raw[done - start :][: HUGE_PAGE - done % HUGE_PAGE], span.offset + done - span.start
                self._ask_for_huge_pages(offset + len(block))
                memory_file.write(self.file, block.data, offset)
                done += len(block)
                if (count := (done - freed) // mmap.PAGESIZE * mmap.PAGESIZE) > 0:
                    advise(freed, count, mmap.MADV_DONTNEED)
                    freed += count
                progress.tick()

    def _ask_for_huge_pages(self, end: int) -> None:
        """A shuffled gather is much slower without. A memfd usually gets them only this way, from a touched page."""
        while self._prepared < end and self.mapping.size >= HUGE_PAGE and self._refusals < _MOST_REFUSALS:
            memory_file.write(self.file, b"\0", self._prepared)
            self._refusals += not advise(self.mapping.address + self._prepared, HUGE_PAGE, _MADV_COLLAPSE)
            self._prepared += HUGE_PAGE


def _spans_of(arrays: Iterable[np.ndarray]) -> list[_Span]:
    distinct = {id(array): array for array in arrays if array.size}.values()
    spans: list[_Span] = []
    for start, rank, array in sorted((address_of(array), rank, array) for rank, array in enumerate(distinct)):
        if not spans or start >= spans[-1].end:
            spans.append(_Span(start, start, [], rank))
        span = spans[-1]
        span.end, span.rank = max(span.end, start + array.nbytes), min(span.rank, rank)
        span.arrays.append(array)
    return sorted(spans, key=lambda span: span.rank)
