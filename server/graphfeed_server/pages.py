"""Anonymous memory whose pages can be given back one range at a time."""

import contextlib
import mmap

from graphfeed_common.mapping import HUGE_PAGE as HUGE_PAGE
from graphfeed_common.mapping import MAP_NORESERVE


def reserve(size: int) -> mmap.mmap:
    """Costs address space only, until it is written."""
    memory = mmap.mmap(-1, whole_pages(size), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
    prefer_huge_pages(memory)
    return memory


def whole_pages(size: int) -> int:
    page = HUGE_PAGE if size > HUGE_PAGE else mmap.PAGESIZE
    return max(page, -(-size // page) * page)


def prefer_huge_pages(memory: mmap.mmap) -> None:
    """They are quicker to fault in, and a shuffled gather would otherwise miss the TLB at every sample."""
    if len(memory) > HUGE_PAGE:
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)


def release(memory: mmap.mmap, start: int, end: int) -> int:
    """Frees the huge pages that lie wholly in the range. Returns where the next call should start."""
    first, last = -(-start // HUGE_PAGE) * HUGE_PAGE, min(end, len(memory)) // HUGE_PAGE * HUGE_PAGE
    if last <= first:
        return start
    memory.madvise(mmap.MADV_DONTNEED, first, last - first)
    return last
