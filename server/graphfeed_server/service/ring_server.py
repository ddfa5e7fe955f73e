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

_CALL_SECONDS = 10  # of silence before a call is complete
_STREAM_FRAME_BYTES = 1 << 16


def serve_ring_socket(core: Core, listener: socket.socket) -> None:
    """Until the listener is shut down."""
    while True:
        accepted = None
        try:
            accepted, _ = listener.accept()
            threading.Thread(target=_serve, args=(core, accepted), daemon=True, name="graphfeed-client").start()
        except (OSError, RuntimeError) as error:  # out of descriptors or threads, until a client leaves
            if accepted:
                accepted.close()
            elif getattr(error, "errno", None) in (errno.EINVAL, errno.EBADF):
                return
            log.warning("cannot take a connection: %s", error)
            time.sleep(0.5)


def _serve(core: Core, accepted: socket.socket) -> None:
    connection = frames.FrameSocket(accepted, largest=core.streams.limits.request_bytes)
    try:
        _answer(core, connection)
    except (frames.BadFrameError, DecodeError) as error:
        log.warning("closed a connection that sent %s", error)
        _refuse(connection, UsageError(f"The server cannot use what this client sent: {error}."))
    except (ConnectionError, TimeoutError):
        pass  # the client has gone
    except Exception as error:
        _refuse(connection, error)
    finally:
        connection.close()


def _answer(core: Core, connection: frames.FrameSocket) -> None:
    def slowly(work: Callable[[], Any]) -> Any:
        return background.wait(background.start(work), lambda: connection.send([frames.HEARTBEAT], _CALL_SECONDS))

    method, request = _read_call(core, connection)
    if method != "Stream":
        reply = core.answer(method, request) if method == "Status" else slowly(lambda: core.answer(method, request))
        connection.send([frames.REPLY, reply.SerializeToString()], _CALL_SECONDS)
        return
    store = core.store_for(request)
    with core.streams.open(store.name, "shm", request) as stream:
        feed = slowly(lambda: core.feed(store, request))
        request = None  # its indices may be large
        connection.send([frames.REPLY, feed.header.SerializeToString()], None)
        connection.largest = _STREAM_FRAME_BYTES
        RingStream(connection, feed, stream, core.streams).run()


def _read_call(core: Core, connection: frames.FrameSocket) -> tuple[str, Any]:
    try:
        frame = connection.receive(_CALL_SECONDS)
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
    raise frames.BadFrameError("a first frame that is no call")


def _refuse(connection: frames.FrameSocket, error: Exception) -> None:
    refusal = as_refusal(error)
    with contextlib.suppress(OSError):
        connection.send([frames.ERROR, refusal.code, str(refusal), getattr(refusal, "work", 0)], 1)
