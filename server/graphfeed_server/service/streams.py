"""The open streams: their limits, and what `status` says about them."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import LimitError

from ..memory import size_text

_RATE_SECONDS = 2.0


@dataclass
class Limits:
    streams: int = 256
    ring_bytes: int = 32 << 30
    request_bytes: int = 512 << 20

    def spare(self, wanted: int) -> int:
        """A stream's bytes that only add speed stay within an equal share of the limit."""
        return min(wanted, self.ring_bytes // self.streams)

    def check_request(self, size: int) -> None:
        if size > self.request_bytes:
            raise LimitError(
                f"The request takes {size_text(size)}, and the server accepts {size_text(self.request_bytes)}. "
                "Send fewer indices or weights, or raise its --max-request-size."
            )


class Stream:
    """Its own thread writes the counters, and any other may read them."""

    def __init__(self, status: pb.StreamStatus, *, follows_plan: bool = True) -> None:
        self.fixed, self.follows_plan = status, follows_plan
        self.promised_bytes = 0  # its part of the limit, which its ring may grow into
        self.epoch = self.step = self.batches = self.bytes = self.ring_bytes = 0
        self._idle, self._idle_since = 0.0, 0.0
        self._marks = [(time.monotonic(), 0, 0.0)] * 2

    def sent(self, epoch: int, step: int, batches: int, size: int) -> None:
        self.epoch, self.step = epoch, step
        self.batches += batches
        self.bytes += size

    def begin_wait(self) -> None:
        self._idle_since = time.monotonic()

    def end_wait(self) -> None:
        self._idle, self._idle_since = self._idle + time.monotonic() - self._idle_since, 0.0

    def status(self) -> pb.StreamStatus:
        """Rates run from an earlier call that is at least two seconds old, or else from the stream's start."""
        now, since = time.monotonic(), self._idle_since
        mark = (now, self.batches, self._idle + (now - since if since else 0))
        if now - self._marks[1][0] >= _RATE_SECONDS:
            self._marks = [self._marks[1], mark]
        seconds, batches, idle = (new - old for new, old in zip(mark, self._marks[0]))
        status = pb.StreamStatus(
            epoch=self.epoch,
            step=self.step,
            batches=self.batches,
            bytes=self.bytes,
            ring_bytes=self.ring_bytes,
            batches_per_second=batches / max(seconds, 1e-9),
            waiting_for="trainer" if idle > seconds / 4 else "server",
        )
        status.MergeFrom(self.fixed)
        return status


class Streams:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.refusals: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._open: dict[int, Stream] = {}
        self._numbers = itertools.count(1)
        self._closed_batches: Counter[str] = Counter()
        self._closed_bytes: Counter[str] = Counter()

    @contextlib.contextmanager
    def open(self, dataset: str, transport: str, request: pb.StreamRequest) -> Iterator[Stream]:
        rank, world_size, number = request.rank, request.world_size or 1, next(self._numbers)
        stream = Stream(
            pb.StreamStatus(
                id=number,
                dataset=dataset,
                transport=transport,
                rank=rank,
                world_size=world_size,
                pid=request.pid,
            ),
            follows_plan=not request.start.rows,
        )
        with self._lock:
            if len(self._open) >= self.limits.streams:
                self.refusals["streams"] += 1
                raise LimitError(
                    f"The server has {self.limits.streams} streams open, which is its limit. "
                    "close() datasets that are done, or raise its --max-streams."
                )
            self._open[number] = stream
        try:
            yield stream
        finally:
            with self._lock:
                del self._open[number]
                self._closed_batches[dataset] += stream.batches
                self._closed_bytes[dataset] += stream.bytes

    def reserve(self, stream: Stream, size: int, *, at_most: int = 0, advice: Callable[[], str] = str) -> None:
        """In place of what the stream had. One that follows a plan asks first for all that it will need, `at_most`.

        It is never refused after that: a batch that beats the odds is served, and does not end a week's training.
        """
        with self._lock:
            if stream.follows_plan and stream.promised_bytes:
                stream.ring_bytes = size
                return
            wanted = max(size, at_most)
            others = sum(each.promised_bytes for each in self._open.values()) - stream.promised_bytes
            if others + wanted <= self.limits.ring_bytes:
                stream.ring_bytes, stream.promised_bytes = size, wanted
                return
            self.refusals["ring_memory"] += 1
        raise LimitError(
            f"This stream needs {size_text(wanted)} for its largest batches, others hold {size_text(others)}, and "
            f"the server allows {size_text(self.limits.ring_bytes)}. Use smaller batches, or raise its "
            f"--max-ring-memory to cover the streams of all ranks.{advice()}"
        )

    def statuses(self) -> list[pb.StreamStatus]:
        with self._lock:
            return [stream.status() for stream in self._open.values()]

    def totals(self) -> tuple[Counter[str], Counter[str]]:
        """The batches and bytes sent since the start, by dataset."""
        with self._lock:
            batches, sizes = self._closed_batches.copy(), self._closed_bytes.copy()
            for stream in self._open.values():
                batches[stream.fixed.dataset] += stream.batches
                sizes[stream.fixed.dataset] += stream.bytes
        return batches, sizes
