"""The directory of a torch.save archive, as arrays. `zipfile` would build an object for every tensor."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np

from graphfeed_protos.errors import LoadError

from ...native import compiled, little_endian
from ..samples import damaged
from .file_image import FileImage

# A record's key is its storage's number, or one of these.
OTHER, PICKLE, BYTE_ORDER = -1, -2, -3

_END = struct.Struct("<4s6xHII2x")
_HEADER = struct.Struct("<26xHH")  # the lengths of its name and its extra field
_ZIP64_END = struct.Struct("<4s28xQQQ")
_ZIP64_LOCATOR_BYTES = 20
_ENTRY_BYTES = 46
_OVERFLOWED = 0xFFFFFFFF
_BAD_ENTRY, _COMPRESSED = 1, 2
_NAMES = tuple(np.frombuffer(name, np.uint8) for name in (b"data/", b"data.pkl", b"byteorder"))


@dataclass
class Records:
    """The parts of a file, in file order."""

    keys: np.ndarray
    positions: np.ndarray  # of the local header in a zip, and otherwise of the data
    sizes: np.ndarray
    crcs: np.ndarray | None  # None where the format has none, or they were switched off
    zipped: bool
    end: int


def read_directory(image: FileImage) -> Records:
    count, size, start = _find_directory(image)
    if start + size > image.size or count * _ENTRY_BYTES > size:
        raise damaged("its zip directory does not fit in it")
    directory = np.frombuffer(image.read_apart(start, size), np.uint8)
    keys, positions, sizes = (np.empty(count, np.int64) for _ in range(3))
    crcs = np.empty(count, np.uint32)
    problem = _parse_entries(directory, keys, positions, sizes, crcs, *_NAMES)
    del directory
    if problem == _BAD_ENTRY or ((positions < 0) | (positions > start - 30) | (sizes < 0)).any():
        raise damaged("its zip directory has a broken entry")
    if (keys == PICKLE).sum() != 1:
        raise LoadError(
            "this is a zip archive, but not one that torch.save wrote: it has no data.pkl.\n"
            "Unpack it and name the data file inside; if numpy wrote it, name it .npz."
        )
    if problem == _COMPRESSED:
        raise LoadError("the archive was compressed after torch.save wrote it.\nLoad it and torch.save it again.")
    if (sizes > start - positions).any():
        raise damaged("a record is larger than the file")
    if (sizes[keys == BYTE_ORDER] == len("big")).any():
        raise LoadError("it was saved on a big-endian machine.\nLoad it with torch here, and save it again.")
    if (np.diff(positions) < 0).any():
        order = np.argsort(positions)
        keys, positions, sizes, crcs = keys[order], positions[order], sizes[order], crcs[order]
    return Records(keys, positions, sizes, crcs if crcs.any() else None, zipped=True, end=start)


def small_records(data: bytes) -> dict[int, memoryview] | None:
    """By key, with their checksums compared. None if anything is unusual: `read_directory` then says what."""
    signature, count, size, start = _END.unpack_from(data, len(data) - _END.size)
    if signature != b"PK\5\6" or start + size > len(data) or count * _ENTRY_BYTES > size:
        return None
    columns = (*np.empty((3, count), np.int64), np.empty(count, np.uint32))
    if _parse_entries(np.frombuffer(bytearray(data[start : start + size]), np.uint8), *columns, *_NAMES):
        return None
    records, view = {}, memoryview(data)
    for key, position, length, crc in zip(*map(np.ndarray.tolist, columns)):
        if not (0 <= position <= start - _HEADER.size and data.startswith(b"PK\3\4", position)):
            return None
        first = position + _HEADER.size + sum(_HEADER.unpack_from(data, position))
        is_big_endian, record = key == BYTE_ORDER and length == len("big"), view[first : first + length]
        if is_big_endian or len(record) != length or zlib.crc32(record) != crc or (key != OTHER and key in records):
            return None
        records[key] = record
    return records if PICKLE in records else None


def _find_directory(image: FileImage) -> tuple[int, int, int]:
    zip64_bytes = _ZIP64_END.size + _ZIP64_LOCATOR_BYTES
    for comment_bytes in (0, 0xFFFF):
        length = min(image.size, zip64_bytes + _END.size + comment_bytes)
        tail = image.read_apart(image.size - length, length)
        end = tail.rfind(b"PK\5\6", 0, max(0, length - _END.size + 4))
        if end >= zip64_bytes and tail.startswith(b"PK\6\6", end - zip64_bytes):
            return _ZIP64_END.unpack_from(tail, end - zip64_bytes)[1:]
        if end >= min(zip64_bytes, length - _END.size) >= 0:
            return _END.unpack_from(tail, end)[1:]
    raise damaged("the zip directory at its end is missing")


@compiled
def _starts_with(data: np.ndarray, at: int, end: int, word: np.ndarray) -> bool:
    matched = 0
    while matched < len(word) and at + matched < end and data[at + matched] == word[matched]:
        matched += 1
    return matched == len(word)


@compiled
def _parse_entries(
    data: np.ndarray,
    keys: np.ndarray,
    positions: np.ndarray,
    sizes: np.ndarray,
    crcs: np.ndarray,
    storage_folder: np.ndarray,
    pickle_name: np.ndarray,
    byte_order_name: np.ndarray,
) -> int:
    base, at, problem = np.int64(data.ctypes.data), 0, 0
    for entry in range(len(keys)):
        if at + _ENTRY_BYTES > len(data) or little_endian(base, at, 4) != 0x02014B50:
            return _BAD_ENTRY
        name = at + _ENTRY_BYTES
        name_end = name + little_endian(base, at + 28, 2)
        extra_end = name_end + little_endian(base, at + 30, 2)
        if extra_end > len(data):
            return _BAD_ENTRY
        if little_endian(base, at + 10, 2):
            problem = _COMPRESSED
        crcs[entry] = little_endian(base, at + 16, 4)
        stored, size = little_endian(base, at + 20, 4), little_endian(base, at + 24, 4)
        position = little_endian(base, at + 42, 4)

        extra = name_end
        while extra + 4 <= extra_end:
            if little_endian(base, extra, 2) == 1:  # zip64: eight bytes for each number that overflowed
                wide = extra + 4
                if size == _OVERFLOWED and wide + 8 <= extra_end:
                    size, wide = little_endian(base, wide, 8), wide + 8
                if stored == _OVERFLOWED:
                    wide += 8
                if position == _OVERFLOWED and wide + 8 <= extra_end:
                    position = little_endian(base, wide, 8)
            extra += 4 + little_endian(base, extra + 2, 2)
        positions[entry], sizes[entry] = position, size

        while name < name_end and data[name] != ord("/"):  # the top folder's name varies
            name += 1
        name += 1
        key = OTHER
        if _starts_with(data, name, name_end, storage_folder) and 5 < name_end - name <= 5 + 18:
            key = 0
            for digit in range(name + 5, name_end):
                if not ord("0") <= data[digit] <= ord("9"):
                    key = OTHER
                    break
                key = 10 * key + data[digit] - ord("0")
        elif name_end - name == len(pickle_name) and _starts_with(data, name, name_end, pickle_name):
            key = PICKLE
        elif _starts_with(data, name, name_end, byte_order_name):
            key = BYTE_ORDER
        keys[entry] = key
        at = extra_end + little_endian(base, at + 32, 2)
    return problem
