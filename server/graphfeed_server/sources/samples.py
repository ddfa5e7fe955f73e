"""What a reader hands on.

A sample is a tree of dicts, tuples, lists, `Graph`s and `HeteroGraph`s. Its leaves are numpy arrays,
`StoredTensor`s, `SparseTensor`s and plain Python values. A sample of None is dropped and counted.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from .storages import Storages

CHUNK_SAMPLES = 1000
FEW_PARTS = 8  # a sequence this short may be (X, y, ...) or [train, val], and a longer one of like parts is samples


class Graph(dict[Any, Any]):
    """The attributes of a PyG `Data`, or of one node or edge type of a `HeteroData`."""

    # Where a subclass batches a key in its own way: the rules that would do the same.
    own_rules: dict[str, tuple[str, ...]] | None = None
    original: Any = None  # that subclass's object, which --preprocess must get in place of a plain Data


class HeteroGraph(Graph):
    """A `HeteroData`: its own attributes, and a `Graph` under each node type (str) and edge type (tuple)."""


class StoredTensor(NamedTuple):
    """A tensor of a .pt file, whose bytes lie further on in that file."""

    storages: "Storages"
    dtype: str
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> np.ndarray:
        """Brings all the file's tensors into memory, because a file is read only once."""
        return self.storages.array(self)


@dataclass(frozen=True)
class SparseTensor:
    """Any sparse layout, held as coordinates."""

    layout: str  # "coo", "csr" or "csc"
    indices: np.ndarray  # int64 [sparse dimensions, entries]
    values: np.ndarray
    shape: tuple[int, ...]


@dataclass(frozen=True)
class BadSample:
    """Stands in for a sample that could not be read: an error, or with --skip-bad, a counted drop."""

    problem: str
    field: str = ""


class Sink(Protocol):
    many_files: bool  # the source is a glob, where a file may well be one sample

    def add(self, samples: list[Any]) -> None:
        """Takes the next samples, and keeps no reference to their arrays. May raise EnoughSamples."""

    def settle(self, storages: "Storages", *, check_rest: bool) -> None:
        """Fetches the bytes of the StoredTensors that were added since the last call."""


class EnoughSamples(Exception):
    """The sink has reached its limit. Readers let it pass."""


def add_all(sink: Sink, samples: Iterable[Any]) -> None:
    remaining = iter(samples)
    while chunk := list(islice(remaining, CHUNK_SAMPLES)):
        sink.add(chunk)


def as_array(value: Any) -> Any:
    return value.array() if type(value) is StoredTensor else value
