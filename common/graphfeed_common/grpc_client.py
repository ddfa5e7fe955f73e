"""Calls over the gRPC socket. A forked child of a process that has made one cannot: see `grpc_relay`."""

import os
from typing import Any

from graphfeed_protos.errors import GraphFeedError, LimitError, UnknownCallError, error_from_wire
from graphfeed_protos.methods import SERVICE, WORK_METADATA

from . import interrupts, ring_client
from .address import Address

grpc = interrupts.import_whole("grpc")

LONGEST_CALL = 86400.0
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


def connect(address: Address) -> Any:
    return grpc.insecure_channel(address.grpc_target, _OPTIONS)


def call(channel: Any, address: Address, method: str, request: bytes, timeout: float) -> bytes:
    try:
        return channel.unary_unary(f"/{SERVICE}/{method}")(request, timeout=min(timeout, LONGEST_CALL))
    except grpc.RpcError as error:
        raise explain(address, error) from None


def explain(address: Address, error: Any) -> GraphFeedError:
    code, metadata = error.code(), dict(error.trailing_metadata() or ())
    if WORK_METADATA in metadata:  # the server's own words
        return error_from_wire(code.name, error.details(), int(metadata[WORK_METADATA]))
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return LimitError(f"The request is too large ({error.details()}). Raise the server's --max-request-size.")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return UnknownCallError(f"What listens at {address} is no graphfeed server, or an old one. Check the address.")
    if code == grpc.StatusCode.UNKNOWN and "Unexpected" in error.details():  # its handler raised
        return GraphFeedError(f"The server at {address} could not answer: {error.details()}. See its log.")
    if os.path.exists(address.path) and not os.access(address.path, os.W_OK):
        return ring_client.explain(address, PermissionError())
    return ring_client.explain(
        address, TimeoutError() if code == grpc.StatusCode.DEADLINE_EXCEEDED else ConnectionResetError()
    )
