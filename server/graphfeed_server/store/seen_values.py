"""Where each value was first written, by a 128-bit hash. A dict would take 150 bytes for each, and this takes 40."""

from array import array

import numpy as np

from ..native import compiled

_WORDS = 3  # of an entry: its hash's two, and its start


class SeenValues:
    def __init__(self) -> None:
        self._entries = array("q")
        self._slots = np.zeros(0, np.uint32)  # an entry's number, from 1

    def starts(self, hashes: bytes, lengths: list[int], share_from: int, end: int) -> list[int]:
        """Each item's start, if those not seen before are written from `end` on.

        `hashes` has 16 bytes for each item of `share_from` bytes or more. Shorter ones are always new.
        """
        count, coming = len(self._entries) // _WORDS, len(hashes) // 16
        self._entries.frombytes(bytes(8 * _WORDS * coming))
        entries = np.frombuffer(self._entries, np.int64)
        if 2 * (count + coming) > len(self._slots):
            self._slots = np.zeros(1 << (2 * (count + coming)).bit_length(), np.uint32)
            _enter_all(self._slots, entries, count)
        found = np.array(lengths, np.int64)
        count = _place(self._slots, entries, count, np.frombuffer(hashes, np.int64), found, share_from, end)
        del entries, self._entries[_WORDS * count :]
        return found.tolist()


@compiled
def _slot_of(slots: np.ndarray, entries: np.ndarray, low: int, high: int) -> int:
    """That of this hash, or else the free one for it."""
    slot = low & (len(slots) - 1)
    while slots[slot]:
        at = _WORDS * (np.int64(slots[slot]) - 1)
        if entries[at] == low and entries[at + 1] == high:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compiled
def _enter_all(slots: np.ndarray, entries: np.ndarray, count: int) -> None:
    for entry in range(count):
        slots[_slot_of(slots, entries, entries[_WORDS * entry], entries[_WORDS * entry + 1])] = entry + 1


@compiled
def _place(
    slots: np.ndarray, entries: np.ndarray, count: int, hashes: np.ndarray, items: np.ndarray, share_from: int, end: int
) -> int:
    """Turns the items' lengths into their starts, and returns the new count of entries."""
    hashed = 0
    for item in range(len(items)):
        length, items[item] = items[item], end
        if length >= share_from:
            low, high, hashed = hashes[hashed], hashes[hashed + 1], hashed + 2
            slot = _slot_of(slots, entries, low, high)
            if slots[slot]:
                items[item] = entries[_WORDS * np.int64(slots[slot]) - 1]
                continue
            entries[_WORDS * count], entries[_WORDS * count + 1], entries[_WORDS * count + 2] = low, high, end
            slots[slot] = count = count + 1
        end += length
    return count
