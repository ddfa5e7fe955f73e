"""Reads numpy's .npy and .npz files. `numpy.load` would believe any size, and run any pickle."""

import ast
import lzma
import math
import pickle
import re
import sys
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from graphfeed_protos.errors import LoadError

from ..limits import MAX_DIMENSIONS, MAX_ELEMENTS
from ..memory import require
from ..progress import Progress
from .layouts import add_container, add_named_arrays
from .pt import unpickle
from .rows import PYTHON_REMEDY
from .samples import Sink
from .text import BLOCK_BYTES

_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 1 << 18
_MAX_END_RECORD_BYTES = 22 + 0xFFFF  # with the longest comment
_COPY_AGAIN = "Copy the file again, or save it again with numpy."
# What zipfile raises for damaged, encrypted or oddly compressed members.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
)


class _BadArrayError(Exception):
    """The caller adds which array, and the remedy."""


def read_npy(path: Path, sink: Sink, progress: Progress) -> None:
    with path.open("rb") as file:
        try:
            array = _read_array(file, path.stat().st_size, progress, 1)
        except _BadArrayError as error:
            raise LoadError(f"{error}.\n{_COPY_AGAIN}") from None
    add_container(array, sink)


def read_npz(path: Path, sink: Sink, progress: Progress) -> None:
    arrays: dict[str, Any] = {}
    place = ""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_none_hidden(path, len(archive.infolist()))
            for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
                name = member.filename.removesuffix(".npy")
                place = f"array {name}: "
                if name in arrays:
                    raise _BadArrayError("the file holds two arrays of this name")
                if member.header_offset < 0:
                    raise zipfile.BadZipFile("its directory is damaged")
                with archive.open(member) as stream:
                    share = member.compress_size / max(member.file_size, 1)
                    array = _read_array(stream, member.file_size, progress, share)
                arrays[name] = array.item() if array.dtype == object and not array.shape else array
    except _BadArrayError as error:
        raise LoadError(f"{place}{error}.\n{_COPY_AGAIN}") from None
    except (*_ZIP_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports bad data as one with no number
            raise
        raise LoadError(f"{place}the archive is cut off or corrupt ({error}).\n{_COPY_AGAIN}") from None
    if {"format", "shape", "data"} <= arrays.keys() and getattr(arrays["format"], "shape", None) == ():
        raise LoadError(f"it holds one SciPy sparse matrix.\nSave dense rows, {PYTHON_REMEDY}")
    if list(arrays) == ["arr_0"]:
        add_container(arrays["arr_0"], sink)
    else:
        add_named_arrays(arrays, sink)


def _check_none_hidden(path: Path, found: int) -> None:
    """No CRC covers the directory, and zipfile overlooks the entries that a damaged length there hides."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _MAX_END_RECORD_BYTES, 0))
        end_record = file.read().rpartition(b"PK\x05\x06")[2]
    if int.from_bytes(end_record[6:8], "little") not in (found, 0xFFFF):  # zip64 counts elsewhere
        raise zipfile.BadZipFile("its directory is damaged")


def _read_array(stream: IO[bytes], size: int, progress: Progress, disk_share: float) -> np.ndarray:
    shape, fortran_order, dtype, header_bytes = _read_header(stream)
    held = size - header_bytes
    needed = held if dtype.hasobject else math.prod(shape) * dtype.itemsize
    if needed > held or held < 0:
        raise _BadArrayError(f"it is cut off: the shape {list(shape)} needs {needed} bytes, and {held} are there")
    if needed < held:
        raise _BadArrayError(f"{held - needed} bytes follow the array, as when several are saved to one file")
    require(needed * (3 if dtype.hasobject else 1))
    progress.read(int(header_bytes * disk_share))
    data = np.empty(needed, np.uint8)
    for start in range(0, needed, BLOCK_BYTES):
        count = min(BLOCK_BYTES, needed - start)
        data[start : start + count] = np.frombuffer(_read_exactly(stream, count), np.uint8)
        progress.read(int(count * disk_share))
    stream.read(1)  # zipfile compares the CRC on reaching the end
    if dtype.hasobject:
        pickled = data.tobytes()
        if pickle.STOP + _MAGIC in pickled:
            raise _BadArrayError("another array follows the first, as when several are saved to one file")
        array = unpickle.loads(pickled)
        if not isinstance(array, np.ndarray) or array.shape != shape:
            raise _BadArrayError(f"its pickle is not an array of the shape {list(shape)}")
        return array
    array = np.ndarray(shape, dtype, data, order="F" if fortran_order else "C")
    _check_text(array)
    return array


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise _BadArrayError("it is not a numpy array")
    version = _read_exactly(stream, 2)[0]
    length_bytes = 2 if version == 1 else 4
    length = int.from_bytes(_read_exactly(stream, length_bytes), "little")
    if version not in (1, 2, 3) or length > _MAX_HEADER_BYTES:
        raise _BadArrayError(f"its header is corrupt (version {version}, {length} bytes)")
    text = _read_exactly(stream, length).decode("utf-8" if version == 3 else "latin-1", "replace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))  # Python 2 wrote 10L
            shape, fortran_order = header["shape"], header["fortran_order"]
            dtype = np.lib.format.descr_to_dtype(header["descr"])
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, OverflowError):
        raise _BadArrayError("its header is corrupt") from None
    if (
        type(shape) is not tuple
        or len(shape) > MAX_DIMENSIONS
        or not all(type(size) is int and size >= 0 for size in shape)
        or math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS
        or dtype.shape
    ):
        raise _BadArrayError(f"its header claims the shape {str(shape)[:80]}")
    return shape, bool(fortran_order), dtype, len(_MAGIC) + 2 + length_bytes + length


def _check_text(array: np.ndarray) -> None:
    for name in array.dtype.names or ():
        _check_text(array[name])
    if array.dtype.kind == "U" and array.itemsize:  # numpy would make broken Python strings
        code_points = array[..., None].view(array.dtype.byteorder + "u4")
        if code_points.max(initial=0) > sys.maxunicode:
            raise _BadArrayError("its text is not Unicode")


def _read_exactly(stream: IO[bytes], count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise _BadArrayError("it is cut off")
    return data
