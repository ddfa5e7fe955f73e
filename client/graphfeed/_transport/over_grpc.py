"""Batches as bytes over gRPC. Slower than the ring, but it needs only the one socket."""

import contextlib
import os
import queue
import threading
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import GraphFeedError, LimitError, error_from_wire
from graphfeed_protos.methods import LAYOUT_BYTES, SERVICE, UNARY_METHODS, WORK_METADATA

from .._distributed.position import Position
from .base import RawBatch, out_of_step

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.default_authority", "localhost"),
    # Each attempt gets a new connection, and not a shared one that is backing off for seconds.
    ("grpc.use_local_subchannel_pool", 1),
    # A fixed window. A growing one would let a slow trainer's stream buffer ever more.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
]
_LONGEST_CALL = 86400.0
_ALIGNMENT = 64
_BATCHES_AHEAD = 2
_inherited: list[Any] = []  # even freeing what a parent's gRPC made can hang a forked child


class GrpcTransport:
    def __init__(self, address: Address) -> None:
        self._address = address

    def call(self, method: str, request: Any, deadline: Deadline) -> Any:
        with grpc.insecure_channel(self._address.grpc_target, _OPTIONS) as channel:
            rpc = channel.unary_unary(
                f"/{SERVICE}/{method}",
                type(request).SerializeToString,
                UNARY_METHODS[method].reply.FromString,
            )
            try:
                return rpc(request, timeout=min(deadline.remaining, _LONGEST_CALL))
            except grpc.RpcError as error:
                raise _explain(self._address, error) from None

    def open(self, request: pb.StreamRequest, start: Position, deadline: Deadline) -> "GrpcStream":
        return GrpcStream(self._address, request, start, deadline.remaining)


class GrpcStream:
    lends_memory = False

    def __init__(self, address: Address, request: pb.StreamRequest, start: Position, timeout: float) -> None:
        self._address, self._request = address, request
        self._call: _Call | None = None
        self._next = start
        self._channel = grpc.insecure_channel(address.grpc_target, _OPTIONS)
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
                item = self._items.get(timeout=min(deadline.remaining, _LONGEST_CALL))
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
            self._items.put(_explain(self._address, error) if isinstance(error, grpc.RpcError) else error)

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


def _explain(address: Address, error: Any) -> GraphFeedError:
    code, metadata = error.code(), dict(error.trailing_metadata() or ())
    if WORK_METADATA in metadata:  # the server's own words
        return error_from_wire(code.name, error.details(), int(metadata[WORK_METADATA]))
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return LimitError(f"The request is too large ({error.details()}). Raise the server's --max-request-size.")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return GraphFeedError(f"What listens at {address} is no graphfeed server. Check the address.")
    if code == grpc.StatusCode.UNKNOWN and "Unexpected" in error.details():  # its handler raised
        return GraphFeedError(f"The server at {address} could not answer: {error.details()}. See its log.")
    if os.path.exists(address.path) and not os.access(address.path, os.W_OK):
        return ring_client.explain(address, PermissionError())
    return ring_client.explain(
        address, TimeoutError() if code == grpc.StatusCode.DEADLINE_EXCEEDED else ConnectionResetError()
    )
