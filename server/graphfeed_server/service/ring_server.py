"""The ring's socket: a thread for each connection, which makes one call."""

import contextlib
import errno
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError
from graphfeed_protos.methods import UNARY_METHODS

from . import background
from .core import Core, as_refusal, check_version, log
from .ring import RingStream
from .sockets import IDLE_SECONDS, MOST_IDLE_CONNECTIONS, descriptor_limit, listen

_STREAM_FRAME_BYTES = 1 << 16


class _Lobby:
    """The connections whose call is not complete. The oldest makes way, so that idle ones lock no one out."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._waiting: dict[socket.socket, None] = {}

    def enter(self, connection: socket.socket) -> None:
        with self._lock:
            self._waiting[connection] = None
            if len(self._waiting) > self._size:
                oldest = next(iter(self._waiting))
                del self._waiting[oldest]
                oldest.shutdown(socket.SHUT_RDWR)  # its own thread closes it

    def leave(self, connection: socket.socket) -> None:
        with self._lock:
            self._waiting.pop(connection, None)


class RingServer:
    def __init__(self, core: Core, path: str) -> None:
        self._core, self._path = core, path
        self._listener: socket.socket | None = None

    def listen(self) -> None:
        """Again if the socket was deleted. Open connections stay."""
        old, self._listener = self._listener, listen(self._path)
        threading.Thread(target=self._accept, args=(self._listener,), daemon=True, name="graphfeed-accept").start()
        if old:
            old.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            serve_ring_socket(self._core, listener)


def serve_ring_socket(core: Core, listener: socket.socket) -> None:
    """Until the listener is shut down."""
    lobby = _Lobby(min(MOST_IDLE_CONNECTIONS, descriptor_limit() // 4))
    while True:
        accepted = None
        try:
            accepted, _ = listener.accept()
            lobby.enter(accepted)
            threading.Thread(target=_serve, args=(core, accepted, lobby), daemon=True, name="graphfeed-client").start()
        except (OSError, RuntimeError) as error:  # out of descriptors or threads, until a client leaves
            if accepted:
                lobby.leave(accepted)
                accepted.close()
            elif getattr(error, "errno", None) in (errno.EINVAL, errno.EBADF):
                return
            log.warning("cannot take a connection: %s", error)
            time.sleep(0.5)


def _serve(core: Core, accepted: socket.socket, lobby: _Lobby) -> None:
    connection = frames.FrameSocket(accepted, largest=core.streams.limits.request_bytes)
    try:
        try:
            method, request = _read_call(core, connection)
        finally:
            lobby.leave(accepted)
        _answer(core, connection, method, request)
    except (frames.BadFrameError, DecodeError) as error:
        log.warning("closed a connection that sent %s", error)
        _refuse(connection, UsageError(f"The server cannot use what this client sent: {error}."))
    except (ConnectionError, TimeoutError):
        pass  # the client has gone
    except Exception as error:
        _refuse(connection, error)
    finally:
        connection.close()


def _answer(core: Core, connection: frames.FrameSocket, method: str, request: Any) -> None:
    def slowly(work: Callable[[], Any]) -> Any:
        return background.wait(background.start(work), lambda: connection.send([frames.HEARTBEAT], IDLE_SECONDS))

    if method == "Outline":
        outline, descriptors = slowly(lambda: core.outline_with_files(request))
        connection.send([frames.REPLY, outline.SerializeToString()], IDLE_SECONDS)
        for descriptor in descriptors:
            connection.send([frames.FILE], IDLE_SECONDS, descriptor)
        return
    if method != "Stream":
        reply = core.answer(method, request) if method == "Status" else slowly(lambda: core.answer(method, request))
        connection.send([frames.REPLY, reply.SerializeToString()], IDLE_SECONDS)
        return
    dataset = core.dataset_for(request)
    with core.streams.open(dataset.name, "shm", request) as stream:
        feed = slowly(lambda: core.feed(dataset, request))
        connection.send([frames.REPLY, feed.header.SerializeToString()], None)
        if not request.start.rows:  # or else each seek brings a batch's rows
            connection.largest = _STREAM_FRAME_BYTES
        RingStream(connection, feed, stream, core.streams).run()


def _read_call(core: Core, connection: frames.FrameSocket) -> tuple[str, Any]:
    try:
        frame = connection.receive(IDLE_SECONDS)
    except frames.OversizedFrameError as error:
        core.streams.refusals["request_size"] += 1
        core.streams.limits.check_request(error.size)
        raise
    match frame:
        case [frames.CALL, int(version), str(method), bytes(request)]:
            check_version(version)
            if method == "Stream" or method in UNARY_METHODS:
                kind = pb.StreamRequest if method == "Stream" else UNARY_METHODS[method].request
                return method, kind.FromString(request)
    raise frames.BadFrameError(frames.NO_CALL)


def _refuse(connection: frames.FrameSocket, error: Exception) -> None:
    refusal = as_refusal(error)
    with contextlib.suppress(OSError):
        connection.send([frames.ERROR, refusal.code, str(refusal), getattr(refusal, "work", 0)], 1)
