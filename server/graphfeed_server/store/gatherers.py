"""Gathers the values of one form into one buffer, a chunk of samples at a time."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np

from graphfeed_common.store import Arrays, Encoded, SparseTensors
from graphfeed_common.stored_values import Encoder
from graphfeed_protos.dtypes import DTYPES

from ..readers.chunks import JoinedTensors
from ..readers.samples import CHUNK_SAMPLES, SparseTensor, TensorArray, as_array, keeps_as_saved
from .buffer import BYTE, Appender, Buffer
from .columns import Columns
from .context import Context
from .narrowing import NarrowBuffer
from .pool import Pool

Bytes = TypeVar("Bytes", bound=Appender)
ENCODING_ERRORS = (TypeError, ValueError, OverflowError, RecursionError)
_CHUNK_BYTES = 1 << 20


class Positions:
    """They cost nothing for as long as they are 0, 1, 2 and so on."""

    def __init__(self) -> None:
        self._leading, self._others = 0, array("q")

    def extend(self, positions: Sequence[int]) -> None:
        if not self._others and type(positions) is range and positions.start == self._leading:
            self._leading = positions.stop
        else:
            self._others.extend(positions)

    def __len__(self) -> int:
        return self._leading + len(self._others)

    def __getitem__(self, at: int) -> int:
        return at if at < self._leading else self._others[at - self._leading]

    def array(self) -> np.ndarray:
        return np.concatenate([np.arange(self._leading), np.frombuffer(self._others, np.int64)])


class Gatherer(Generic[Bytes]):
    """Each sample's bytes, with its position and its shape."""

    def __init__(self, name: str, context: Context, ndim: int, buffer: Bytes) -> None:
        self.name, self.context, self.ndim = name, context, ndim
        self.buffer = buffer
        self._positions, self._starts, self._shapes = Positions(), array("q"), array("q")

    def __len__(self) -> int:
        return len(self._positions)

    def put(self, items: Sequence[bytes | memoryview], shapes: Any, positions: Sequence[int], share_from: int) -> None:
        self._starts.extend(self.buffer.append(items, share_from))
        self._shapes.extend(shapes)
        self._positions.extend(positions)

    def numbers(self, itemsize: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions, starts and shapes, in the source's order. Nothing can be added after this."""
        self.buffer.seal()
        positions, starts = self._positions.array(), np.frombuffer(self._starts, np.int64) // itemsize
        shapes = np.frombuffer(self._shapes, np.int64).reshape(len(positions), self.ndim)
        order = np.argsort(positions) if (np.diff(positions) < 0).any() else slice(None)
        return positions[order], starts[order], shapes[order]


class ArrayGatherer(Gatherer[NarrowBuffer]):
    """Arrays of one dtype and rank."""

    def __init__(self, name: str, context: Context, dtype: str, ndim: int, pool: Pool | None = None) -> None:
        self.dtype, self._itemsize = dtype, DTYPES[dtype].itemsize
        self._pool = pool
        buffer = pool.buffer if pool else NarrowBuffer(DTYPES[dtype], context.allocator, context.progress)
        super().__init__(name, context, ndim, buffer)
        if pool:
            pool.members.append(self)

    def add(self, arrays: Sequence[Any], positions: Sequence[int]) -> None:
        shapes = chain.from_iterable(map(attrgetter("shape"), arrays))
        self.put(list(map(self._bytes_of, arrays)), shapes, positions, self.context.share_from)

    def add_joined(self, tensors: JoinedTensors, positions: Sequence[int]) -> None:
        lengths = tensors.shapes.prod(1) * self._itemsize
        starts = self.buffer.append_joined(tensors.flat.view(BYTE).data, lengths, self.context.share_from)
        self.arrive(positions, starts, tensors.shapes)

    def add_late(self, tensors: Sequence[Any], positions: Sequence[int]) -> None:
        assert self._pool
        tensors[0].source.promise(tensors, self._pool)
        self._pool.expect(self, positions if type(positions) is range else array("q", positions))

    def arrive(self, positions: Sequence[int], starts: np.ndarray, shapes: np.ndarray) -> None:
        self._positions.extend(positions)
        self._starts.frombytes(starts.tobytes())
        self._shapes.frombytes(shapes.tobytes())

    def place(self, position: int) -> str:
        return self.context.faults.place_in_file(position, self.name)

    def span(self) -> tuple[int, int]:
        _, starts, shapes = self.numbers(self._itemsize)
        filled = (sizes := shapes.prod(1)) > 0
        return (int(starts[filled].min()), int((starts + sizes)[filled].max())) if filled.any() else (0, 0)

    def form(self, holder: str, columns: Columns) -> Arrays:
        positions, starts, shapes = self.numbers(self._itemsize)
        first, data = self._pool.share_of(self) if self._pool else (0, self.buffer.finish())
        starts = (starts - first).clip(0, len(data)) if first else starts  # an empty one may lie outside
        start, dims = columns.starts(starts, shapes), tuple(map(columns.lengths, shapes.T))
        return Arrays(len(positions), columns.offsets(positions), holder, self.dtype, data, start, dims)

    def _bytes_of(self, value: np.ndarray) -> bytes | memoryview:
        if value.nbytes < 1 << 16:
            return value.tobytes()
        if not value.flags.c_contiguous:
            self.context.allocator.claim(value.nbytes)  # a stride of 0 can stand for any size
        return np.ascontiguousarray(value).reshape(-1).view(BYTE).data


class LateEncoder(Encoder):
    def resolve(self, value: Any) -> Any:
        if type(value) is SparseTensor:
            return SparseTensor(value.layout, as_array(value.indices), as_array(value.values), value.shape)
        if isinstance(value, np.ma.MaskedArray) and keeps_as_saved():  # a batch gets a list, with None for the masked
            raise TypeError("it is a masked array")
        return as_array(value)


class ValueGatherer(Gatherer[Buffer]):
    """Anything that can be encoded. Its one dimension is the length in bytes."""

    def __init__(self, name: str, context: Context, ndim: int = 1) -> None:
        super().__init__(name, context, ndim, Buffer(context.allocator))
        self.encoder = LateEncoder()
        self.share_from = max(context.share_from, 256)

    def add(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        """Raises one of ENCODING_ERRORS, and then has added nothing."""
        packed = list(map(self.encoder.encode, values))
        self.put(packed, map(len, packed), positions, self.share_from)

    def form(self, columns: Columns) -> Encoded:
        positions, starts, shapes = self.numbers()
        start, length = columns.starts(starts, shapes[:, :1]), columns.lengths(shapes[:, 0])
        data = self.buffer.array(BYTE)
        return Encoded(len(positions), columns.offsets(positions), data, start, length, self.encoder.is_plain)


class SparseGatherer(ValueGatherer):
    """Sparse tensors of one kind. Its dimensions are the length in bytes, the entries, and then the tensor's own."""

    def __init__(self, name: str, context: Context, layout: str, dtype: str, ndim: int, sparse_dimensions: int) -> None:
        super().__init__(name, context, 2 + ndim)
        self._kind = (layout, dtype, sparse_dimensions)

    def add(self, values: Sequence[SparseTensor], positions: Sequence[int]) -> None:
        for tensor, position in zip(values, positions):
            indices, entries = np.asarray(as_array(tensor.indices), np.int64), np.asarray(as_array(tensor.values))
            if ((indices < 0) | (indices >= np.array(tensor.shape[: len(indices)])[:, None])).any():
                self.context.faults.sample(position, self.name, f"has an entry outside its shape {list(tensor.shape)}.")
                continue
            packed = self.encoder.encode((indices.view(TensorArray), entries.view(TensorArray), list(tensor.shape)))
            self.put([packed], (len(packed), len(entries), *tensor.shape), [position], self.share_from)

    def form(self, columns: Columns) -> SparseTensors:
        entries, *dims = map(columns.lengths, self.numbers()[2].T[1:])
        layout, dtype, sparse_dimensions = self._kind
        own = {"layout": layout, "dtype": dtype, "sparse_dimensions": sparse_dimensions}
        return SparseTensors(**vars(super().form(columns)), **own, dims=tuple(dims), entries=entries)  # type: ignore[arg-type]


def encoded_chunks(
    data: np.ndarray, positions: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> Iterator[tuple[bytes, Sequence[int]]]:
    """Encoded values end to end, few enough at a time to be decoded together, with their positions."""
    view, ends, first = data.data, np.cumsum(lengths), 0
    while first < len(positions):
        last = min(first + CHUNK_SAMPLES, int(ends.searchsorted(ends[first] + _CHUNK_BYTES)) + 1, len(positions))
        begins, own = starts[first:last], positions[first:last]
        parts = map(view.__getitem__, map(slice, begins.tolist(), (begins + lengths[first:last]).tolist()))
        yield b"".join(parts), range(own[0], own[-1] + 1) if own[-1] - own[0] + 1 == len(own) else own.tolist()
        first = last
