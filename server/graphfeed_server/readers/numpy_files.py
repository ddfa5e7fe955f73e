"""Reads numpy's .npy and .npz files. numpy alone would believe any size, and run any pickle."""

import lzma
import math
import pickle
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..limits import MAX_DIMENSIONS, MAX_ELEMENTS
from ..memory import require_unless_small
from ..progress import Progress
from .layouts import Objects, add_container
from .layouts.rows import PYTHON_REMEDY
from .pt import loads
from .samples import Sink, damaged

Loads = Callable[[bytes], Any]  # for the pickle that an array of objects is saved as
_MAX_HEADER_BYTES = 1 << 18
_MAX_END_RECORD_BYTES = 22 + 0xFFFF  # with the longest comment
_SEVERAL = "as when several are saved to one file.\nSave each in its own file, and name them with a quoted glob."
# What zipfile raises for damaged, encrypted or oddly compressed members.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OverflowError)


def read_npy(path: Path, sink: Sink, progress: Progress, loads: Loads = loads) -> None:
    with path.open("rb") as file:
        array = _read_array(file, path.stat().st_size, loads)
        progress.read(file.tell())
    add_container(array, sink)


def read_npz(path: Path, sink: Sink, progress: Progress, loads: Loads = loads) -> None:
    arrays: dict[str, Any] = {}
    place = ""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_directory(path, archive.infolist())
            for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
                name = member.filename.removesuffix(".npy")
                place = f"array {printable(name)}: "
                if name in arrays:
                    raise damaged("it holds two arrays of this name")
                with archive.open(member) as stream:
                    array = _read_array(stream, member.file_size, loads)
                arrays[name] = array.item() if array.dtype == object and not array.shape else array
                progress.read(member.compress_size)
    except LoadError as error:
        raise type(error)(f"{place}{error}") from None
    except (*ZIP_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports bad data as one with no number
            raise
        raise LoadError(place + str(damaged(f"the archive is corrupt ({error})"))) from None
    if {"format", "shape", "data"} <= arrays.keys() and getattr(arrays["format"], "shape", None) == ():
        raise LoadError(f"it holds one SciPy sparse matrix.\nSave dense rows, {PYTHON_REMEDY}")
    if list(arrays) == ["arr_0"]:
        add_container(arrays["arr_0"], sink)
    else:
        add_container(arrays, sink, Objects(prefer_columns=True))


def _check_directory(path: Path, members: list[zipfile.ZipInfo]) -> None:
    """No CRC covers it, and zipfile overlooks the entries that a damaged length there hides."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _MAX_END_RECORD_BYTES, 0))
        count = int.from_bytes(file.read().rpartition(b"PK\x05\x06")[2][6:8], "little")  # zip64 counts elsewhere
    if count not in (len(members), 0xFFFF) or any(member.header_offset < 0 for member in members):
        raise zipfile.BadZipFile("its directory is damaged")


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype."""
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(stream, max_header_size=_MAX_HEADER_BYTES)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, OverflowError, tokenize.TokenError):
        raise damaged("it is not a numpy array, or its header is corrupt or cut off") from None
    elements = math.prod(max(length, 1) for length in shape)
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0 or elements > MAX_ELEMENTS or dtype.shape:
        raise damaged(f"its header claims the shape {str(shape)[:80]}")
    return shape, is_fortran, dtype


def _read_array(stream: IO[bytes], size: int, loads: Loads) -> np.ndarray:
    shape, _, dtype = read_header(stream)
    held = size - stream.tell()
    needed = held if dtype.hasobject else math.prod(shape) * dtype.itemsize
    if needed > held:
        raise damaged(f"the shape {list(shape)} needs {needed} bytes, and {held} are there")
    if needed < held:
        raise LoadError(f"{held - needed} bytes follow the array, {_SEVERAL}")
    require_unless_small(needed * (3 if dtype.hasobject else 1))
    if dtype.hasobject:
        if pickle.STOP + npy.MAGIC_PREFIX in (pickled := stream.read()):
            raise LoadError(f"another array follows the first, {_SEVERAL}")
        if not isinstance(array := loads(pickled), np.ndarray) or array.shape != shape:
            raise damaged(f"its pickle is not an array of the shape {list(shape)}")
        return array
    stream.seek(0)
    try:
        array = npy.read_array(stream, allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)
    except (ValueError, TypeError) as error:
        raise damaged(f"numpy cannot read it ({error})") from None
    if not _is_unicode(array):
        raise damaged("its text is not Unicode")
    return array


def _is_unicode(array: np.ndarray) -> bool:
    """numpy would make broken Python strings."""
    if array.dtype.kind == "U" and array.itemsize:
        return bool(array[..., None].view(array.dtype.byteorder + "u4").max(initial=0) <= sys.maxunicode)
    return all(_is_unicode(array[name]) for name in array.dtype.names or ())
