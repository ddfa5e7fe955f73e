"""Reads a text file that holds one row of numbers on each line."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphfeed_protos.errors import LoadError

from ...memory import OutOfMemoryError, require
from ...progress import Progress
from ..text import excerpt, line_blocks, text_blocks

MAX_ROW_BYTES = 16 << 20
_LARGEST_EXACT_INTEGER = 2**53 - 1  # integers pass through float64, since numpy.savetxt writes 1 as 1.0e+00
_SEPARATORS = ";|,"  # the comma last: beside another separator it is a decimal comma
_PADDING = (" \t\v\f\ufeff\xa0\x1a" + _SEPARATORS).encode()


@dataclass
class NumberTable:
    name: str
    values: np.ndarray  # [rows, columns]
    block_rows: list[int]  # the first row of each block of text
    block_lines: list[Sequence[int]]  # the line of each row in it, as blank lines hold no row

    def error(self, row: int, message: str) -> LoadError:
        block = bisect_right(self.block_rows, row) - 1
        return LoadError(f"{self.name}, line {self.block_lines[block][row - self.block_rows[block]]}: {message}")


def read_table(path: Path, progress: Progress, *, integers: bool) -> NumberTable:
    """As int64 or float32. The first row sets the separator and the number of columns."""
    try:
        return _read_table(path, progress, integers)
    except OutOfMemoryError:
        raise
    except LoadError as error:
        raise LoadError(f"{path.name}{', ' if str(error).startswith('line ') else ': '}{error}") from None


def _read_table(path: Path, progress: Progress, integers: bool) -> NumberTable:
    dtype = np.int64 if integers else np.float32
    table = NumberTable(path.name, np.empty((0, 0), dtype), [], [])
    parts: list[np.ndarray] = []
    row_count, width, separator = 0, 0, None
    for first, lines in line_blocks(text_blocks(path, progress), MAX_ROW_BYTES):
        numbers: Sequence[int] = range(first, first + len(lines))
        filled = [line.strip(_PADDING) for line in lines]
        if not all(filled):
            numbers = [number for number, line in zip(numbers, filled) if line]
            lines = [lines[number - first] for number in numbers]
        if not lines:
            continue
        rows = b"\n".join(lines).decode().replace("\ufeff", "").replace("\u2212", "-").split("\n")
        rows = [row.rstrip(" \t" + _SEPARATORS) for row in rows]
        if not parts:
            separator = next((mark for mark in _SEPARATORS if mark in rows[0]), None)
            width = len(rows[0].split(separator))
        values = _parse(rows, separator, width, integers)
        if values is None:
            row = _first_bad_row(rows, separator, width, integers)
            raise LoadError(f"line {numbers[row]}: {_problem(rows[row], separator, width, integers)}")
        require(values.nbytes)
        with np.errstate(over="ignore"):
            parts.append(values.astype(dtype))
        table.block_rows.append(row_count)
        table.block_lines.append(numbers)
        row_count += len(rows)
    if parts:
        require(sum(part.nbytes for part in parts))
        table.values = np.concatenate(parts)
    return table


def _parse(rows: list[str], separator: str | None, width: int, integers: bool) -> np.ndarray | None:
    if not rows[0].strip():  # numpy warns when it finds no data
        return None
    try:
        values = np.loadtxt(rows, np.float64, comments=None, delimiter=separator, quotechar='"', ndmin=2)
    except ValueError:
        return None
    if values.shape != (len(rows), width):
        return None
    if integers and not ((np.abs(values) <= _LARGEST_EXACT_INTEGER) & (values == np.floor(values))).all():
        return None
    return values


def _first_bad_row(rows: list[str], separator: str | None, width: int, integers: bool) -> int:
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        if _parse(rows[low:middle], separator, width, integers) is None:
            high = middle
        else:
            low = middle
    return low


def _problem(row: str, separator: str | None, width: int, integers: bool) -> str:
    cells = row.split(separator)
    for cell in cells[:10_000]:
        if _parse([cell], ";", 1, integers=False) is None:
            return (
                f"{excerpt(cell.strip())} is not a number.\nWrite numbers only, with no header, "
                "a point for decimals, and the same separator on every line."
            )
        if _parse([cell], ";", 1, integers) is None:
            return f"{excerpt(cell.strip())} is not a whole number below 2**53.\nCorrect the value."
    return (
        f"{excerpt(row)} is not {width} numbers, as the first row is.\n"
        "Correct the line, or copy the file again if it is cut off."
    )
