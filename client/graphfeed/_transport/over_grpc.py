"""Batches as bytes over gRPC. Slower than the ring, but it needs only the one socket."""

import contextlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from graphfeed_common import grpc_client
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.batch_wire import Batch, Receiver
from graphfeed_protos.methods import SERVICE, UNARY_METHODS

from .._distributed.position import Position
from .base import RawBatch, out_of_step
from .grpc_call import HEARTBEAT, Call


class GrpcTransport:
    def __init__(self, address: Address) -> None:
        self._address = address

    def call(self, method: str, request: Any, deadline: Deadline) -> Any:
        address, question, timeout = self._address, request.SerializeToString(), deadline.remaining
        call = Call(address, lambda channel: [grpc_client.call(channel, address, method, question, timeout)])
        with contextlib.closing(call):
            return UNARY_METHODS[method].reply.FromString(call.next(timeout))

    def open(self, request: pb.StreamRequest, start: Position, deadline: Deadline) -> "GrpcStream":
        return GrpcStream(self._address, request, start, deadline.remaining)


class GrpcStream:
    lends_memory = False
    _call: Call | None = None
    _next: Position

    def __init__(self, address: Address, request: pb.StreamRequest, start: Position, timeout: float) -> None:
        self._address, self._request = address, request
        self._request.takes_groups = True
        self._ready: deque[Batch] = deque()
        try:
            self.header: pb.StreamHeader = self._start(start, timeout)
        except BaseException:
            self.close()
            raise

    def take(self, position: Position, following: Position, timeout: float) -> RawBatch:
        if position != self._next:
            self._start(position, timeout)
        assert self._call
        if not self._ready:
            self._ready.extend(self._call.next(timeout))
        epoch, step, layout, buffer = self._ready.popleft()
        if epoch != position.epoch or step != position.step:
            raise out_of_step(epoch, step, position)
        self._next = following
        return RawBatch(buffer, layout)

    def close(self) -> None:
        if self._call:
            self._call.close()

    def disown(self) -> None:
        """The threads that would speak to the server are the parent's."""

    def _start(self, position: Position, timeout: float) -> pb.StreamHeader:
        self.close()
        self._ready.clear()
        self._request.start.CopyFrom(position.message())
        self._call = Call(self._address, partial(_whole_batches, self._request.SerializeToString()))
        self._next = position
        return self._call.next(timeout)


def _whole_batches(request: bytes, channel: Any) -> Iterator[Any]:
    """The header, and then lists of batches."""
    for reply, batches in map(Receiver().take, channel.unary_stream(f"/{SERVICE}/Stream")(request)):
        yield reply.header if reply.HasField("header") else batches or HEARTBEAT
