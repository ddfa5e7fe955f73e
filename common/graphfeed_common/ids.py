"""The keys of a dict of id to sample, in flat arrays: a process that reads them holds no Python object for each."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
import xxhash

from . import stored_values

_CHUNK = 4096


@dataclass
class Ids:
    data: np.ndarray  # the keys in their order, as `stored_values` encodes them
    bounds: np.ndarray  # of each key in data, from 0
    hashes: np.ndarray  # rising
    positions: np.ndarray  # of the key with each hash

    @classmethod
    def of(cls, keys: Iterable[Any]) -> "Ids":
        """Raises TypeError for a key that cannot be held."""
        data, bounds, hashes, encode = bytearray(), [0], [], stored_values.Encoder().encode
        for key in keys:
            data += encode(key)
            bounds.append(len(data))
            hashes.append(_hash(key))
        unsorted = np.array(hashes, np.uint64)
        order = np.argsort(unsorted, kind="stable")
        offsets = np.array(bounds, np.min_scalar_type(len(data)))
        return cls(np.frombuffer(data, np.uint8), offsets, unsorted[order], order.astype(np.uint32))

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _CHUNK):
            yield from self.between(start, min(start + _CHUNK, len(self)))

    def between(self, start: int, stop: int) -> list[Any]:
        return stored_values.decode(self.data[self.bounds[start] : self.bounds[stop]].data, stop - start)

    def find(self, key: Any) -> int | None:
        """As a dict would: 1, 1.0 and numpy's 1 are one key, and a list is a TypeError."""
        hash(key)
        wanted = np.uint64(_hash(key))
        at = int(self.hashes.searchsorted(wanted))
        while at < len(self) and self.hashes[at] == wanted:
            position = int(self.positions[at])
            if self.between(position, position + 1)[0] == key:
                return position
            at += 1
        return None


def _hash(key: Any) -> int:
    """Equal for equal keys, and unlike Python's own, in every process. Packs hold it."""
    return xxhash.xxh3_64_intdigest(msgpack.packb(_canonical(key), unicode_errors="surrogatepass"))


def _canonical(key: Any) -> Any:
    if type(key) is str or key is None:
        return key
    if isinstance(key, str | bytes):
        return str.__str__(key) if isinstance(key, str) else bytes(key)
    if isinstance(key, tuple):
        return list(map(_canonical, key))
    if isinstance(key, numbers.Real | np.bool_):
        whole = isinstance(key, numbers.Integral | np.bool_) or float(key).is_integer()
        return int(key) % 2**64 if whole else float(key)  # type: ignore[arg-type, call-overload, unused-ignore]
    return 0
