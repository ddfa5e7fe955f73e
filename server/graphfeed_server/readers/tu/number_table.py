"""Reads a text file that holds one row of numbers on each line."""

import re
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
_NOTE = re.compile(r"#(\s.*)?|sep=.?")  # as numpy.savetxt writes its header, and Excel its separator


class NumberTable:
    """Its `values` are int64 or float32, as [rows, columns]. The first row sets the separator and the columns."""

    def __init__(self, path: Path, progress: Progress, *, integers: bool) -> None:
        self.name, self._path = printable(path.name), path
        self._line, self._row = 0, ""  # the last that was read
        self.first_row = ""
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
        self.first_row, separator = first, separator_in(first)
        try:
            return np.loadtxt(chain([first], rows), dtype, comments=None, delimiter=separator, quotechar='"', ndmin=2)
        except ValueError:  # numpy stops reading at the bad row
            raise LoadError(f"line {self._line}: {problem_in(self._row, separator, first)}") from None

    def _rows(self, progress: Progress) -> Iterator[str]:
        blocks = (block.replace("\ufeff", "").replace("\u2212", "-") for block in text_blocks(self._path, progress))
        has_begun = False
        for first, lines in line_blocks(filter(None, blocks), MAX_ROW_BYTES):
            if first > 1:  # numpy's array has grown
                require(0)
            for self._line, line in enumerate(lines, first):
                if (row := line.rstrip(_PADDING)) and (has_begun or not is_note(row)):
                    self._row, has_begun = row, True
                    if '"' in row and row.count('"') % 2:  # numpy would join it to the next row
                        raise LoadError(f"line {self._line}: {excerpt(row)} has an open quote.\nClose or remove it.")
                    yield row


def is_note(line: str) -> bool:
    """For a line above the first row."""
    return bool(_NOTE.fullmatch(line))


def separator_in(first_row: str) -> str | None:
    """None for spaces and tabs."""
    return next((mark for mark in _SEPARATORS if mark in first_row), None)


def problem_in(row: str, separator: str | None, first_row: str) -> str:
    for cell in _cells(row, separator):
        try:
            float(cell.removeprefix('"').removesuffix('"').replace("_", "?").encode())  # as strict as numpy
        except ValueError:
            return f"{excerpt(cell)} is not a number.\n{_remedy_for(cell, row, is_first=row == first_row)}"
    return (
        f"{excerpt(row)} is not {len(first_row.split(separator))} numbers, as the first row is.\n"
        "Correct the line, or copy the file again if it is cut off."
    )


def _cells(row: str, separator: str | None) -> list[str]:
    cells: list[str] = []
    for piece in row.split(separator)[:10_000]:
        is_in_quotes = cells and cells[-1].count('"') % 2
        cells.append(f"{cells.pop()}{separator or ' '}{piece}" if is_in_quotes else piece)
    return [cell.strip() for cell in cells]


def _remedy_for(cell: str, row: str, *, is_first: bool) -> str:
    if cell.strip('"').lower() in ("", "na", "n/a", "null", "none") or re.fullmatch("#.*!", cell):
        return "Fill in the missing value. Only an attribute or a target may be nan."
    if re.fullmatch(r'"?-?[0-9.]+,[0-9.,]+"?', cell):
        return "Write a point for decimals, no comma between thousands, and the same separator on every line."
    if is_first and not re.search(r"\d", row):
        return "Remove the title or header: the file holds numbers only."
    return "Write plain numbers such as -1.5 only, with no header, and the same separator on every line."
