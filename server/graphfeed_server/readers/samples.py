"""What every reader hands on, and to whom.

A sample is a tree of dicts, tuples, lists, `Graph`s and `HeteroGraph`s. Its leaves are numpy arrays, plain Python
values, `TensorArray`s, `SparseTensor`s and `LateTensor`s. So no reader needs torch.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphfeed_common.contents import Collection
from graphfeed_common.sample_types import Graph as Graph
from graphfeed_common.sample_types import HeteroGraph as HeteroGraph
from graphfeed_common.sample_types import OrderedFields as OrderedFields
from graphfeed_common.sample_types import SparseTensor as SparseTensor
from graphfeed_common.sample_types import TensorArray as TensorArray
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..options import Options

CHUNK_SAMPLES = 1000
FEW_PARTS = 8  # a sequence this short may be (X, y, ...) or [train, val], and a longer one of like parts is samples
SLICED_AT_ONCE, _CHUNK_BYTES = 1 << 20, 8 << 20
_SLICED = SimpleNamespace(bytes=0)  # so far in this process


class Sink(Protocol):
    """A reader is a function `read(path, sink, progress)`."""

    many_files: bool  # the source is a glob, where a file may well be one sample

    def add(self, samples: Any) -> None:
        """Takes a list or a `chunks.Table`, and keeps no reference to its arrays. May raise EnoughSamples."""

    def warn(self, message: str) -> None:
        """For `inspect` and the trainer. The same message is given once."""


class Keeper(Protocol):
    """Holds all that one source has."""

    def open(self, part: str, options: Options) -> tuple[Sink, Collection]:
        """The collection has its store once the source has been read."""

    def hold(self, value: Any, name: str) -> Any:
        """A value outside any collection, as it goes in an outline."""


@dataclass
class Fidelity:
    """A few of PyG's objects are read in one way for batches, and in another to give them back as they were saved."""

    is_wanted: bool = False
    is_lost: bool = False


FIDELITY: ContextVar[Fidelity] = ContextVar("FIDELITY")


def keeps_as_saved() -> bool:
    """For a reader that has met such an object."""
    fidelity = FIDELITY.get(None) or Fidelity()
    fidelity.is_lost = not fidelity.is_wanted
    return fidelity.is_wanted


class EnoughSamples(Exception):
    """The sink has reached its limit. Readers let it pass."""


@dataclass(frozen=True)
class BadSample:
    """Stands in for a sample that could not be read: an error, or with --skip-bad, a counted drop."""

    problem: str
    field: str = ""
    stops: bool = False  # also under --skip-bad, because the sample itself may be sound


class LateTensor(NamedTuple):
    """A tensor whose bytes lie further on in a file, and are not read until they are wanted. Most formats have none."""

    source: "LateSource"
    dtype: str
    shape: tuple[int, ...]
    # Where it lies, which only the source can make use of.
    storage: Any = None
    offset: int = 0
    strides: tuple[int, ...] = ()


class LateSource(Protocol):
    def array(self, tensor: LateTensor) -> TensorArray:
        """A copy of its bytes, now."""

    def part(self, tensor: LateTensor, axis: int, start: int, end: int) -> LateTensor:
        """A slice of it."""

    def promise(self, tensors: Sequence[LateTensor], room: "Room") -> None:
        """The bytes will be in `room` when the reader returns. All of one room's have one dtype and rank."""


class Room(Protocol):
    """Where the sink wants the bytes of late tensors."""

    def reserve(self, shapes: np.ndarray, coming: np.ndarray, same_as: np.ndarray) -> None:
        """For all that were promised. Tensor i equals `coming[same_as[i]]`, and only those come, in that order."""

    def take(self, raw: np.ndarray) -> None:
        """Their next bytes, row-major and end to end. It keeps no reference to them."""

    def place(self, tensor: int) -> str:
        """The sample and field of one of those tensors, for a message."""


def add_all(sink: Sink, samples: Iterable[Any]) -> None:
    """Samples that `slices_of` reads from a file as they are asked for go in smaller chunks, if they are large."""
    chunk, start = [], _SLICED.bytes
    for sample in samples:
        chunk.append(sample)
        if len(chunk) == CHUNK_SAMPLES or _SLICED.bytes - start > _CHUNK_BYTES:
            sink.add(chunk)
            chunk, start = [], _SLICED.bytes
    if chunk:
        sink.add(chunk)


def slices_of(array: np.ndarray | LateTensor, bounds: Sequence[int], axis: int) -> Iterator[np.ndarray]:
    """From each bound to the next. A late tensor is read a few slices at a time, and is never whole in memory."""
    before, length, first = (slice(None),) * axis, array.shape[axis], 0
    at_once = SLICED_AT_ONCE * length // max(bytes_of(array), 1)
    while first < len(bounds) - 1:
        if isinstance(array, np.ndarray) or at_once >= length:
            last, offset, part = len(bounds) - 1, 0, as_array(array)
        else:
            last, offset = max(bisect_right(bounds, bounds[first] + at_once) - 1, first + 1), bounds[first]
            part = as_array(array.source.part(array, axis, offset, bounds[last]))
            _SLICED.bytes += part.nbytes
        for at in range(first, last):
            yield part[(*before, slice(bounds[at] - offset, bounds[at + 1] - offset))]
        first = last


def as_array(value: Any) -> Any:
    return value.source.array(value) if type(value) is LateTensor else value


def bytes_of(array: np.ndarray | LateTensor) -> int:
    return array.nbytes if isinstance(array, np.ndarray) else math.prod(array.shape) * DTYPES[array.dtype].itemsize


def damaged(problem: str) -> LoadError:
    return LoadError(f"the file is damaged or cut off: {printable(problem)}.\nCopy or save it again.")
