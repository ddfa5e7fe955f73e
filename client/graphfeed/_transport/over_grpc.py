"""Batches as bytes over gRPC. Slower than the ring, but it needs only the one socket."""

import contextlib
import queue
import threading
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from graphfeed_common import grpc_client, ring_client
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.methods import LAYOUT_BYTES, SERVICE, UNARY_METHODS

from .._distributed.position import Position
from .base import RawBatch, out_of_step

_ALIGNMENT = 64
_BATCHES_AHEAD = 2
_inherited: list[Any] = []  # even freeing what a parent's gRPC made can hang a forked child


class GrpcTransport:
    def __init__(self, address: Address) -> None:
        self._address = address

    def call(self, method: str, request: Any, deadline: Deadline) -> Any:
        with grpc_client.connect(self._address) as channel:
            reply = grpc_client.call(channel, self._address, method, request.SerializeToString(), deadline.remaining)
        return UNARY_METHODS[method].reply.FromString(reply)

    def open(self, request: pb.StreamRequest, start: Position, deadline: Deadline) -> "GrpcStream":
        return GrpcStream(self._address, request, start, deadline.remaining)


class GrpcStream:
    lends_memory = False

    def __init__(self, address: Address, request: pb.StreamRequest, start: Position, timeout: float) -> None:
        self._address, self._request = address, request
        self._call: _Call | None = None
        self._next = start
        self._channel = grpc_client.connect(address)
        try:
            self.header: pb.StreamHeader = self._start(start, timeout)
        except BaseException:
            self.close()
            raise

    def take(self, position: Position, following: Position, timeout: float) -> RawBatch:
        if position != self._next:
            self._start(position, timeout)
        assert self._call
        epoch, step, batch = self._call.next(timeout)
        if epoch != position.epoch or step != position.step:
            raise out_of_step(epoch, step, position)
        self._next = following
        return batch

    def close(self) -> None:
        if self._call:
            self._call.cancel()
        self._call = None
        self._channel.close()

    def disown(self) -> None:
        _inherited.append(self)

    def _start(self, position: Position, timeout: float) -> pb.StreamHeader:
        if self._call:
            self._call.cancel()
        self._request.start.CopyFrom(position.message())
        rpc = self._channel.unary_stream(
            f"/{SERVICE}/Stream", pb.StreamRequest.SerializeToString, pb.StreamReply.FromString
        )
        self._call, self._next = _Call(self._address, rpc(self._request)), position
        return self._call.next(timeout)


class _Call:
    """Reads on a thread, because gRPC cannot bound the wait for one message."""

    def __init__(self, address: Address, replies: Any) -> None:
        self._address, self._replies = address, replies
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._room = threading.Semaphore(_BATCHES_AHEAD)
        self._deadline = Deadline(0)
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._read, daemon=True, name="graphfeed-grpc")
        self._thread.start()

    def next(self, timeout: float) -> Any:
        self._deadline = deadline = Deadline(timeout)
        while True:
            with contextlib.suppress(queue.Empty):
                item = self._items.get(timeout=min(deadline.remaining, grpc_client.LONGEST_CALL))
                break
            if not deadline.remaining:
                raise ring_client.explain(self._address, TimeoutError())
        self._room.release()
        if isinstance(item, Exception):
            raise item
        return item

    def cancel(self) -> None:
        self._is_cancelled = True
        self._replies.cancel()
        self._room.release()
        if self._thread is not threading.current_thread():
            self._thread.join(1)

    def _read(self) -> None:
        try:
            for item in self._whole_batches():
                self._items.put(item)
                self._room.acquire()
                if self._is_cancelled:
                    return
            self._items.put(ring_client.explain(self._address, ConnectionResetError()))
        except Exception as error:
            self._items.put(grpc_client.explain(self._address, error) if isinstance(error, grpc.RpcError) else error)

    def _whole_batches(self) -> Iterator[Any]:
        layout, buffer, filled = [0], np.empty(0, np.uint8), 0
        for reply in self._replies:
            self._deadline.note_heartbeat()
            if reply.HasField("header"):
                yield reply.header
            elif reply.HasField("part"):
                part = reply.part
                if part.layout:
                    layout, filled = list(part.layout), 0
                    spare = np.empty(layout[LAYOUT_BYTES] + _ALIGNMENT, np.uint8)
                    buffer = spare[-spare.ctypes.data % _ALIGNMENT :][: layout[LAYOUT_BYTES]]
                data = np.frombuffer(part.data, np.uint8)
                buffer[filled : filled + len(data)] = data
                filled += len(data)
                if filled == len(buffer):
                    yield part.epoch, part.step, RawBatch(buffer, layout)
