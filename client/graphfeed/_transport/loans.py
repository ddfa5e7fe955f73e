"""Which parts of a ring the user's tensors are in, so that a ring that has ended can give back all the rest.

A ring is one file, and any mapping of it keeps all its pages. So holes are punched in it, around the tensors that are
left, and again as each of those dies. The tensors themselves are never moved: another thread may be writing to one.
"""

import mmap
import os
import weakref
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphfeed_common import interrupts
from graphfeed_common.mapping import Mapping, advise

from .base import Parts

# A server may fill a few more slots before it notices that its client has left, so these are swept again.
_lately_ended: "deque[weakref.ref[Ledger]]" = deque(maxlen=8)


class Loan(weakref.ref[np.ndarray]):
    """Of one slot. It refers to the array over the whole slot, which each of the batch's arrays keeps alive."""

    __slots__ = ("parts", "slot")
    slot: int
    parts: Parts | None


class Span(NamedTuple):
    start: int  # in the ring
    stop: int
    array: np.ndarray  # these bytes stay as they are while it lives


class Ledger:
    """It does not keep its ring mapped."""

    def __init__(self, mapping: Mapping, slot_bytes: int) -> None:
        self.loans: dict[int, Loan] = {}
        self.forks: set[int] = set()  # nothing is freed while the child of one of these may have to read it
        self._mapping, self._address, self._slot_bytes = weakref.ref(mapping), mapping.address, slot_bytes
        self._slots = range(mapping.size // slot_bytes)
        self._owner: int | None = None  # the process in which the ring has ended

    def spans(self, loan: Loan | None) -> Iterator[Span]:
        """What is still in use of that slot."""
        if loan is None:
            return
        for part in loan.parts or [loan]:
            if (array := part()) is not None and array.nbytes:
                start = array.__array_interface__["data"][0] - self._address
                yield Span(start, start + array.nbytes, array)

    def end(self) -> None:
        """No slot will be lent again."""
        self._owner = os.getpid()
        kept = [(slot, span) for slot, loan in self.loans.copy().items() for span in self.spans(loan)]
        for slot, span in kept:
            weakref.finalize(span.array, self._sweep_slot, slot).atexit = False
        if kept:
            _lately_ended.append(weakref.ref(self))
        for ledger in filter(None, [each() for each in _lately_ended.copy()]):
            ledger.sweep()

    def sweep(self) -> None:
        """Frees each page that holds no tensor, if the ring has ended."""
        for slot in self._slots:
            self._free_gaps(slot)

    @interrupts.finalizer
    def _sweep_slot(self, slot: int) -> None:
        self._free_gaps(slot)

    def _free_gaps(self, slot: int) -> None:
        mapping = self._mapping()
        if mapping is None or self.forks or self._owner != os.getpid():
            return
        start, end = slot * self._slot_bytes, (slot + 1) * self._slot_bytes
        for used, after in [*sorted(span[:2] for span in self.spans(self.loans.get(slot))), (end, end)]:
            first, last = start + -start % mmap.PAGESIZE, used - used % mmap.PAGESIZE
            if first < last:
                advise(mapping.address + first, last - first, mmap.MADV_REMOVE)
            start = max(start, after)
