"""The tensors' bytes in a .pt file.

They come after the pickle that describes them. So the sink is first promised its tensors, and `deliver` then hands
them over in the file's order. Whatever needs a tensor's values sooner gets them from `array`.
"""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError

from ... import memory
from ...limits import MAX_DIMENSIONS
from ...native import address_of
from ..samples import LateTensor, Room, TensorArray, damaged
from .file_image import FileImage
from .views import PIECE_BYTES, Views, check_bounds, in_file_order, matrix, pieces_of, require_room_for, view_of, walk
from .window import BLOCK, Window
from .zip_directory import PICKLE, Records

_MOST_ROWS_APART = 16  # that are read one by one, as the two of a slice of a joined edge_index are


class _Group(NamedTuple):
    """Views that lie close together in the file, or one large one."""

    position: int  # none of their bytes lies before it
    room: Room
    dtype: np.dtype
    views: Views


class Storages:
    def __init__(self, image: FileImage) -> None:
        self.image = image
        self._promised: dict[Room, tuple[np.dtype, list[Views]]] = {}
        self._owners: dict[Room, np.ndarray] = {}  # the record of each of its tensors

    def index(self, records: Records) -> tuple[int, int]:
        """Reads a zip archive as far as its pickle's end, and returns that pickle's range in the image."""
        self._by_key = np.argsort(records.keys, kind="stable").astype(np.min_scalar_type(len(records.keys)))
        self._sorted_keys = keys = records.keys[self._by_key]
        if ((keys[1:] == keys[:-1]) & (keys[1:] >= 0)).any():
            raise damaged("two of its records have one name")
        pickles = np.flatnonzero(records.keys == PICKLE).tolist()
        self._records, records.keys = records, keys[:0].copy()
        front = [(int(records.positions[record]), int(records.sizes[record])) for record in pickles]
        self._window = Window(self.image, records, *front)
        for record in pickles:
            if record in self._window.checks.corrupt:  # tensors that were read with it are blamed later, by name
                raise self._checksum_error(record)
            return (start := int(self._window.checks.starts[record])), start + int(records.sizes[record])
        return 0, 0

    def promise(self, tensors: Sequence[LateTensor], room: Room) -> None:
        views = self._views(tensors)
        self._promised.setdefault(room, (DTYPES[tensors[0].dtype], []))[1].append(views.compact())

    def part(self, tensor: LateTensor, axis: int, start: int, end: int) -> LateTensor:
        self._views([tensor])
        shape = (*tensor.shape[:axis], end - start, *tensor.shape[axis + 1 :])
        return tensor._replace(shape=shape, offset=tensor.offset + start * tensor.strides[axis])

    def array(self, tensor: LateTensor) -> TensorArray:
        if (whole := self._whole_record(tensor)) is not None:
            return whole
        record, view = self._view(tensor)
        start, size = int(self._window.checks.starts[record]), int(self._records.sizes[record])
        require_room_for(view, self.image.bytes[start : start + size])
        if size <= BLOCK and start // BLOCK != (start + size) // BLOCK:  # so that it is checked before it is used
            self._window.bytes_between(start, start + size)
        copy = self._copy(view).view(TensorArray) if view.size else view
        self._raise_if_corrupt()
        return copy

    def deliver(self, *, check_rest: bool) -> None:
        """Keeps every promise. With `check_rest`, it reads all the rest too, so that every checksum is compared."""
        del self._by_key, self._sorted_keys  # no tensor is looked up from here on
        by_room = [list(self._groups(room)) for room in list(self._promised)]
        groups = deque(heapq.merge(*by_room, key=attrgetter("position")))  # each room's stay in their order
        del by_room
        if self.image.size > BLOCK:  # it walks the whole heap, which is too slow for each file of a large glob
            memory.give_back()
        window = self._window
        with ThreadPoolExecutor(1, "graphfeed-crc") as window.thread:
            while groups:
                group = groups.popleft()
                window.check_before(group.position if check_rest else 0, self._raise_if_corrupt)
                for raw in self._bytes_of(group):
                    group.room.take(raw)
                    self._raise_if_corrupt()
            window.check_before(self.image.size + BLOCK if check_rest else 0, self._raise_if_corrupt)
            window.wait()
        self._raise_if_corrupt()

    def _views(self, tensors: Sequence[LateTensor]) -> Views:
        """Checks once that the tensors lie within their storages; all later steps trust that."""
        _, _, shapes, keys, offsets, strides = zip(*tensors)
        ndim = len(shapes[0])
        try:
            if set(map(len, strides)) != {ndim}:
                raise ValueError
            numbers = np.fromiter(map(int, keys), np.int64, len(keys))
            found = np.searchsorted(self._sorted_keys, numbers)
            if (self._sorted_keys[found] != numbers).any() or numbers.min() < 0:
                raise IndexError
            records = self._by_key[found].astype(np.int64)
            views = Views(records, np.array(offsets, np.int64), matrix(shapes, ndim), matrix(strides, ndim))
        except IndexError:
            raise damaged("a tensor's data is missing") from None
        except (TypeError, ValueError, OverflowError):
            raise damaged("a tensor has a broken description") from None
        check_bounds(views, self._records.sizes[records] // DTYPES[tensors[0].dtype].itemsize)
        return views

    def _whole_record(self, tensor: LateTensor) -> TensorArray | None:
        """A copy, if it is a small record from end to end. Most are, and the general way takes ten times as long."""
        dtype, shape, size = DTYPES[tensor.dtype], tensor.shape, 1
        if tensor.offset or not len(tensor.strides) == len(shape) <= MAX_DIMENSIONS:
            return None
        for length, step in zip(reversed(shape), reversed(tensor.strides)):
            if length < 1 or (step != size and length > 1):
                return None
            size *= length
        try:
            key = int(tensor.storage)
            if key < 0 or self._sorted_keys.item(found := self._sorted_keys.searchsorted(key)) != key:
                return None
        except (TypeError, ValueError, OverflowError, IndexError):
            return None
        record, size = self._by_key.item(found), size * dtype.itemsize
        start = self._window.checks.starts.item(record)  # 0 until its header has been read
        if not start or size > BLOCK or size != self._records.sizes.item(record):
            return None
        copy = TensorArray(shape, dtype, self._window.bytes_between(start, start + size)).copy()
        self._raise_if_corrupt()
        return copy

    def _view(self, tensor: LateTensor) -> tuple[int, TensorArray]:
        """Its record, and a view of the image, which may not hold those bytes."""
        views = self._views([tensor])
        return int(views.records[0]), self._first_of(views, DTYPES[tensor.dtype])

    def _first_of(self, views: Views, dtype: np.dtype) -> TensorArray:
        start = self._window.starts_of(views.records)[0]
        return view_of(self.image.bytes[start:], dtype, *(part[0].tolist() for part in views[1:]))

    def _copy(self, view: np.ndarray) -> np.ndarray:
        if view.nbytes <= PIECE_BYTES:
            start = address_of(view) - address_of(self.image.bytes)
            extents = [(size - 1) * step for size, step in zip(view.shape, view.strides)]
            if sum(extents) <= 2 * view.nbytes + BLOCK // 32:
                raw = self._window.bytes_between(start, start + sum(extents) + view.itemsize)
                return np.ndarray(view.shape, view.dtype, raw, 0, view.strides).copy()
            if view.shape[axis := extents.index(max(extents))] <= _MOST_ROWS_APART:
                return np.concatenate(list(map(self._copy, np.split(view, view.shape[axis], axis))), axis)
        memory.require_unless_small(view.nbytes)
        copy, done = np.empty(view.nbytes, np.uint8), 0
        for raw in self._in_pieces(view):
            copy[done : done + len(raw)], done = raw, done + len(raw)
        return copy.view(view.dtype).reshape(view.shape)

    def _groups(self, room: Room) -> Iterator[_Group]:
        """Reserves the room."""
        dtype, chunks = self._promised.pop(room)
        compact = Views(*map(np.concatenate, zip(*chunks)))
        views, self._owners[room] = compact.wide(), compact.records
        coming, same_as = in_file_order(views)
        room.reserve(views.shapes, coming, same_as)
        sizes = views.shapes.prod(1)[coming] * dtype.itemsize
        coming, sizes = coming[sizes > 0], sizes[sizes > 0]
        positions = self._records.positions[views.records[coming]] + views.offsets[coming] * dtype.itemsize
        is_large = sizes > PIECE_BYTES
        is_cut = (
            (np.diff(positions // PIECE_BYTES) > 0) | (np.diff(np.cumsum(sizes) // PIECE_BYTES) > 0) | is_large[:-1]
        )
        for first, last in pairwise([0, *(np.flatnonzero(is_cut) + 1).tolist(), len(coming)] if len(coming) else []):
            yield _Group(int(positions[first]), room, dtype, compact.chosen(coming[first:last]))

    def _bytes_of(self, group: _Group) -> Iterator[np.ndarray]:
        views, itemsize = group.views.wide(), group.dtype.itemsize
        if len(views.records) == 1:
            yield from self._in_pieces(self._first_of(views, group.dtype))
        else:
            starts = self._window.starts_of(views.records) + views.offsets * itemsize
            yield self._gathered(starts, views.shapes, views.strides * itemsize, itemsize)

    def _in_pieces(self, view: np.ndarray) -> Iterator[np.ndarray]:
        for piece in pieces_of(view):
            start = np.array([address_of(piece) - address_of(self.image.bytes)])
            yield self._gathered(
                start, matrix([piece.shape], piece.ndim), matrix([piece.strides], piece.ndim), view.itemsize
            )

    def _gathered(self, starts: np.ndarray, shapes: np.ndarray, steps: np.ndarray, itemsize: int) -> np.ndarray:
        marks, raw = np.zeros(self._window.blocks, bool), np.empty(shapes.prod(1).sum() * itemsize, np.uint8)
        walk(starts, shapes, steps, itemsize, 0, BLOCK, marks)
        self._window.hold(np.flatnonzero(marks).tolist())
        walk(address_of(self.image.bytes) + starts, shapes, steps, itemsize, address_of(raw), BLOCK, marks)
        return raw

    def _raise_if_corrupt(self) -> None:
        if corrupt := self._window.checks.corrupt:
            raise self._checksum_error(corrupt[0])

    def _checksum_error(self, record: int) -> LoadError:
        for room, records in self._owners.items():
            for tensor in np.flatnonzero(records == record)[:1].tolist():
                return damaged(f"the bytes of {room.place(tensor)} do not match their checksum")
        return damaged(f"the record at byte {self._records.positions[record]} does not match its checksum")
