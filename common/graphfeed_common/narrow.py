"""A field's values as they rest: flat, in fewer bits than they were saved with, and the way back to those bits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES

BFLOAT16 = DTYPES["bfloat16"]
MOST_CODES = 256
_NARROW_TYPES = ("uint8", "int8", "uint16", "int16", "float16", "bfloat16", "uint32", "int32", "float32")


@dataclass(eq=False)
class Coded:
    """Each element is its place among a few distinct `values`: a byte, or for two values a bit, the lowest first.

    Indexing it gives a fresh array of the elements themselves.
    """

    codes: np.ndarray
    values: np.ndarray
    size: int
    skip: int = 0  # bits of the first byte that are not its own

    @property
    def is_bits(self) -> bool:
        return len(self.values) <= 2

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, where: slice | np.ndarray) -> np.ndarray:
        if not isinstance(where, slice):
            return self.take(where)
        start, end, _ = where.indices(self.size)
        return self.reader()(start, max(end - start, 0))

    def take(self, places: np.ndarray, mode: str = "raise") -> np.ndarray:
        places = places.clip(0, self.size - 1) if mode == "clip" else places
        if not self.is_bits:
            return self.values.take(self.codes[places], mode="clip")
        places = places + self.skip
        return self.values.take(self.codes[places >> 3] >> (places & 7) & 1, mode="clip")

    def reader(self) -> Callable[[int, int], np.ndarray]:
        """From a start and a count to those elements. Codes are clipped, because a mapped file may hold any bytes."""
        codes, skip = self.codes, self.skip
        if not self.is_bits:
            take = self.values.take
            return lambda start, count: take(codes[start : start + count], mode="clip")
        take_eights = self.values.take(_BITS_OF_BYTES, mode="clip").take

        def read(start: int, count: int) -> np.ndarray:
            start += skip
            return take_eights(codes[start >> 3 : (start + count + 7) >> 3], 0).ravel()[start & 7 : (start & 7) + count]

        return read


Flat = np.ndarray | Coded
_BITS_OF_BYTES = np.arange(256)[:, None] >> np.arange(8) & 1


def narrower_types(wide: np.dtype) -> list[np.dtype]:
    """Those in which an array of `wide` may rest, the smallest first. `wide` holds each of their values exactly."""
    kinds = {"u": "u", "i": "ui", "f": "uifV" if wide.itemsize >= 4 else ""}.get(wide.kind, "")
    return [
        each for each in map(DTYPES.__getitem__, _NARROW_TYPES) if each.kind in kinds and each.itemsize < wide.itemsize
    ]


def widened(part: np.ndarray, dtype: np.dtype, *, copy: bool = False) -> np.ndarray:
    if part.dtype == BFLOAT16 and dtype != BFLOAT16:  # the upper half of a float32
        return (part.view("<u2").astype(np.uint32) << np.uint32(16)).view(np.float32).astype(dtype, copy=False)
    return part.astype(dtype, copy=copy)


def part_of(data: Flat, start: int, end: int) -> Flat:
    """A view, which rests as `data` does."""
    if isinstance(data, np.ndarray):
        return data[start:end]
    if not data.is_bits:
        return replace(data, codes=data.codes[start:end], size=end - start)
    first, last = start + data.skip, end + data.skip
    return replace(data, codes=data.codes[first >> 3 : (last + 7) >> 3], size=end - start, skip=first & 7)


def array_behind(data: Flat) -> np.ndarray:
    return data.codes if isinstance(data, Coded) else data


def flat_to_json(data: Flat, save: Callable[[np.ndarray], Any], dtype: str = "") -> Any:
    """Every key here is part of the pack format. What is not of `dtype` is marked, lest a reader take it as it is."""
    if not isinstance(data, Coded):
        return {"narrow": save(data)} if dtype and data.dtype != DTYPES[dtype] else save(data)
    values = {"values": data.values.tobytes().hex(), "dtype": DTYPE_NAMES[data.dtype]}
    return {"codes": save(data.codes), **values, "size": data.size, "skip": data.skip}


def flat_from_json(found: Any, find: Callable[[Any], np.ndarray]) -> Flat:
    if not isinstance(found, dict):
        return find(found)
    if "narrow" in found:
        return find(found["narrow"])
    values = np.frombuffer(bytes.fromhex(found["values"]), DTYPES[found["dtype"]])
    return Coded(find(found["codes"]), values, found["size"], found["skip"])
