"""The way to a server for batches whose samples the client chooses: a ring, or else a call for each batch."""

import numpy as np
import torch

from graphfeed_common.deadline import Deadline
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UnavailableError, UsageError

from .._distributed.position import Position
from .base import RawBatch, Stream, Transport
from .link import Link
from .shm import ShmTransport


class ChosenRows(Position):
    """In place of a step of a plan. It equals no other, so a stream always seeks to it."""

    rows: bytes
    __eq__, __ne__ = object.__eq__, object.__ne__
    __hash__ = object.__hash__

    def __new__(cls, rows: np.ndarray) -> "ChosenRows":
        chosen = super().__new__(cls)
        chosen.rows = rows.astype("<u4").tobytes()
        return chosen

    def message(self) -> pb.Position:
        return pb.Position(rows=self.rows)


class ChosenLink(Link):
    header: pb.StreamHeader

    def _open(self, transport: Transport, deadline: Deadline, request: pb.StreamRequest, position: Position) -> Stream:
        has_ring = type(transport) is ShmTransport
        stream = super()._open(transport if has_ring else _CallForEachBatch(transport), deadline, request, position)
        if not stream.header.has_chosen_rows:  # it has passed over them, and would send other samples
            self.close()
            raise UsageError("The server is too old for take(). Upgrade graphfeed on the server side.")
        self.header = stream.header
        return stream


class _CallForEachBatch:
    """A transport, and its one stream. Unlike gRPC's own streams, calls work in a forked worker too."""

    lends_memory = False

    def __init__(self, transport: Transport) -> None:
        self.call = transport.call

    def open(self, request: pb.StreamRequest, start: Position, deadline: Deadline) -> Stream:
        self._request, self._first = request, {start: (reply := self.call("Take", request, deadline))}
        self.header: pb.StreamHeader = pb.StreamHeader.FromString(reply.header.SerializeToString())
        return self

    def take(self, position: Position, following: Position, timeout: float) -> RawBatch:
        self._request.start.CopyFrom(position.message())
        reply = self._first.pop(position, None) or self.call("Take", self._request, Deadline(timeout))
        if reply.header != self.header:  # the link opens anew, and says what differs
            raise UnavailableError("Another server has answered.")
        data = np.frombuffer(reply.data, np.uint8)
        buffer = torch.empty(len(data), dtype=torch.uint8, device="cpu").numpy()  # aligned, and writable
        buffer[:] = data
        return RawBatch(buffer, list(reply.layout))

    def close(self) -> None:
        """It holds no connection."""

    disown = close
