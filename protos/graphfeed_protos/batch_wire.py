"""Batches as the messages of a gRPC stream, and back. gRPC's time goes by messages and by bytes, so a group has few.

A reply's `data` is put on the wire and found there by hand, because protobuf would copy it four times more.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import graphfeed_pb2 as pb
from .methods import LAYOUT_ARRAYS, LAYOUT_BYTES

_PART_BYTES = 1 << 20
_GROUP_MESSAGE_BYTES = 2 << 20  # within gRPC's default limit
_NARROWED_FROM = 1024  # elements
_ALIGNMENT = 64
_DATA_TAG = pb.StreamReply.DESCRIPTOR.fields_by_name["data"].number << 3 | 2  # a field with a length
_UNSIGNED = {size: np.dtype(f"<u{size}") for size in (1, 2, 4)}


class Batch(NamedTuple):
    epoch: int
    step: int
    layout: list[int]
    buffer: np.ndarray


def as_parts(batches: Sequence[Batch]) -> Iterator[bytes]:
    for epoch, step, layout, buffer in batches:
        for start in range(0, max(len(buffer), 1), _PART_BYTES):
            reply = pb.StreamReply(part=pb.BatchPart(epoch=epoch, step=step, layout=() if start else layout))
            reply.part.data = buffer[start : start + _PART_BYTES].tobytes()  # set last, or it is copied twice
            yield reply.SerializeToString()


def as_group(batches: Sequence[Batch], arrays: Sequence[pb.Array]) -> Iterator[bytes]:
    """The work on the values is done before this returns."""
    reply, pieces = pb.StreamReply(), []
    for epoch, step, layout, buffer in batches:
        batch, done = reply.group.batches.add(epoch=epoch, step=step, layout=layout), 0
        for offset, values in _narrowed(buffer, layout, arrays):
            batch.narrowed.extend([offset, len(values), values.itemsize])
            pieces += [buffer[done:offset], values.view(np.uint8)]
            done = offset + 8 * len(values)
        pieces.append(buffer[done:])
    return _messages(reply, pieces)


class Receiver:
    """Takes either kind of message. A server that knows no groups sends parts."""

    def __init__(self) -> None:
        # What the coming bytes fill, the dtype in which they come, and the batch that this completes.
        self._targets: deque[tuple[np.ndarray, np.dtype, Batch | None]] = deque()

    def take(self, message: bytes) -> tuple[pb.StreamReply, list[Batch]]:
        (reply, data), targets, done = _split_data(message), self._targets, []
        for batch in [reply.part] if reply.part.layout else reply.group.batches:
            self._expect(batch)
        at, data = 0, memoryview(reply.part.data) if reply.HasField("part") else data
        while targets:
            target, dtype, completed = targets.popleft()
            count = min(len(target), (len(data) - at) // dtype.itemsize)
            target[:count] = np.frombuffer(data, dtype, count, at)
            at += count * dtype.itemsize
            if count < len(target):
                targets.appendleft((target[count:], dtype, completed))
                break
            if completed:
                done.append(completed)
        return reply, done

    def _expect(self, batch: pb.BatchPart) -> None:
        layout, numbers, done = list(batch.layout), list(batch.narrowed), 0
        spare = np.empty(layout[LAYOUT_BYTES] + _ALIGNMENT, np.uint8)
        buffer = spare[-spare.ctypes.data % _ALIGNMENT :][: layout[LAYOUT_BYTES]]
        for offset, count, itemsize in zip(numbers[::3], numbers[1::3], numbers[2::3]):
            self._targets.append((buffer[done:offset], buffer.dtype, None))
            done = offset + 8 * count
            self._targets.append((buffer[offset:done].view(np.int64), _UNSIGNED[itemsize], None))
        self._targets.append((buffer[done:], buffer.dtype, Batch(batch.epoch, batch.step, layout, buffer)))


def _narrowed(buffer: np.ndarray, layout: list[int], arrays: Sequence[pb.Array]) -> Iterator[tuple[int, np.ndarray]]:
    at = LAYOUT_ARRAYS
    for array in arrays:
        offset, shape, at = layout[at], layout[at + 1 : at + 1 + array.ndim], at + 1 + array.ndim
        if array.dtype == "int64" and (count := math.prod(shape)) >= _NARROWED_FROM:
            values = np.frombuffer(buffer, np.uint64, count, offset)
            if (narrow := np.min_scalar_type(values.max())).itemsize < 8:
                yield offset, values.astype(narrow)


def _messages(reply: pb.StreamReply, pieces: list[np.ndarray]) -> Iterator[bytes]:
    """No number is cut in two."""
    data: list[memoryview] = []
    size = 0
    for piece in pieces:
        for start in range(0, len(piece), _PART_BYTES):
            part = piece[start : start + _PART_BYTES].data
            if size + len(part) > _GROUP_MESSAGE_BYTES:
                yield _with_data(reply, data, size)
                reply, data, size = pb.StreamReply(), [], 0
            data.append(part)
            size += len(part)
    yield _with_data(reply, data, size)


def _with_data(reply: pb.StreamReply, data: list[memoryview], size: int) -> bytes:
    head = [_DATA_TAG]
    while size >= 128:
        head.append(size & 127 | 128)
        size >>= 7
    return b"".join([bytes([*head, size]), *data, reply.SerializeToString()])


def _split_data(message: bytes) -> tuple[pb.StreamReply, memoryview]:
    if not message or message[0] != _DATA_TAG:  # fields may come in any order
        reply = pb.StreamReply.FromString(message)
        return reply, memoryview(reply.data)
    start = next(at for at in range(1, len(message)) if message[at] < 128) + 1
    end = start + sum((byte & 127) << 7 * at for at, byte in enumerate(message[1:start]))
    return pb.StreamReply.FromString(message[end:]), memoryview(message)[start:end]
