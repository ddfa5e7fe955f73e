"""For the tests of the server as a process: its resources, raw connections, mock servers and outside programs."""

import contextlib
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

import psutil
import pytest

from graphfeed_common.address import Address
from graphfeed_protos import PROTOCOL_VERSION, frames
from graphfeed_protos import graphfeed_pb2 as pb

from .servers import Served, new_address, wait_until


def lacking(what):
    """A developer may do without it, and CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    """.ci/run puts programs in the venv's tools folder."""
    return shutil.which(name) or shutil.which(name, path=Path(sys.prefix, "tools/bin")) or lacking(name)


def health(address):
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    with grpc.insecure_channel(Address(address).grpc_target, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def state_of(server):
    from graphfeed import GraphFeedError

    with contextlib.suppress(GraphFeedError):
        return server.status().state


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def rings_mapped_by(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("graphfeed-ring")


def wait_for_no_streams(server):
    wait_until(lambda: not server.status().streams)


def connect(path):
    raw = socket.socket(socket.AF_UNIX)
    raw.connect(path)
    return raw


@contextlib.contextmanager
def raw_call(server, method, request, version=PROTOCOL_VERSION):
    connection = frames.FrameSocket(connect(Address(server.address).ring_path), takes_descriptors=True)
    with contextlib.closing(connection):
        connection.send([frames.CALL, version, method, request.SerializeToString()], 30)
        yield connection


def frame_of_kind(connection, kind):
    while (frame := connection.receive(30))[0] != kind:
        pass
    return frame


@contextlib.contextmanager
def mock_ring_server(answer):
    """Describes one dataset. `answer(connection)` handles every other call."""
    served = Served()
    served.address = new_address()

    def serve(listener):
        with contextlib.suppress(OSError):
            while connection := frames.FrameSocket(listener.accept()[0]):
                with contextlib.suppress(OSError), contextlib.closing(connection):
                    if connection.receive(30)[2] == "Describe":
                        description = pb.Description(dataset="mock", num_samples=8, fingerprint="f")
                        connection.send([frames.REPLY, description.SerializeToString()], 30)
                    else:
                        answer(connection)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(Address(served.address).ring_path)
        listener.listen()
        thread = threading.Thread(target=serve, args=(listener,), daemon=True)
        thread.start()
        try:
            yield served
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(30)
