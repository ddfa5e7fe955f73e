"""The zip format's CRC-32, for many records in one call and without the GIL.

zlib would take a Python call for each of a file's millions of records, and keep the GIL for the short ones.
"""

import zlib

import numpy as np

from ...native import compiled, load8, load64

_STRIDE = 16
# Row k has each byte's effect on the CRC when k more bytes follow it.
_TABLES = np.array(
    [
        [zlib.crc32(bytes([byte]) + bytes(after)) ^ zlib.crc32(bytes(after + 1)) for byte in range(256)]
        for after in range(_STRIDE)
    ],
    np.uint32,
)


def crcs_of(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Between these addresses."""
    crcs = np.zeros(len(starts), np.uint32)
    _update(crcs, starts, ends, _TABLES)
    return crcs


def followed_by(crc: int, count: int) -> int:
    """What a part's CRC adds to that of a whole in which `count` bytes follow it. Those of all parts add up by xor."""
    power = 1 << 23  # x^8, with the lowest power in the highest bit
    while count:
        crc = _times(crc, power) if count & 1 else crc
        power, count = _times(power, power), count >> 1
    return crc


def _times(one: int, other: int) -> int:
    """Of polynomials, modulo the CRC's."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= other * (one >> bit & 1)
        other = other >> 1 ^ 0xEDB88320 * (other & 1)
    return product


@compiled
def _update(crcs: np.ndarray, starts: np.ndarray, ends: np.ndarray, tables: np.ndarray) -> None:
    for record in range(len(crcs)):
        crc, at, end = np.int64(crcs[record]) ^ 0xFFFFFFFF, starts[record], ends[record]
        while at + _STRIDE <= end:
            low, high = load64(at, 0) ^ crc, load64(at, 1)
            crc = np.int64(0)
            for byte in range(8):
                crc ^= tables[7 - byte, high >> 8 * byte & 255] ^ tables[15 - byte, low >> 8 * byte & 255]
            at += _STRIDE
        for rest in range(at, end):
            crc = crc >> 8 ^ tables[0, (crc ^ load8(rest, 0)) & 255]
        crcs[record] = crc ^ 0xFFFFFFFF
