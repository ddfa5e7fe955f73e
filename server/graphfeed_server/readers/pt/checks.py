"""Where each record's data starts, and whether it matches its checksum, from parts of the file in any order."""

import numpy as np

from ...native import address_of
from ..samples import damaged
from .crc import crcs_of, followed_by
from .file_image import FileImage
from .zip_directory import Records

HEADER_BYTES = 30


class RecordChecks:
    """Each part of the file is given once to `locate`, and then to `compare`, while the image holds it."""

    def __init__(self, image: FileImage, records: Records) -> None:
        self._image, self._records = image, records
        self.starts = np.zeros_like(records.positions) if records.zipped else records.positions  # 0 until located
        self.corrupt: list[int] = []
        self._unfinished: dict[int, tuple[int, int]] = {}  # by record, its CRC so far and the bytes that this covers

    def locate(self, start: int, end: int) -> None:
        if not self._records.zipped:
            return
        first, last = self._within(start, end)
        positions = self._records.positions
        if first < last and positions[first] < start:
            if not self.starts[first]:
                header = np.frombuffer(self._image.read_apart(int(positions[first]), HEADER_BYTES), np.uint8)
                self._read_headers(first, first + 1, header, np.zeros(1, np.int64))
            first += 1
        self._read_headers(first, last, self._image.bytes, positions[first:last])

    def compare(self, start: int, end: int) -> None:
        expected, (first, last) = self._records.crcs, self._within(start, end)
        if expected is None:
            return
        starts, sizes, base = self.starts[first:last], self._records.sizes[first:last], address_of(self._image.bytes)
        begins, ends = starts.clip(start, end), (starts + sizes).clip(start, end)
        crcs, is_whole = crcs_of(base + begins, base + ends), ends - begins == sizes
        self.corrupt += (first + np.flatnonzero(is_whole & (crcs != expected[first:last]))).tolist()
        for at in np.flatnonzero(~is_whole & (ends > begins)).tolist():
            crc, covered = self._unfinished.pop(first + at, (0, 0))
            crc ^= followed_by(int(crcs[at]), int(starts[at] + sizes[at] - ends[at]))
            covered += int(ends[at] - begins[at])
            if covered < sizes[at]:
                self._unfinished[first + at] = crc, covered
            elif crc != expected[first + at]:
                self.corrupt.append(first + at)

    def _within(self, start: int, end: int) -> tuple[int, int]:
        """The records that may have data there."""
        after_start, last = self._records.positions.searchsorted([start, end - HEADER_BYTES], "right").tolist()
        return max(after_start - 1, 0), max(last, after_start)

    def _read_headers(self, first: int, last: int, data: np.ndarray, places: np.ndarray) -> None:
        def short(offset: int) -> np.ndarray:
            return data[places + offset] + 256 * data[places + offset + 1].astype(np.int64)

        records = self._records
        starts = records.positions[first:last] + HEADER_BYTES + short(26) + short(28)
        following = np.append(records.positions[first + 1 : last + 1], records.end)[: last - first]
        if ((short(0) != 0x4B50) | (short(2) != 0x0403) | (starts + records.sizes[first:last] > following)).any():
            raise damaged("a record has a broken header")
        self.starts[first:last] = starts
