"""An array in a temporary file.

OGB's splits take their graphs in any order, from files that can only be read from the front. And one fraction on a
file's last line makes all of it floats. So each file is read to its end first, and waits here, outside the heap.
"""

import errno
import math
import tempfile
from collections.abc import Iterator
from typing import Literal

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

BLOCK_BYTES = 4 << 20


class Spool:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"] = "C") -> None:
        self.shape, self.dtype = shape, dtype.newbyteorder("=")
        self._dtype_in_file, self._order = dtype, order
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def write(self, raw: bytes) -> None:
        """The next bytes of an array whose shape is known."""
        rest = memoryview(raw)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise LoadError(
                f"there is no room to unpack it in {printable(tempfile.gettempdir())}.\n"
                "Set TMPDIR to a folder on a larger disk."
            ) from None

    def append(self, rows: np.ndarray) -> None:
        """Takes int64 or float32. Integers lie in the narrowest type that holds all of them so far."""
        if rows.dtype.kind == "f" or self.dtype.kind == "f":
            self.dtype = needed = np.dtype(np.float32)
        else:
            reach = max(int(rows.max()), -1 - int(rows.min()))
            needed = np.promote_types(self._dtype_in_file if len(self) else np.int8, np.min_scalar_type(-1 - reach))
        if needed != self._dtype_in_file:
            wider = Spool(self.shape, needed)
            for block in self.blocks():
                wider.write(block.astype(needed).tobytes())
            self._file, wider._file, self._dtype_in_file = wider._file, self._file, needed
        self.write(rows.astype(needed).tobytes())
        self.shape = (len(self) + len(rows), *rows.shape[1:])

    def transpose(self) -> None:
        self.shape, self._order = self.shape[::-1], "F" if self._order == "C" else "C"

    def rows(self, which: np.ndarray | slice) -> np.ndarray:
        """A copy."""
        if not math.prod(self.shape):  # an empty file cannot be mapped
            return np.empty(self.shape, self.dtype)[which]
        # Mapped anew each time, or the pages that were read would add up in this process.
        mapped = np.asarray(np.memmap(self._file, self._dtype_in_file, "r", shape=self.shape, order=self._order))
        self._file.seek(0, 2)
        # `take` is much the faster, but copies the whole of an array in Fortran's order first.
        chosen = mapped.take(which, 0) if isinstance(which, np.ndarray) and self._order == "C" else mapped[which]
        return chosen.astype(self.dtype, order="C")

    def blocks(self) -> Iterator[np.ndarray]:
        step = max(BLOCK_BYTES // max(self.row_bytes, 1), 1)
        return (self.rows(slice(start, start + step)) for start in range(0, len(self), step))
