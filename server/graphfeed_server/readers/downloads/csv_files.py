"""Reads OGB's CSV files. Numbers come out as in `ogb`: int64 if all are written as integers, and otherwise float32."""

import csv
from collections.abc import Callable, Iterator
from itertools import takewhile
from operator import length_hint
from pathlib import Path

import numpy as np

from graphfeed_protos.errors import LoadError

from ...memory import require
from ...progress import Progress
from ..text import line_blocks, text_blocks
from ..tu.number_table import MAX_ROW_BYTES, is_note, problem_in, separator_in
from .spool import Spool

_PADDING = ",;| \t"
_IN_INTEGERS = b'0123456789+-,;|" \t'


def read_numbers(path: Path, progress: Progress, *, are_whole: bool, most_rows: int | None = None) -> Spool:
    """Blanks are NaN, unless the numbers `are_whole`. It stops soon after `most_rows`."""
    spool, first_row = Spool((0, 0), np.dtype(np.int64)), ""
    blocks = (block.replace("\u2212", "-") for block in text_blocks(path, progress))
    for number, lines in line_blocks(blocks, MAX_ROW_BYTES):
        if not first_row:
            above = len(list(takewhile(lambda line: not line.strip() or is_note(line), lines)))
            number, lines = number + above, lines[above:]
        if most_rows is not None and len(spool) + len(lines) > most_rows:
            _clear_spare_rows(lines, most_rows - len(spool))
        if not any(map(str.strip, lines)):
            continue
        first_row = first_row or lines[0]
        rows = _parse_block(lines, number, first_row, spool.shape[1], are_whole)
        if len(rows):
            spool.append(rows)
        if most_rows is not None and len(spool) > most_rows:
            break
    return spool


def read_words(path: Path, progress: Progress) -> Iterator[list[str]]:
    """The cells of each row."""
    for number, lines in line_blocks(text_blocks(path, progress), MAX_ROW_BYTES):
        require(0)  # the caller keeps them
        rows = csv.reader(lines, strict=True)
        try:
            yield from filter(None, rows)
        except csv.Error as error:
            raise LoadError(f"line {number + rows.line_num - 1}: {error}.\nDownload the dataset again.") from None


def _clear_spare_rows(lines: list[str], needed: int) -> None:
    """A spreadsheet leaves rows of bare separators below the data. Among the data, such a row is all NaN."""
    for at in [at for at, line in enumerate(lines) if line.strip()][needed:]:
        lines[at] = lines[at] if lines[at].strip(_PADDING) else ""


def _parse_block(lines: list[str], first_number: int, first_row: str, width: int, are_whole: bool) -> np.ndarray:
    """`width` is 0 in the first block."""
    separator = separator_in(first_row) or ("\t" if "\t" in first_row else None)
    try:
        values = _parse(lines, iter(lines), separator)
        if width in (0, values.shape[1]) and not (are_whole and values.dtype.kind == "f"):
            return _narrowed(values)
    except ValueError:
        pass
    # The slower way, which fills blanks and finds the line at fault. The file's first row goes first, to set the width.
    tidy: Callable[[str, str | None], str] = _trimmed if are_whole else _filled
    numbered = [(first_number, tidy(first_row, separator))]
    numbered += [(number, tidy(line, separator)) for number, line in enumerate(lines, first_number) if line.strip()]
    numbers, rows = zip(*(each for at, each in enumerate(numbered) if each[1] or not at))
    unread = iter(rows)
    try:
        values = _parse(list(rows), unread, separator)[1:]
    except ValueError:  # numpy stops reading at the bad row
        at = len(rows) - length_hint(unread) - 1
        raise LoadError(f"line {numbers[max(at, 1)]}: {problem_in(rows[at], separator, rows[0])}") from None
    if not are_whole or values.dtype.kind != "f":
        return _narrowed(values)
    for row, column in np.argwhere(~(np.abs(values) < 2**53) | (np.floor(values) != values))[:1]:
        raise LoadError(f"line {numbers[row + 1]}: '{values[row, column]:g}' is not a whole number.\nCorrect it.")
    return values.astype(np.int64)


def _parse(lines: list[str], unread: Iterator[str], separator: str | None) -> np.ndarray:
    # The text decides, because numpy before 2.3 would cut the fractions off.
    dtype = np.float64 if "".join(lines).encode().translate(None, _IN_INTEGERS) else np.int64
    return np.loadtxt(unread, dtype, comments=None, delimiter=separator, quotechar='"', ndmin=2)


def _narrowed(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32) if values.dtype.kind == "f" else values


def _trimmed(line: str, _separator: str | None) -> str:
    return line.rstrip(_PADDING)


def _filled(line: str, separator: str | None) -> str:
    mark = separator or ","
    row = f"{mark}{line}{mark}".replace('""', "").replace(f"{mark} ", mark)
    blank, filled = mark + mark, f"{mark}nan{mark}"
    return row.replace(blank, filled).replace(blank, filled)[1:-1]  # twice, as neighbours share a separator
