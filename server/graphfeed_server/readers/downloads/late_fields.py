"""Hands the fields of one large graph to the store a block at a time, so that none is whole in memory twice."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES

from ...memory import require_unless_small
from ...progress import Progress
from ..samples import LateTensor, Room, TensorArray, bytes_of


class LateFields:
    """A `LateSource`, each of whose tensors can be read once."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._blocks: list[Iterable[np.ndarray]] = []
        self._arrays: dict[int, TensorArray] = {}
        self._promised: dict[Room, list[LateTensor]] = {}

    def tensor(self, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[np.ndarray]) -> LateTensor:
        """`blocks` hold its elements in row-major order."""
        self._blocks.append(blocks)
        return LateTensor(self, DTYPE_NAMES[dtype], shape, len(self._blocks) - 1)

    def array(self, tensor: LateTensor) -> TensorArray:
        if tensor.storage not in self._arrays:
            require_unless_small(bytes_of(tensor))
            flat, done = np.empty(math.prod(tensor.shape), DTYPES[tensor.dtype]), 0
            for block in self._blocks[tensor.storage]:
                flat[done : done + block.size], done = block.reshape(-1), done + block.size
            self._arrays[tensor.storage], self._blocks[tensor.storage] = flat.view(TensorArray), [flat]
        return self._arrays[tensor.storage].reshape(tensor.shape).view(TensorArray)

    def part(self, tensor: LateTensor, axis: int, start: int, end: int) -> LateTensor:
        piece = self.array(tensor)[(*(slice(None),) * axis, slice(start, end))]
        return self.tensor(piece.shape, piece.dtype, [piece])

    def promise(self, tensors: Sequence[LateTensor], room: Room) -> None:
        self._promised.setdefault(room, []).extend(tensors)

    def deliver(self) -> None:
        for room, tensors in self._promised.items():
            each = np.arange(len(tensors))
            room.reserve(np.array([tensor.shape for tensor in tensors], np.int64), each, each)
            for tensor in tensors:
                for block in self._blocks[tensor.storage]:
                    room.take(np.ascontiguousarray(block).reshape(-1).view(np.uint8))
                    self._progress.tick()
