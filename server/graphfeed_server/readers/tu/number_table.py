"""Reads a text file that holds one row of numbers on each line."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...memory import require, require_unless_small
from ...progress import Progress
from ..text import excerpt, line_blocks, text_blocks

MAX_ROW_BYTES = 16 << 20
_LARGEST_EXACT_INTEGER = 2**53 - 1  # integers pass through float64, since numpy.savetxt writes 1 as 1.0e+00
_SEPARATORS = ";|,"  # the comma last: beside another separator it is a decimal comma
_PADDING = " \t\v\f\xa0\x1a" + _SEPARATORS


class NumberTable:
    """Its `values` are int64 or float32, as [rows, columns]. The first row sets the separator and the columns."""

    def __init__(self, path: Path, progress: Progress, *, integers: bool) -> None:
        self.name, self._path = printable(path.name), path
        self._line, self._row = 0, ""  # the last that was read
        try:
            self.values = self._read(progress, np.float64 if integers else np.float32)
        except LoadError as error:
            raise type(error)(f"{self.name}{', ' if str(error).startswith('line ') else ': '}{error}") from None
        if integers:
            require_unless_small(self.values.nbytes)
            wrong = (np.abs(self.values) > _LARGEST_EXACT_INTEGER) | (np.floor(self.values) != self.values)
            for row, column in np.argwhere(wrong)[:1]:
                value = self.values[row, column]
                raise self.error(row, f"'{value:.17g}' is not a whole number below 2**53.\nCorrect the value.")
            del wrong
            self.values = self.values.astype(np.int64)

    def error(self, row: int, message: str) -> LoadError:
        next(islice(self._rows(Progress()), row, None), None)  # blank lines hold no row, so count again
        return LoadError(f"{self.name}, line {self._line}: {message}")

    def _read(self, progress: Progress, dtype: type) -> np.ndarray:
        rows = self._rows(progress)
        if not (first := next(rows, "")):
            return np.empty((0, 0), dtype)
        separator = separator_in(first)
        try:
            return np.loadtxt(chain([first], rows), dtype, comments=None, delimiter=separator, quotechar='"', ndmin=2)
        except ValueError:  # numpy stops reading at the bad row
            raise LoadError(f"line {self._line}: {problem_in(self._row, separator, first)}") from None

    def _rows(self, progress: Progress) -> Iterator[str]:
        blocks = (block.replace("\ufeff", "").replace("\u2212", "-") for block in text_blocks(self._path, progress))
        for first, lines in line_blocks(filter(None, blocks), MAX_ROW_BYTES):
            if first > 1:  # numpy's array has grown
                require(0)
            for self._line, line in enumerate(lines, first):
                if row := line.rstrip(_PADDING):
                    self._row = row
                    if '"' in row and row.count('"') % 2:  # numpy would join it to the next row
                        raise LoadError(f"line {self._line}: {excerpt(row)} has an open quote.\nClose or remove it.")
                    yield row


def separator_in(first_row: str) -> str | None:
    """None for spaces and tabs."""
    return next((mark for mark in _SEPARATORS if mark in first_row), None)


def problem_in(row: str, separator: str | None, first_row: str) -> str:
    for cell in row.split(separator)[:10_000]:
        try:
            float(cell.strip().removeprefix('"').removesuffix('"').replace("_", "?").encode())  # as strict as numpy
        except ValueError:
            return (
                f"{excerpt(cell.strip())} is not a number.\nWrite numbers only, with no header, "
                "a point for decimals, and the same separator on every line."
            )
    return (
        f"{excerpt(row)} is not {len(first_row.split(separator))} numbers, as the first row is.\n"
        "Correct the line, or copy the file again if it is cut off."
    )
