"""The ways in which values can rest, the smallest first. Each takes values only if it keeps their bits."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from graphfeed_common.narrow import BFLOAT16, MOST_CODES, Coded, Flat, narrower_types, widened

from ..native import address_of, compiled, little_endian
from .buffer import BYTE, Buffer

_SLOT_BITS = 12  # sixteen slots for each value, so that a lookup seldom takes a second try
_SCATTER = 0x9E3779B97F4A7C15 - 2**64  # 2^64 over the golden ratio


class Encoding(Protocol):
    bits: int  # for each element

    def encode(self, values: np.ndarray) -> np.ndarray | None:
        """None if any does not fit. Unless they are the last, they must come in multiples of 8."""

    def over(self, buffer: Buffer, count: int) -> Flat:
        """The first `count` elements of what it has encoded."""


def encodings_for(dtype: np.dtype, *, may_code: bool = True) -> list[Callable[[], Encoding]]:
    """The last takes anything. Of two that are equally small, the first is the quicker to widen."""
    ladder: list[Callable[[], Encoding]] = [partial(_Typed, each) for each in (*narrower_types(dtype), dtype)]
    if may_code and dtype.itemsize <= 8:
        if dtype.itemsize > 1:
            ladder.insert(sum(each.itemsize == 1 for each in narrower_types(dtype)), partial(_Codes, dtype, 8))
        ladder.insert(0, partial(_Codes, dtype, 1))
    return ladder


class _Typed:
    def __init__(self, dtype: np.dtype) -> None:
        self._dtype, self.bits = dtype, 8 * dtype.itemsize

    def encode(self, values: np.ndarray) -> np.ndarray | None:
        if values.dtype == self._dtype:
            return values
        if values.dtype.kind in "iu":
            limits = np.iinfo(self._dtype)
            fits = limits.min <= int(values.min(initial=0)) and int(values.max(initial=0)) <= limits.max
            return values.astype(self._dtype) if fits else None
        with np.errstate(all="ignore"):
            narrow = _upper_halves(values) if self._dtype == BFLOAT16 else values.astype(self._dtype)
            is_same = np.array_equal(_bits_of(widened(narrow, values.dtype)), _bits_of(values))
        return narrow if is_same and not _depends_on_the_reader(narrow) else None

    def over(self, buffer: Buffer, count: int) -> Flat:
        return buffer.array(self._dtype)[:count]


class _Codes:
    """Values are told apart by their bits, so each NaN and -0.0 has a code of its own."""

    def __init__(self, dtype: np.dtype, bits: int) -> None:
        self._dtype, self.bits = dtype, bits
        self._values, self._count = np.zeros(min(2**bits, MOST_CODES), np.int64), np.zeros(1, np.int64)
        self._slots = np.full(1 << _SLOT_BITS, -1, np.int16)

    def encode(self, values: np.ndarray) -> np.ndarray | None:
        codes = np.empty(len(values), BYTE)
        if not _look_up(address_of(values), values.itemsize, codes, self._slots, self._values, self._count):
            return None
        return np.packbits(codes, bitorder="little") if self.bits == 1 else codes

    def over(self, buffer: Buffer, count: int) -> Flat:
        values = self._values[: self._count[0]].astype(f"u{self._dtype.itemsize}").view(self._dtype)
        return Coded(buffer.array(BYTE), values, count)


@compiled
def _look_up(
    source: int, itemsize: int, codes: np.ndarray, slots: np.ndarray, values: np.ndarray, count: np.ndarray
) -> bool:
    """A new value gets the next code. False once there is none left."""
    for at in range(len(codes)):
        value = little_endian(source, at * itemsize, itemsize)
        slot = np.uint64(value * _SCATTER) >> np.uint64(64 - _SLOT_BITS)
        while slots[slot] >= 0 and values[np.uint64(slots[slot])] != value:
            slot = (slot + np.uint64(1)) & np.uint64((1 << _SLOT_BITS) - 1)
        if slots[slot] < 0:
            if count[0] == len(values):
                return False
            slots[slot], values[count[0]] = count[0], value
            count[0] += 1
        codes[at] = slots[slot]
    return True


def _bits_of(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def _upper_halves(values: np.ndarray) -> np.ndarray:
    return (_bits_of(values.astype(np.float32, copy=False)) >> 16).astype("<u2").view(BFLOAT16)


def _depends_on_the_reader(narrow: np.ndarray) -> bool:
    """Widening may quiet a signalling NaN, and after `torch.set_flush_denormal` it makes 0 of a subnormal float32."""
    if narrow.dtype.kind in "iu":
        return False
    magnitudes = _bits_of(narrow) & (2 ** (8 * narrow.itemsize - 1) - 1)
    if narrow.dtype == np.float16:
        return bool(((magnitudes > 0x7C00) & (magnitudes < 0x7E00)).any())
    if narrow.dtype == np.float32:
        return bool(((magnitudes > 0) & (magnitudes < 0x800000)).any())
    is_odd_nan = (magnitudes > 0x7F80) & (_bits_of(narrow) != 0x7FC0)  # --dtype FIELD=bfloat16 gives only that one
    return bool((is_odd_nan | ((magnitudes > 0) & (magnitudes < 0x80))).any())
