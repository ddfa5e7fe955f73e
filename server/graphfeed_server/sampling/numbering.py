"""A batch's nodes of one type, numbered in the order in which they are found."""

import numpy as np

from ..native import compiled, prefetch

_FREE = np.uint64(2**64 - 1)  # an entry is a node in its upper half, and that node's number in the lower
_SCATTER = 0x9E3779B97F4A7C15
_AHEAD = 32


class Numbering:
    """Its table has an entry for each node of the graph if a batch finds a good part of them, and else hashes them."""

    def __init__(self, graph_nodes: int) -> None:
        self.count, self._graph_nodes = 0, graph_nodes
        self._nodes, self._table = np.empty(0, np.int64), np.empty(0, np.uint64)
        self._hash = np.uint64(1), np.uint64(0)  # a factor and a shift

    @property
    def nodes(self) -> np.ndarray:
        return self._nodes[: self.count]

    def begin(self, seeds: np.ndarray) -> None:
        """A repeated seed keeps each of its places. Edges leave from the first."""
        self.count = 0
        self._make_room(len(seeds), len(seeds))
        self._nodes[: len(seeds)], self.count = seeds, len(seeds)
        self._enter_all()

    def renumber(self, ids: np.ndarray) -> None:
        """In place."""
        if self._make_room(self.count + min(len(ids), self._graph_nodes), self.count + len(ids)):
            self._enter_all()
        self.count = _renumber(self._table, *self._hash, ids, self._nodes, self.count)

    def _make_room(self, places: int, entries: int) -> bool:
        """Whether the table is a new one."""
        if places >= len(self._nodes):
            self._nodes = grown(self._nodes, self.count, places + 1)
        if len(self._table) >= min(2 * entries, self._graph_nodes):
            return False
        bits = (2 * entries).bit_length()
        is_direct = self._graph_nodes <= 1 << bits
        self._table = np.empty(min(1 << bits, self._graph_nodes), np.uint64)
        self._hash = (np.uint64(1), np.uint64(0)) if is_direct else (np.uint64(_SCATTER), np.uint64(64 - bits))
        return True

    def _enter_all(self) -> None:
        self._table.fill(_FREE)
        _enter(self._table, *self._hash, self.nodes)


def grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """Along its last dimension, with some to spare. Untouched pages cost nothing."""
    larger = np.empty((*array.shape[:-1], needed * 5 // 4), array.dtype)
    larger[..., :used] = array[..., :used]
    return larger


@compiled
def _slot_of(table: np.ndarray, factor: np.uint64, shift: np.uint64, node: np.uint64) -> np.uint64:
    """That of this node, or else the free one for it."""
    slot = node * factor >> shift
    while table[slot] != _FREE and table[slot] >> np.uint64(32) != node:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@compiled
def _enter(table: np.ndarray, factor: np.uint64, shift: np.uint64, nodes: np.ndarray) -> None:
    for number in range(len(nodes)):
        node = np.uint64(nodes[number])
        slot = _slot_of(table, factor, shift, node)
        if table[slot] == _FREE:
            table[slot] = node << np.uint64(32) | np.uint64(number)


@compiled
def _renumber(
    table: np.ndarray, factor: np.uint64, shift: np.uint64, ids: np.ndarray, nodes: np.ndarray, count: int
) -> int:
    for at in range(len(ids)):
        coming = np.uint64(ids[min(at + _AHEAD, len(ids) - 1)])
        prefetch(np.int64(table.ctypes.data) + 8 * np.int64(coming * factor >> shift))
        node = np.uint64(ids[at])
        slot = _slot_of(table, factor, shift, node)
        # With no branch, which would be mispredicted: a free entry is the largest of all.
        entry = min(table[slot], node << np.uint64(32) | np.uint64(count))
        nodes[count] = ids[at]
        count += table[slot] == _FREE
        table[slot], ids[at] = entry, entry & np.uint64(0xFFFFFFFF)
    return count
