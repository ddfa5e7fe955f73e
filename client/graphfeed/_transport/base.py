"""What a transport offers. It raises UnavailableError for whatever another attempt might mend."""

import os
import weakref
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from graphfeed_common.mapping import Mapping
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import GraphFeedError

from .._distributed.position import Position

Parts = list["weakref.ref[np.ndarray]"]


class RawBatch(NamedTuple):
    buffer: np.ndarray  # a slot of the ring is held for as long as this, or a view of it, lives
    layout: list[int]
    ring: Mapping | None = None
    must_copy: bool = False  # the ring is running low, so the user may not keep this slot
    # To be filled, in one step, with every array that is made over the buffer. Until then all of the buffer is in use.
    parts: Parts | None = None


def wants_grpc(address: Address, transport: str) -> bool:
    has_only_grpc = os.path.exists(address.path) and not os.path.exists(address.ring_path)
    return transport == "grpc" or (transport == "auto" and has_only_grpc)


def out_of_step(epoch: int, step: int, position: Position) -> GraphFeedError:
    return GraphFeedError(f"The server sent step {step} of epoch {epoch} in place of {position}. Please report this.")


class Stream(Protocol):
    header: pb.StreamHeader

    def take(self, position: Position, following: Position, timeout: float) -> RawBatch:
        """The batch at `position`. The server is already at work on `following`."""

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child: lets go without a word to the server, whose client is the parent."""

    @property
    def lends_memory(self) -> bool:
        """Whether batches that were handed out are views of slots that the server may fill again."""


class Transport(Protocol):
    def call(self, method: str, request: Any, deadline: Deadline) -> Any: ...

    def open(self, request: pb.StreamRequest, start: Position, deadline: Deadline) -> Stream: ...
