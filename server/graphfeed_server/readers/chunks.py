"""Samples on their way to a sink, a few megabytes at a time: one by one, or as the columns that a format has."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from ..memory import require_unless_small
from .samples import CHUNK_SAMPLES, Sink, TensorArray

CHUNK_BYTES = 4 << 20
Sized = tuple[Any, int]  # a sample, and about how many bytes it takes


class Table:
    """Dicts with the same keys, as a column for each. The store takes it without making them."""

    def __init__(self, columns: dict[str, Any], count: int) -> None:
        self.columns, self._count = columns, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rows = zip(*self.columns.values()) if self.columns else repeat((), self._count)
        return map(dict, map(zip, repeat(list(self.columns)), rows))


class JoinedTensors:
    """A column of tensors of one rank, row-major and end to end in `flat`."""

    def __init__(self, flat: np.ndarray, shapes: np.ndarray) -> None:
        self.flat, self.shapes = np.ascontiguousarray(flat).reshape(-1), shapes.astype(np.int64, copy=False)

    @classmethod
    def of_rows(cls, array: np.ndarray, counts: np.ndarray | None = None) -> "JoinedTensors":
        """Each has so many of its rows, or else is one row."""
        others = np.tile(np.array(array.shape[1:], np.int64), (len(array if counts is None else counts), 1))
        return cls(array, others if counts is None else np.column_stack([counts, others]))

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[TensorArray]:
        sizes = self.shapes.prod(1) * self.flat.itemsize
        offsets = (np.cumsum(sizes) - sizes).tolist()
        return map(TensorArray, self.shapes.tolist(), repeat(self.flat.dtype), repeat(self.flat), offsets)


class Chunker:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._bytes = sink, 0
        self._waiting: list[Any] = []

    def add(self, sample: Any, size: int) -> None:
        self._waiting.append(sample)
        self._bytes += size
        if self._bytes > CHUNK_BYTES or len(self._waiting) == CHUNK_SAMPLES:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if waiting:
            self._sink.add(waiting)


def add_sized(sink: Sink, samples: Iterable[Sized]) -> None:
    chunker = Chunker(sink)
    for sample, size in samples:
        chunker.add(sample, size)
    chunker.flush()


def chunks_by_size(sizes: np.ndarray) -> Iterator[slice]:
    """For samples whose bytes are known before they are made."""
    first, before = 0, np.append(0, np.cumsum(sizes))
    while first < len(sizes):
        fitting = int(np.searchsorted(before, before[first] + CHUNK_BYTES, "right")) - 1
        last = min(max(fitting, first + 1), first + CHUNK_SAMPLES)
        require_unless_small(3 * int(before[last] - before[first]))
        yield slice(first, last)
        first = last


def rows_at_once(rows: int, size: int) -> int:
    """Of so many, which take `size` bytes in all."""
    return min(max(CHUNK_BYTES * rows // max(size, 1), 1), CHUNK_SAMPLES)
