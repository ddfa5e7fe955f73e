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


def crcs_of(starts: np.ndarray, ends: np.ndarray, first_so_far: int) -> np.ndarray:
    """Between these addresses. The first record goes on from a CRC that covers its earlier bytes."""
    crcs = np.zeros(len(starts), np.uint32)
    crcs[:1] = first_so_far
    _update(crcs, starts, ends, _TABLES)
    return crcs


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
