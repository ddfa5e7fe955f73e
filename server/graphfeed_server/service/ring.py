"""One stream over shared memory.

The ring is a sealed memfd of equal slots, and each slot holds one batch. The server fills free slots and says
so in a frame. From then on a slot is the client's, which reads it in place, until the client releases it.
With no free slot, this stream's thread waits, and no one else does. A batch that does not fit gets a new,
larger ring; the old one lives on in the client for as long as its batches do. The right to the largest ring that
the stream will need is reserved with its first. frames.py lists the frames.
"""

import mmap
from typing import Any

from graphfeed_common import memory_file
from graphfeed_common.mapping import Mapping
from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.methods import LAYOUT_BYTES

from ..collate.collator import MOST_AT_ONCE, PAIR_FROM_BYTES
from . import background
from .chosen import ChosenFeed
from .feed import PlannedFeed
from .streams import Stream, Streams

_RING_BYTES = 24 << 20  # small batches get more slots, so that they can go in groups, with fewer wake-ups
_BYTES_FOR_EACH_CORE = 6 << 20  # at a time, so that waking it and waiting for it cost little


class RingStream:
    def __init__(
        self, connection: frames.FrameSocket, feed: PlannedFeed | ChosenFeed, stream: Stream, streams: Streams
    ) -> None:
        self._connection, self._feed, self._stream, self._streams = connection, feed, stream, streams
        self._ring = self._pass = self._slot_bytes = self._group = self._room = 0
        self._fewest = feed.fewest_slots
        self._mapping: Mapping | None = None
        self._addresses: list[int] = []
        self._free: list[int] = []
        self._lent: set[int] = set()

    def run(self) -> None:
        """Ends only by raising, usually the OSError of a client that has gone."""
        connection, feed = self._connection, self._feed
        is_ahead = False
        while True:
            if feed.is_idle or (self._ring and not self._free):
                self._stream.begin_wait()
                self._handle(connection.receive(None))
                self._stream.end_wait()
                is_ahead = True
                continue
            while frame := connection.poll():
                self._handle(frame)
            while planning := feed.plan_ready():
                background.wait(planning, lambda: connection.send([frames.HEARTBEAT], None))
            is_ahead = is_ahead and len(self._free) <= self._group + 1
            self._send_batches(self._most_at_once(is_ahead))

    def _most_at_once(self, is_ahead: bool) -> int:
        """Large batches go several at a time, on two cores, only while the trainer is the one that waits."""
        if self._slot_bytes < PAIR_FROM_BYTES:
            return self._group
        return 1 if is_ahead else max(self._group, _BYTES_FOR_EACH_CORE // self._slot_bytes * 2)

    def _send_batches(self, most: int) -> None:
        feed, free = self._feed, self._free
        epoch, step, slots = feed.epoch, feed.step, free[:most]
        layouts = feed.write([self._addresses[slot] for slot in slots], self._slot_bytes)
        if not layouts:
            self._replace_ring(feed.room_for_next_steps())
            return
        del slots[len(layouts) :], free[: len(layouts)]
        self._lent.update(slots)
        self._connection.send([frames.BATCHES, self._pass, epoch, step, slots, layouts], None)
        self._stream.sent(epoch, feed.step, len(slots), sum([layout[LAYOUT_BYTES] for layout in layouts]))

    def _handle(self, frame: list[Any]) -> None:
        match frame:
            case [frames.RELEASE, int(ring), list(slots)]:
                for slot in slots if ring == self._ring else ():
                    if type(slot) is not int or slot not in self._lent:
                        raise frames.BadFrameError("the release of a slot that it does not hold")
                    self._lent.remove(slot)
                    self._free.append(slot)
            case [frames.SEEK, int(number), bytes(position)]:
                self._pass = number
                self._feed.seek(pb.Position.FromString(position))
            case [frames.WIDEN, int(ring)]:
                if ring == self._ring and 0 < len(self._addresses) < frames.USUAL_SLOTS:
                    self._fewest = len(self._addresses) + 1
                    self._replace_ring(self._room)
            case _:
                raise frames.BadFrameError("a frame that has no place in a stream")

    def _replace_ring(self, room: int) -> None:
        # A quarter more, so that later, larger batches seldom need yet another. Untouched pages cost nothing.
        largest, limits, wanted = self._feed.largest, self._streams.limits, room * 5 // 4
        self._slot_bytes = _in_pages(min(wanted, largest) if room <= largest else wanted)
        spare, fewest, self._room = limits.spare(_RING_BYTES), self._fewest, room
        count = max(fewest, min(spare // self._slot_bytes, MOST_AT_ONCE))
        self._group = max(2, count // 4) if count >= frames.USUAL_SLOTS else 1
        size = count * self._slot_bytes
        largest_slot = _in_pages(largest)
        at_most = max(fewest * largest_slot, min(spare, MOST_AT_ONCE * largest_slot))
        self._streams.reserve(self._stream, size, at_most=at_most, advice=self._feed.advice)
        with memory_file.create("graphfeed-ring", size) as file:
            memory_file.seal(file, against_writes=False)
            self._mapping = Mapping(file.fileno(), size, writable=True)
            self._ring += 1
            self._connection.send([frames.RING, self._ring, count, self._slot_bytes, self._group], None, file.fileno())
        self._addresses = [self._mapping.address + slot * self._slot_bytes for slot in range(count)]
        self._free, self._lent = list(range(count)), set()


def _in_pages(size: int) -> int:
    return (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE
