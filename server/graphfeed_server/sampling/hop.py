"""One hop over one type of edges: which incoming edges each node of the frontier gets."""

import numpy as np

from ..native import address_of, compiled, little_endian, prefetch
from .graph import EdgeType
from .index import Incoming, node_at

_AHEAD = 32


class Hop:
    """`count` says how much room `write` needs."""

    def __init__(self, edges: EdgeType, index: Incoming, frontier: np.ndarray, fan_out: int) -> None:
        self._edges, self._index = edges, index
        self._most = index.most if fan_out < 0 else min(fan_out, index.most)
        self._spans = np.empty((2, len(frontier)), np.int64)
        bounds = address_of(index.bounds), index.bounds.itemsize
        self.count: int = _find_spans(*bounds, index.rows_of(frontier), self._most, *self._spans)

    def write(self, first_target: int, random: np.ndarray, out: np.ndarray) -> None:
        """Its rows get the sources' ids, the targets' numbers from `first_target` on, and the edges' ids."""
        (sources, targets, ids), order, ends = out, self._index.order, self._edges.ends[0]
        taken = np.zeros(self._index.most // 8 + 1 if self._most < self._index.most else 0, np.uint8)
        _choose(*self._spans, self._most, first_target, random, taken, ids, targets)
        if len(order):
            _look_up(address_of(order), order.itemsize, order.itemsize, self._edges.count, ids, ids)
        _look_up(address_of(ends), ends.itemsize, ends.strides[0], self._edges.source.count, ids, sources)


@compiled
def _below(random: np.ndarray, limit: int) -> int:
    """SplitMix64. Of its 53 bits, the bias is far too small for any run to see."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    share = np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53
    return min(int(share * limit), limit - 1)


@compiled
def fill_at_random(random: np.ndarray, limit: int, out: np.ndarray) -> None:
    for at in range(len(out)):
        out[at] = _below(random, limit)


@compiled
def _find_spans(bounds: int, width: int, rows: np.ndarray, most: int, starts: np.ndarray, degrees: np.ndarray) -> int:
    total = 0
    for at in range(len(rows)):
        prefetch(bounds + rows[min(at + _AHEAD, len(rows) - 1)] * width)
        starts[at] = little_endian(bounds, max(rows[at], 0) * width, width)
        degrees[at] = little_endian(bounds, (rows[at] + 1) * width, width) - starts[at]
        total += min(degrees[at], most)
    return total


@compiled
def _choose(
    starts: np.ndarray,
    degrees: np.ndarray,
    most: int,
    first_target: int,
    random: np.ndarray,
    taken: np.ndarray,
    places: np.ndarray,
    targets: np.ndarray,
) -> None:
    """By Floyd's method, whose work does not grow with the degree. `taken` has a bit for each edge of one node."""
    done = 0
    for at in range(len(starts)):
        start, degree = starts[at], degrees[at]
        count = min(degree, most)
        for each in range(count):
            places[done + each], targets[done + each] = start + each, first_target + at
        if count < degree:
            for each in range(count):
                last = degree - count + each
                place = _below(random, last + 1)
                place = last if taken[place >> 3] >> (place & 7) & 1 else place
                taken[place >> 3] |= 1 << (place & 7)
                places[done + each] = start + place
            for each in range(count):
                taken[(places[done + each] - start) >> 3] = 0
        done += count


@compiled
def _look_up(address: int, itemsize: int, step: int, limit: int, places: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(places)):
        prefetch(address + places[min(at + _AHEAD, len(places) - 1)] * step)
        out[at] = node_at(address, itemsize, step, places[at], limit)
