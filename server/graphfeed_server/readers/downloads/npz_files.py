"""Unpacks the arrays of an .npz file, none of which need fit in memory."""

import math
import zipfile
from pathlib import Path
from typing import IO

from graphfeed_protos.dtypes import DTYPE_NAMES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..numpy_files import ZIP_ERRORS, read_header
from ..samples import damaged
from .spool import BLOCK_BYTES, Spool


def read_arrays(path: Path, progress: Progress) -> dict[str, Spool]:
    arrays, place = {}, ""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                place = f"array {printable(name)}: "
                with archive.open(member) as stream:
                    arrays[name] = _unpack(stream, member.file_size, progress)
                progress.read(member.compress_size)
    except ZIP_ERRORS as error:
        raise LoadError(f"{place}{damaged(str(error))}") from None
    except LoadError as error:
        raise LoadError(f"{place}{error}") from None
    return arrays


def _unpack(stream: IO[bytes], size: int, progress: Progress) -> Spool:
    shape, is_fortran, dtype = read_header(stream)
    if not shape or dtype.kind not in "biuf" or dtype.newbyteorder("=") not in DTYPE_NAMES:
        raise LoadError(f"it holds {dtype.name} of the shape {list(shape)}, and not rows of numbers.\nSave it as such.")
    if math.prod(shape) * dtype.itemsize != size - stream.tell():
        raise damaged(f"its size is not that of the shape {list(shape)}")
    spool = Spool(shape, dtype, "F" if is_fortran else "C")
    while raw := stream.read(BLOCK_BYTES):
        spool.write(raw)
        progress.tick()
    if stream.tell() != size:
        raise damaged("it ends early")
    return spool
