"""Frames on the ring's socket: a little-endian uint32 length, then a msgpack list that starts with its kind.

The client's first frame is [CALL, protocol version, method, request], with the methods and messages of
graphfeed.proto. The answer is [REPLY, message] or [ERROR, code, text, work]. [HEARTBEAT] may come at any
time. The reply to Outline is followed by one [FILE] for each of its files, with a descriptor. Stream goes on:

    server  [RING, ring, slots, slot bytes, group]     a memfd comes with it, and replaces the last one
    server  [BATCHES, pass, epoch, step, slots, layouts]   that step and the next few
    client  [RELEASE, ring, [slot, ...]]               the server may fill these again
    client  [SEEK, pass, position]                     go on from there, under a new pass number
    client  [WIDEN, ring]                              one more slot, for a ring that has fewer than usual

These frames are private. Any change to them needs a new PROTOCOL_VERSION; CALL and ERROR never change.
"""

import array
import math
import os
import select
import socket
from collections import deque
from typing import Any

import msgpack

CALL, REPLY, ERROR, HEARTBEAT, RING, BATCHES, RELEASE, SEEK, FILE, WIDEN = range(10)
USUAL_SLOTS = 6  # at least: the trainer's last two batches, two on their way to a GPU, and two ahead
NO_CALL = "a first frame that is no call"  # every version says this of a method that it does not know

_RECEIVE_BYTES = 1 << 16
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(4)
_CLOSE_ON_EXEC = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_LONGEST_POLL_MS = 2**31 - 1


class BadFrameError(ConnectionError):
    """The peer does not speak this protocol."""


class OversizedFrameError(BadFrameError):
    def __init__(self, size: int) -> None:
        super().__init__(f"a frame of {size} bytes")
        self.size = size


class FrameSocket:
    """Raises OSError when the peer is gone, and TimeoutError when a wait runs out. None waits for ever."""

    def __init__(self, connection: socket.socket, *, largest: int = 2**32, takes_descriptors: bool = False) -> None:
        connection.setblocking(False)
        self.largest = largest
        self.descriptors: deque[int] = deque()
        self._socket = connection
        self._descriptor_space = _DESCRIPTOR_SPACE if takes_descriptors else 0
        self._unread = bytearray()
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)

    def send(self, frame: list[Any], timeout: float | None, descriptor: int | None = None) -> None:
        body = msgpack.packb(frame)
        data: bytes | memoryview = len(body).to_bytes(4, "little") + body
        while True:
            try:
                if descriptor is None:
                    sent = self._socket.send(data, _NO_SIGPIPE)
                else:
                    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
                    sent, descriptor = self._socket.sendmsg([data], [rights], _NO_SIGPIPE), None
            except BlockingIOError:
                writable = select.poll()
                writable.register(self._socket, select.POLLOUT)
                _wait(writable, timeout)
                continue
            if sent == len(data):
                return
            data = memoryview(data)[sent:]

    def receive(self, timeout: float | None) -> list[Any]:
        while (frame := self.buffered()) is None:
            _wait(self._readable, timeout)
            self._read()
        return frame

    def poll(self) -> list[Any] | None:
        """The next frame, if all of it has arrived."""
        frame = self.buffered()
        if frame is None and self._readable.poll(0):
            self._read()
            return self.buffered()
        return frame

    def buffered(self) -> list[Any] | None:
        """The next frame, if it takes no system call."""
        unread = self._unread
        if len(unread) < 4:
            return None
        size = int.from_bytes(unread[:4], "little")
        if size > self.largest:
            raise OversizedFrameError(size)
        if len(unread) < 4 + size:
            return None
        try:
            frame = msgpack.unpackb(unread[4 : 4 + size], max_map_len=0)
        except (ValueError, msgpack.UnpackException) as error:
            raise BadFrameError("a frame that is not msgpack") from error
        del unread[: 4 + size]
        if type(frame) is not list or not frame:
            raise BadFrameError("a frame without a kind")
        return frame

    def _read(self) -> None:
        data, extras, _, _ = self._socket.recvmsg(_RECEIVE_BYTES, self._descriptor_space, _CLOSE_ON_EXEC)
        for _, _, packed in extras:
            self.descriptors.extend(array.array("i", packed))
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._unread += data

    def close(self) -> None:
        self._socket.close()
        while self.descriptors:
            os.close(self.descriptors.pop())


def _wait(poller: "select.poll", timeout: float | None) -> None:
    if not poller.poll(None if timeout is None else math.ceil(min(timeout * 1000, _LONGEST_POLL_MS))):
        raise TimeoutError("no answer")
