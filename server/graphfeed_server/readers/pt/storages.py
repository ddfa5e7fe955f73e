"""The tensors' bytes in a .pt file.

They come after the pickle that describes them. So the sink first reserves a place for every tensor, and
`deliver` then streams the file past those places, holding a few blocks of it at a time.
"""

from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError

from ... import memory
from ...limits import MAX_DIMENSIONS, MAX_ELEMENTS
from ...native import address_of, compiled, copy_bytes
from ..samples import LateTensor, Room, TensorArray, damaged
from .crc import crcs_of
from .file_image import BLOCK_BYTES, FileImage
from .zip_directory import Records

_HEADER_BYTES = 30
_LONGEST_HEADER = _HEADER_BYTES + 2 * 0xFFFF


class Views(NamedTuple):
    """Tensors of one dtype and rank. Offsets and strides count elements."""

    records: np.ndarray
    offsets: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray


@dataclass
class Copy:
    """Each of `views` goes, row-major, to the address in `targets`."""

    views: Views
    itemsize: int
    targets: np.ndarray
    room: Room
    numbers: np.ndarray | None  # of the views among the room's tensors, unless they are all of them


class _Promised:
    """The views that one room waits for."""

    def __init__(self, room: Room, itemsize: int, ndim: int) -> None:
        self.room, self.itemsize, self.ndim = room, itemsize, ndim
        self.parts = [array("q") for _ in Views._fields]

    def reserve(self) -> Copy:
        """Its targets still count from the room's start."""
        records, offsets, *matrices = (np.frombuffer(part, np.int64) for part in self.parts)
        views = Views(records, offsets, *(part.reshape(len(records), self.ndim) for part in matrices))
        distinct, same_as = _distinct(views)
        starts = self.room.reserve(views.shapes, distinct, same_as)
        filled = views.shapes.prod(1)[distinct] > 0
        if filled.sum() == len(records):
            return Copy(views, self.itemsize, starts, self.room, None)
        chosen = distinct[filled]
        return Copy(Views(*(part[chosen] for part in views)), self.itemsize, starts[filled], self.room, chosen)


class Storages:
    def __init__(self, image: FileImage) -> None:
        self.image = image
        self._resident = False
        self._promised: dict[Room, _Promised] = {}
        self._located = 0  # records whose start is known
        self._checked = 0  # records whose CRC has been computed
        self._partial = (0, 0)  # the next record's CRC so far, and the bytes that it covers
        self._corrupt: list[int] = []  # records whose CRC has failed

    def index(self, records: Records) -> None:
        self._records = records
        self._starts = records.positions.copy()
        self._by_key = np.argsort(records.keys, kind="stable")
        self._sorted_keys = keys = records.keys[self._by_key]
        if ((keys[1:] == keys[:-1]) & (keys[1:] >= 0)).any():
            raise damaged("two of its records have one name")

    def read_record(self, key: int) -> tuple[int, int]:
        """Reads as far as this record's end, and returns its range in the image."""
        record = int(np.flatnonzero(self._records.keys == key)[0])
        size = int(self._records.sizes[record])
        self._advance(int(self._records.positions[record]) + _LONGEST_HEADER + size)
        if record in self._corrupt:  # the tensors that were read with it are blamed later, by sample and field
            raise self._checksum_error(record, ())
        return int(self._starts[record]), int(self._starts[record]) + size

    def promise(self, tensors: Sequence[LateTensor], room: Room) -> None:
        if room not in self._promised:
            self._promised[room] = _Promised(room, DTYPES[tensors[0].dtype].itemsize, len(tensors[0].shape))
        promised = self._promised[room]
        for part, numbers in zip(promised.parts, self._views(tensors, promised.itemsize, promised.ndim)):
            part.frombytes(numbers.tobytes())

    def _views(self, tensors: Sequence[LateTensor], itemsize: int, ndim: int) -> Views:
        """Checks once that the tensors lie within their storages; all later steps trust that."""
        _, _, shapes, places = zip(*tensors)
        keys, offsets, strides = zip(*places)
        try:
            if set(map(len, strides)) != {ndim}:
                raise ValueError
            numbers = np.fromiter(map(int, keys), np.int64, len(keys))
            found = np.searchsorted(self._sorted_keys, numbers)
            if (self._sorted_keys[found] != numbers).any() or numbers.min() < 0:
                raise IndexError
            records = self._by_key[found]
            views = Views(records, np.array(offsets, np.int64), matrix(shapes, ndim), matrix(strides, ndim))
        except IndexError:
            raise damaged("a tensor's data is missing") from None
        except (TypeError, ValueError, OverflowError):
            raise damaged("a tensor has a broken description") from None
        _check_bounds(views, self._records.sizes[records] // itemsize)
        return views

    def array(self, tensor: LateTensor) -> TensorArray:
        if not self._resident:
            self._resident = True
            self._advance(self._records.end)
        if self._corrupt:
            raise self._checksum_error(self._corrupt[0], ())
        dtype = DTYPES[tensor.dtype]
        record, offset, shape, strides = (
            part[0].tolist() for part in self._views([tensor], dtype.itemsize, len(tensor.shape))
        )
        start = self._starts[record]
        storage = self.image.bytes[start : start + self._records.sizes[record]]
        return view_of(storage, dtype, offset, shape, strides)

    def deliver(self, *, check_rest: bool) -> None:
        """Keeps every promise. With `check_rest`, it reads on to the end, so that every checksum is compared."""
        copies = [self._promised.pop(room).reserve() for room in list(self._promised)]
        for copy in copies:
            copy.targets += copy.room.address()
        queues = [_CopyQueue(copy, self._records.positions) for copy in copies]
        del self._by_key, self._sorted_keys  # no tensor is looked up from here on, and this is the load's peak
        memory.give_back()
        released, is_done = 0, False
        self._read_to(self.image.filled + BLOCK_BYTES)
        with ThreadPoolExecutor(1, "graphfeed-crc") as thread:
            while not is_done:
                # One block is checked there, while here it is copied and the next one is read.
                filled = self.image.filled
                checking = thread.submit(self._check, filled, self._located)
                at_end = filled >= self._records.end
                for queue in queues:
                    queue.run(self.image, self._starts, at_end)
                queues = [queue for queue in queues if not queue.finished]
                is_done = at_end or not (queues or check_rest)
                if not is_done:
                    self._read_to(filled + BLOCK_BYTES)
                checking.result()
                if self._corrupt:
                    raise self._checksum_error(self._corrupt[0], copies)
                if not self._resident:
                    keep_from = min([filled - _HEADER_BYTES, *(queue.first_needed for queue in queues)])
                    released = self.image.release(released, keep_from)

    def _advance(self, end: int) -> None:
        self._read_to(end)
        self._check(self.image.filled, self._located)

    def _read_to(self, end: int) -> None:
        self.image.read_to(min(end, self._records.end))
        if self._records.zipped:
            self._locate()

    def _locate(self) -> None:
        records = self._records
        first = self._located
        self._located = last = int(np.searchsorted(records.positions, self.image.filled - _HEADER_BYTES, "right"))
        at = records.positions[first:last]

        def short(offset: int) -> np.ndarray:
            return self.image.bytes[at + offset] + 256 * self.image.bytes[at + offset + 1].astype(np.int64)

        self._starts[first:last] = starts = at + _HEADER_BYTES + short(26) + short(28)
        following = np.append(records.positions[first + 1 : last + 1], records.end)[: last - first]
        if ((short(0) != 0x4B50) | (short(2) != 0x0403) | (starts + records.sizes[first:last] > following)).any():
            raise damaged("a record has a broken header")

    def _check(self, filled: int, located: int) -> None:
        expected = self._records.crcs
        first, base = self._checked, address_of(self.image.bytes)
        starts = self._starts[first:located].copy()
        if expected is None or not len(starts):
            return
        ends = starts + self._records.sizes[first:located]
        crc, covered = self._partial
        starts[0] += covered
        whole = int(np.searchsorted(ends, filled, "right"))
        crcs = crcs_of(base + starts, base + np.minimum(ends, filled), crc)
        wrong = np.flatnonzero(crcs[:whole] != expected[first : first + whole])
        self._corrupt += (first + wrong).tolist()
        self._checked += whole
        unfinished = whole < len(crcs)
        self._partial = (crcs[whole], max(0, filled - self._starts[self._checked])) if unfinished else (0, 0)

    def _checksum_error(self, record: int, copies: Sequence[Copy]) -> LoadError:
        for copy in copies:
            for view in np.flatnonzero(copy.views.records == record)[:1]:
                place = copy.room.place(int(view if copy.numbers is None else copy.numbers[view]))
                return damaged(f"the bytes of {place} do not match their checksum")
        return damaged(f"the record at byte {self._records.positions[record]} does not match its checksum")


class _CopyQueue:
    """One copy's views, in the order in which the file completes them."""

    def __init__(self, copy: Copy, positions: np.ndarray) -> None:
        views = copy.views
        begins = positions[views.records] + views.offsets * copy.itemsize
        spans = (1 + ((views.shapes - 1) * views.strides).sum(1)) * copy.itemsize
        ready = begins + spans + _LONGEST_HEADER
        self._copy = copy
        self._order = np.argsort(ready, kind="stable").astype(np.min_scalar_type(len(ready)))
        self._ready = ready[self._order]
        self._first_needed = np.minimum.accumulate(begins[self._order][::-1])[::-1]
        self._done = 0

    def run(self, image: FileImage, starts: np.ndarray, at_end: bool) -> None:
        stop = len(self._order) if at_end else int(np.searchsorted(self._ready, image.filled, "right"))
        chosen, self._done = self._order[self._done : stop], stop
        views, itemsize = self._copy.views, self._copy.itemsize
        sources = address_of(image.bytes) + starts[views.records[chosen]] + views.offsets[chosen] * itemsize
        _copy_views(sources, self._copy.targets[chosen], views.shapes[chosen], views.strides[chosen], itemsize)

    @property
    def finished(self) -> bool:
        return self._done == len(self._order)

    @property
    def first_needed(self) -> int:
        return int(self._first_needed[self._done])


def matrix(rows: Sequence[Sequence[int]], width: int) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * width).reshape(len(rows), width)


def view_of(storage: np.ndarray, dtype: np.dtype, offset: int, shape: Any, strides: Any) -> TensorArray:
    """A tensor over the bytes of its storage. numpy checks that it lies within them."""
    if 0 in shape:
        return TensorArray(shape, dtype)
    view = TensorArray(shape, dtype, storage, offset * dtype.itemsize, [step * dtype.itemsize for step in strides])
    if view.nbytes > storage.nbytes + BLOCK_BYTES:  # with a stride of 0, whoever copies it needs more than the file
        memory.require(2 * view.nbytes)
    return view


def _distinct(views: Views) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of views of the very same bytes, and for each view, its set."""
    every = np.arange(len(views.records))
    later_record, same_record = np.diff(views.records) > 0, np.diff(views.records) == 0
    if (later_record | (same_record & (np.diff(views.offsets) > 0))).all():
        return every, every
    rows = np.column_stack(views)
    _, first, which = np.unique(rows.view(f"V{rows.shape[1] * 8}").ravel(), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[which]


def _check_bounds(views: Views, capacities: np.ndarray) -> None:
    if views.offsets.ndim != 1 or any(numbers.size and numbers.min() < 0 for numbers in views[1:]):
        raise damaged("a tensor has a broken description")
    shapes = views.shapes.astype(np.float64)  # products of integers could wrap around
    if shapes.shape[1] > MAX_DIMENSIONS or (np.maximum(shapes, 1).prod(1) > MAX_ELEMENTS).any():
        raise LoadError(
            f"a tensor has more than {MAX_ELEMENTS:,} elements or {MAX_DIMENSIONS} dimensions.\n"
            "Check that this file is a dataset, and save it again."
        )
    last = views.offsets + ((shapes - 1) * views.strides).sum(1)
    if ((last >= capacities) & shapes.all(1)).any():
        raise damaged("a tensor reaches past the end of its data")


@compiled
def _copy_views(
    sources: np.ndarray, targets: np.ndarray, shapes: np.ndarray, strides: np.ndarray, itemsize: int
) -> None:
    counters = np.zeros(shapes.shape[1], np.int64)
    for view in range(len(sources)):
        outer, run = shapes.shape[1], 1  # the dimensions from `outer` on are one contiguous run
        while outer and (strides[view, outer - 1] == run or shapes[view, outer - 1] == 1):
            outer -= 1
            run *= shapes[view, outer]
        source, target, axis = sources[view], targets[view], 0
        while axis >= 0:
            copy_bytes(target, source, run * itemsize)
            target += run * itemsize
            axis = outer - 1
            while axis >= 0:
                counters[axis] += 1
                source += strides[view, axis] * itemsize
                if counters[axis] < shapes[view, axis]:
                    break
                source -= counters[axis] * strides[view, axis] * itemsize
                counters[axis] = 0
                axis -= 1
