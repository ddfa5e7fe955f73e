"""Each node's incoming edges. One index serves every stream, and is built when the first needs it.

It holds only the edges' ids in the order of their targets, and each target's bounds. The sources stay in the store.
"""

import threading
from dataclasses import dataclass

import numpy as np

from graphfeed_protos.errors import LimitError

from .. import memory, pages
from ..native import address_of, compiled, little_endian, prefetch, store32, store64
from ..store.mapped_files import Guard
from .graph import EdgeType

WIDE_FROM = 2**32  # edges, whose ids then take 8 bytes
_SPARSE_FROM = 16  # nodes for each edge, when only those that have edges are listed
_AHEAD = 32


@dataclass
class Incoming:
    bounds: np.ndarray  # in `order`, for each target
    order: np.ndarray  # empty if the edges rest in that order
    targets: np.ndarray | None  # rising; None if every node is one
    most: int  # edges of one target

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.bounds, self.order, self.targets) if each is not None)

    def rows_of(self, nodes: np.ndarray) -> np.ndarray:
        """Their places in `bounds`, or -1."""
        if self.targets is None:
            return nodes
        rows = self.targets.searchsorted(nodes.astype(self.targets.dtype)).clip(0, len(self.targets) - 1)
        return np.where(self.targets[rows] == nodes, rows, -1)


class Indexes:
    def __init__(self) -> None:
        self._built: dict[tuple[int, ...], Incoming] = {}
        self._locks: dict[tuple[int, ...], threading.Lock] = {}

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in list(self._built.values()))

    def of(self, edges: EdgeType) -> Incoming:
        """By where its targets lie, so that the parts of a source with the same edges share it too."""
        targets = edges.ends[1]
        key = (address_of(targets), targets.itemsize, *targets.strides, edges.count, edges.target.count)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._built:
                try:
                    self._built[key] = Guard([targets]).read(build_index, targets, edges.target.count)
                except memory.OutOfMemoryError as error:
                    problem = f"The index of {edges.fields[0].name} does not fit in the server's memory: {error}"
                    raise LimitError(f"{problem}. Serve the graph's pack with --mmap, or --drop fields.") from None
        return self._built[key]


def build_index(targets: np.ndarray, nodes: int) -> Incoming:
    """A counting sort, so the edges of one target keep their order. There must be at least one."""
    count, listed = len(targets), None
    dtype = np.dtype(np.uint64 if count >= WIDE_FROM else np.uint32)
    if nodes > _SPARSE_FROM * count:
        memory.require_unless_small(32 * count)
        listed, targets = np.unique(targets.astype(np.uint32), return_inverse=True)
        nodes = len(listed)
    bounds = _zeros(nodes + 2, dtype)
    column = (address_of(targets), targets.itemsize, targets.strides[0], count, nodes)
    is_sorted, most = _count(*column, address_of(bounds), dtype.itemsize)
    if is_sorted:
        return Incoming(bounds[1:], np.empty(0, dtype), listed, most)
    order = _zeros(count, dtype)
    _place(*column, address_of(bounds), address_of(order), dtype.itemsize)
    return Incoming(bounds[:-1], order, listed, most)


def _zeros(count: int, dtype: np.dtype) -> np.ndarray:
    memory.require_unless_small(count * dtype.itemsize)
    return np.frombuffer(pages.reserve(count * dtype.itemsize), dtype, count)


@compiled
def node_at(address: int, itemsize: int, step: int, edge: int, nodes: int) -> int:
    """One end of an edge. It is clipped, because a mapped file may come to hold any bytes."""
    return max(min(little_endian(address, edge * step, itemsize), nodes - 1), 0)


@compiled
def _put(address: int, at: int, width: int, value: int) -> None:
    if width == 4:
        store32(address, at, value)
    else:
        store64(address, at, value)


@compiled
def _count(ends: int, itemsize: int, step: int, count: int, nodes: int, bounds: int, width: int) -> tuple[bool, int]:
    """Leaves the start of node n at n + 1. Returns whether the edges are sorted, and the most of one node."""
    is_sorted, previous = True, 0
    for edge in range(count):
        prefetch(bounds + node_at(ends, itemsize, step, min(edge + _AHEAD, count - 1), nodes) * width)
        node = node_at(ends, itemsize, step, edge, nodes)
        _put(bounds, node + 2, width, little_endian(bounds, (node + 2) * width, width) + 1)
        is_sorted, previous = is_sorted and previous <= node, node
    total = most = 0
    for at in range(2, nodes + 2):
        degree = little_endian(bounds, at * width, width)
        total, most = total + degree, max(most, degree)
        _put(bounds, at, width, total)
    return is_sorted, most


@compiled
def _place(ends: int, itemsize: int, step: int, count: int, nodes: int, bounds: int, order: int, width: int) -> None:
    """Each start moves on to its node's end, which is the next one's start."""
    for edge in range(count):
        prefetch(bounds + node_at(ends, itemsize, step, min(edge + 2 * _AHEAD, count - 1), nodes) * width)
        coming = node_at(ends, itemsize, step, min(edge + _AHEAD, count - 1), nodes)
        prefetch(order + little_endian(bounds, (coming + 1) * width, width) * width)
        node = node_at(ends, itemsize, step, edge, nodes)
        place = min(little_endian(bounds, (node + 1) * width, width), count - 1)
        _put(order, place, width, edge)
        _put(bounds, node + 1, width, place + 1)
