"""Values outside any collection. An array rests as it was saved, so that a client can use it where it lies."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from graphfeed_common import stored_values
from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..readers.samples import LateTensor, SparseTensor, TensorArray, bytes_of, damaged
from .buffer import BYTE, Buffer
from .context import Context
from .gatherers import ENCODING_ERRORS, LateEncoder
from .leaves import sparse_kind

_OWN_PAGES_FROM = 1 << 16


class LooseValues:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rooms: dict[tuple[str, int], _Room] = {}
        # One tensor under two names stays one. Equal ones stay two, because the user may change either.
        self._held: dict[Any, tuple[Any, np.ndarray]] = {}
        self._sparse: list[tuple[str, SparseTensor]] = []

    def hold(self, value: Any, name: str) -> Any:
        """A late tensor's array is filled by the time that the reader returns."""
        if type(value) is SparseTensor:
            indices, values = self.hold(value.indices, name), self.hold(value.values, name)
            self._sparse.append((name, held := SparseTensor(value.layout, indices, values, value.shape)))
            return held
        make: Callable[[Any, str], np.ndarray]
        if type(value) is LateTensor:
            key, make = repr(value[1:]), self._promised
        elif isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray) and value.dtype in DTYPE_NAMES:
            key, make = repr((type(value), value.__array_interface__)), self._copied
        else:
            return _small_value(value, name)
        if key not in self._held:
            self._held[key] = value, make(value, name)
        return self._held[key][1]

    def check(self) -> None:
        self._held = {}
        for name, tensor in self._sparse:
            sparse_dimensions = sparse_kind(tensor)[3]
            if tensor.indices.size and (
                tensor.indices.min() < 0 or (tensor.indices.max(1) >= tensor.shape[:sparse_dimensions]).any()
            ):
                raise damaged(f"the sparse tensor {name} has an entry outside its shape {list(tensor.shape)}")

    def _promised(self, tensor: LateTensor, name: str) -> np.ndarray:
        room = self._rooms.setdefault((tensor.dtype, len(tensor.shape)), _Room(self._context))
        tensor.source.promise([tensor], room)  # which checks its shape
        self._context.allocator.promise(bytes_of(tensor))
        room.arrays.append((name, array := self._empty(tensor.shape, DTYPES[tensor.dtype]).view(TensorArray)))
        return array

    def _copied(self, array: np.ndarray, _name: str) -> np.ndarray:
        copy = self._empty(array.shape, array.dtype)
        np.copyto(copy, array)
        self._context.progress.tick()
        return copy.view(TensorArray) if isinstance(array, TensorArray) else copy

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if (size := int(np.prod(shape)) * dtype.itemsize) < _OWN_PAGES_FROM:
            self._context.allocator.claim(size)
            return np.zeros(shape, dtype)
        buffer = Buffer(self._context.allocator)
        buffer.extend(size)
        return buffer.array(BYTE).view(dtype).reshape(shape)


class _Room:
    """Each of its tensors has memory of its own."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.arrays: list[tuple[str, np.ndarray]] = []
        self._unfilled: deque[np.ndarray] = deque()

    def reserve(self, shapes: np.ndarray, coming: np.ndarray, same_as: np.ndarray) -> None:
        if len(coming) < len(shapes):
            raise damaged("it spells the name of one storage in two ways")
        self._unfilled = deque(np.asarray(self.arrays[at][1]).reshape(-1).view(BYTE) for at in coming.tolist())

    def take(self, raw: np.ndarray) -> None:
        self._context.allocator.promise(-len(raw))
        while len(raw):
            target = self._unfilled.popleft()
            count = min(len(target), len(raw))
            target[:count], raw = raw[:count], raw[count:]
            if count < len(target):
                self._unfilled.appendleft(target[count:])

    def place(self, tensor: int) -> str:
        return f"field {self.arrays[tensor][0]}" if self.arrays[tensor][0] else "its tensor"


def _small_value(value: Any, name: str) -> Any:
    """As a client will get it."""
    try:
        return stored_values.decode(LateEncoder().encode(value), 1)[0]
    except ENCODING_ERRORS as error:
        remedy = "Convert it, in the file or in a FILE.py:NAME source that reads the file."
        if not name:
            raise LoadError(f"it cannot be held: {error}.\n{remedy}") from None
        raise LoadError(
            f"field {printable(name)}: cannot be held: {error}.\n{remedy} Or pass --drop {printable(name)}."
        ) from None
