"""Calls over the ring's socket. They need no gRPC, so they are quick to import and safe after a fork."""

import contextlib
import errno
import math
import socket
from typing import Any

from graphfeed_protos import PROTOCOL_VERSION, frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import GraphFeedError, UnavailableError, error_from_wire
from graphfeed_protos.methods import UNARY_METHODS

from .address import Address
from .deadline import Deadline
from .interrupts import LONGEST_WAIT


class Connection(frames.FrameSocket):
    """It waits in short pieces, so that no Ctrl-C lies unseen for long."""

    def receive(self, timeout: float | None) -> list[Any]:
        left = math.inf if timeout is None else timeout
        while left > LONGEST_WAIT:
            try:
                return frames.FrameSocket.receive(self, LONGEST_WAIT)
            except TimeoutError:
                left -= LONGEST_WAIT
        return frames.FrameSocket.receive(self, left)


def call(address: Address, method: str, request: Any, deadline: Deadline) -> Any:
    connection, reply = begin_call(address, method, request, deadline)
    connection.close()
    return UNARY_METHODS[method].reply.FromString(reply)


def status(address: Address, timeout: float) -> pb.StatusReply:
    return call(address, "Status", pb.StatusRequest(), Deadline(timeout))


def begin_call(address: Address, method: str, request: Any, deadline: Deadline) -> tuple[frames.FrameSocket, bytes]:
    """The serialized reply, and the connection, still open."""
    try:
        raw = socket.socket(socket.AF_UNIX)
    except OSError as error:
        raise explain(address, error) from None
    connection = Connection(raw, takes_descriptors=True)
    try:
        raw.connect(address.ring_path)
        # A server that refuses hangs up before it has read everything. Its reason can still be read.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.send([frames.CALL, PROTOCOL_VERSION, method, request.SerializeToString()], deadline.remaining)
        return connection, next_frame(connection, deadline)[1]
    except BaseException as error:
        connection.close()
        if isinstance(error, OSError):
            raise explain(address, error) from None
        raise


def next_frame(connection: frames.FrameSocket, deadline: Deadline) -> list[Any]:
    while (frame := connection.receive(deadline.remaining))[0] == frames.HEARTBEAT:
        deadline.note_heartbeat()
        if not deadline.remaining:
            raise TimeoutError("only heartbeats")
    if frame[0] == frames.ERROR:
        raise error_from_wire(*frame[1:])
    return frame


def explain(address: Address, error: OSError) -> GraphFeedError:
    if isinstance(error, PermissionError):
        return GraphFeedError(
            f"The server at {address} does not let this user in. "
            "Run both as one user, or start the server with --socket-mode 660 or 666."
        )
    if isinstance(error, TimeoutError | BlockingIOError):
        return UnavailableError(f"The server at {address} does not answer. Is it stopped, or short of memory?")
    if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionError):
        return UnavailableError(
            f"No server is running at {address}. Start one with `data-server serve SOURCE`, "
            "or point GRAPHFEED_ADDRESS at the one that you mean."
        )
    if error.errno == errno.EMFILE:
        return GraphFeedError("This process has no file descriptor left for the server. Raise `ulimit -n`.")
    return GraphFeedError(f"Cannot talk to the server at {address}: {error.strerror or error}.")
