"""gRPC calls that a helper process makes for this one, because gRPC can hang or fail in a forked child.

So a process that reads samples may fork a DataLoader's workers, and each of them gets a helper of its own. A helper
leaves when its process does, or after a few idle seconds.
"""

import contextlib
import os
import socket
import subprocess
import threading
from typing import Any

from graphfeed_protos import frames
from graphfeed_protos.errors import GraphFeedError, error_from_wire
from graphfeed_protos.methods import UNARY_METHODS

from . import processes, ring_client
from .address import Address
from .deadline import Deadline

_IDLE_SECONDS = 5
_START_SECONDS = 60


class _Helper:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        command, environment = processes.command_for(__name__), processes.own_environment()
        with theirs:  # a session of its own, so that a Ctrl-C reaches only us
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), env=environment, start_new_session=True)
        self.connection = ring_client.Connection(ours)

    def end(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


_lock = threading.Lock()
_helper: _Helper | None = None


def call(address: Address, method: str, request: Any, deadline: Deadline) -> Any:
    question = [frames.CALL, os.fsencode(address.path), method, request.SerializeToString(), deadline.remaining]
    with _lock:
        try:
            try:
                answer = _exchange(question, deadline)
            except ConnectionError:  # it had left
                answer = _exchange(question, deadline)
        except ConnectionError:
            raise GraphFeedError("graphfeed's helper process for gRPC has ended. See what it printed.") from None
        except OSError as error:
            raise ring_client.explain(address, error) from None
    if answer[0] == frames.ERROR:
        raise error_from_wire(*answer[1:])
    return UNARY_METHODS[method].reply.FromString(answer[1])


def _exchange(question: list[Any], deadline: Deadline) -> list[Any]:
    global _helper
    helper, _helper = _helper or _Helper(), None
    try:
        helper.connection.send(question, _START_SECONDS)
        answer = helper.connection.receive(deadline.remaining + _START_SECONDS)
    except BaseException:  # or this answer would be taken for the next question's
        helper.end()
        raise
    _helper = helper
    return answer


def _forget_parents_helper() -> None:
    global _lock, _helper
    if _helper:
        _helper.connection.close()
        _helper.process.poll()  # which finds that it is no child of ours
    _lock, _helper = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_parents_helper)


def _relay(connection: frames.FrameSocket) -> None:
    from . import grpc_client

    channels: dict[Address, Any] = {}
    while True:
        _, path, method, request, timeout = connection.receive(_IDLE_SECONDS)
        address = Address(os.fsdecode(path))
        channel = channels.pop(address, None) or grpc_client.connect(address)
        try:
            answer = [frames.REPLY, grpc_client.call(channel, address, method, request, timeout)]
            channels[address] = channel
        except GraphFeedError as error:
            channel.close()  # it would back off for seconds
            answer = [frames.ERROR, error.code, str(error).encode(errors="replace").decode(), getattr(error, "work", 0)]
        connection.send(answer, None)


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError, TimeoutError):
        _relay(frames.FrameSocket(socket.socket(fileno=0)))
