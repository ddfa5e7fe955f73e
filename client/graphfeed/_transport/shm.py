"""The client's side of the shared-memory ring.

Each batch is made of views of one array over its slot. A weak reference to that array tells when the last
view has died, and the slot is then released with the next request. Two slots always stay free of the
user: once all others are kept, batches are copied out. Once a ring has ended, `loans` frees what no tensor is in.
"""

import contextlib
import errno
import os
from collections import deque
from typing import Any

import numpy as np

from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from graphfeed_common.mapping import Mapping
from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UnavailableError, error_from_wire

from .._distributed.position import Position
from . import forks
from .base import RawBatch, out_of_step
from .loans import Ledger, Loan

_SPARE_SLOTS = 2  # or one, in a ring of three
# Following a batch's arrays one by one costs a microsecond. That is spared for small batches that are soon dropped.
_FOLLOWED_FROM_BYTES = 1 << 17
_LENT_IN_A_PLAIN_LOOP = 2
_new = tuple.__new__  # a named tuple's own constructor runs Python code


class ShmTransport:
    def __init__(self, address: Address) -> None:
        self._address = address

    def call(self, method: str, request: Any, deadline: Deadline) -> Any:
        return ring_client.call(self._address, method, request, deadline)

    def open(self, request: pb.StreamRequest, start: Position, deadline: Deadline) -> "ShmStream":
        connection, reply = ring_client.begin_call(self._address, "Stream", request, deadline)
        return ShmStream(self._address, connection, pb.StreamHeader.FromString(reply), start)


class _Ring:
    def __init__(self, descriptor: int, number: int, slots: int, slot_bytes: int, group: int) -> None:
        try:
            self.mapping = Mapping(descriptor, slots * slot_bytes, writable=True)
        finally:
            os.close(descriptor)
        self.number, self.group, self.most_kept = number, group, max(slots - _SPARE_SLOTS, _LENT_IN_A_PLAIN_LOOP)
        self.may_widen = slots < frames.USUAL_SLOTS  # before every batch has to be copied out
        # Memoryviews, because numpy would make a view of an array's slice refer to the whole array.
        whole = self.mapping.array().data
        self.slots = [whole[start : start + slot_bytes] for start in range(0, len(whole), slot_bytes)]
        self.most_unfollowed = _LENT_IN_A_PLAIN_LOOP if slot_bytes < _FOLLOWED_FROM_BYTES else 0
        self.ledger = forks.ledgers[self.mapping] = Ledger(self.mapping, slot_bytes)
        self.loans = self.ledger.loans
        self.ended: deque[Loan] = deque()  # appended to by whichever thread drops the last view
        self.releasable: list[int] = []


class ShmStream:
    def __init__(
        self, address: Address, connection: frames.FrameSocket, header: pb.StreamHeader, start: Position
    ) -> None:
        self.header = header
        self._address, self._connection = address, connection
        self._next: Position | None = start
        self._pass = 0
        self._ring: _Ring | None = None
        self._ready: deque[tuple[int, int, int, list[int]]] = deque()  # epoch, step, slot, layout

    def take(self, position: Position, following: Position, timeout: float) -> RawBatch:
        try:
            if position != self._next:
                self._seek(position, timeout)
            ring = self._ring
            if ring and len(ring.ended) + len(ring.releasable) >= ring.group:  # together, for fewer wake-ups
                self._release(ring, timeout)
            if ring and ring.may_widen and len(ring.loans) - len(ring.ended) >= ring.most_kept:
                ring.may_widen = False
                self._send([frames.WIDEN, ring.number], timeout)
            while not self._ready:
                self._receive(timeout)
        except OSError as error:
            raise ring_client.explain(self._address, error) from None
        self._next = following
        epoch, step, slot, layout = self._ready.popleft()
        if epoch != position.epoch or step != position.step:
            raise out_of_step(epoch, step, position)
        ring = self._ring
        if ring:
            buffer = np.frombuffer(ring.slots[slot], np.uint8)
            loan, lent = Loan(buffer, ring.ended.append), len(ring.loans) - len(ring.ended) + 1
            loan.slot, loan.parts = slot, [] if lent > ring.most_unfollowed else None
            ring.loans[slot] = loan
            if ring is self._ring:  # or it has ended before the loan was on record, and the slot is wiped
                return _new(RawBatch, (buffer, layout, ring.mapping, lent > ring.most_kept, loan.parts))
        raise UnavailableError("The dataset was closed while it fetched a batch.")

    @property
    def lends_memory(self) -> bool:
        return bool(self._ring and any(loan() is not None for loan in list(self._ring.loans.values())))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.close()
        self._replace_ring(None)

    def disown(self) -> None:
        self._ring = None
        self.close()

    def _replace_ring(self, ring: _Ring | None) -> None:
        former, self._ring = self._ring, ring
        if former:
            former.ledger.end()

    def _seek(self, position: Position, timeout: float) -> None:
        if self._ring:
            self._ring.releasable += [slot for _, _, slot, _ in self._ready]
        self._ready.clear()
        self._pass += 1
        self._send([frames.SEEK, self._pass, position.message().SerializeToString()], timeout)

    def _release(self, ring: _Ring, timeout: float) -> None:
        while ring.ended:
            slot = ring.ended.popleft().slot
            del ring.loans[slot]
            ring.releasable.append(slot)
        if ring.releasable:
            self._send([frames.RELEASE, ring.number, ring.releasable], timeout)
            ring.releasable = []

    def _send(self, frame: list[Any], timeout: float) -> None:
        try:
            self._connection.send(frame, timeout)
        except ConnectionError:
            while True:  # a server that refuses says why before it hangs up
                if (last := self._connection.receive(timeout))[0] == frames.ERROR:
                    raise error_from_wire(*last[1:]) from None

    def _receive(self, timeout: float) -> None:
        connection, ring = self._connection, self._ring
        frame = connection.poll()
        if frame is None:
            if ring and len(ring.loans) + len(ring.releasable) >= len(ring.slots):
                self._release(ring, timeout)  # the server has no slot to fill
            frame = connection.receive(timeout)
        if frame[0] == frames.HEARTBEAT:
            frame = ring_client.next_frame(connection, Deadline(timeout))
        if frame[0] == frames.BATCHES and ring:
            _, number, epoch, first, slots, layouts = frame
            if number == self._pass:
                self._ready.extend(zip([epoch] * len(slots), range(first, first + len(slots)), slots, layouts))
            else:
                ring.releasable += slots
                self._release(ring, timeout)
        elif frame[0] == frames.RING:
            if not connection.descriptors:
                raise OSError(errno.EMFILE, "the kernel dropped the ring's descriptor")
            self._replace_ring(_Ring(connection.descriptors.popleft(), *frame[1:]))
        elif frame[0] == frames.ERROR:
            raise error_from_wire(*frame[1:])
