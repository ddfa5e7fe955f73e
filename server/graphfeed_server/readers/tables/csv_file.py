"""Reads CSV and TSV files. It takes two passes, because the last row can change the type of a column."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..json_file import read_json
from ..samples import Sink
from ..text import excerpt
from .csv_columns import Column, Converter, kind_of
from .csv_rows import Chunk, Rows

Warn = Callable[[str], None]
_JSON_OBJECTS = re.compile(rb'[\s\[]*\{\s*"')
_TOTALS = re.compile(r"(?i)\s*(grand )?(totals?|sum|mean|average):?\s*")
_INDEX = "index"  # pandas' own name for an index that has none


def read_csv(path: Path, sink: Sink, progress: Progress) -> None:
    def warn(message: str) -> None:
        sink.warn(f"{printable(path.name)}, {message}")

    with path.open("rb") as file:
        if _JSON_OBJECTS.match(file.peek(32)):  # it would pass for a table
            return read_json(path, sink, progress)
        rows = Rows(file, path)
        _check_header(rows, warn)
        fields = _fields(rows, _survey(rows, _counted(rows, file, progress), warn), warn)
    with path.open("rb") as file:
        for chunk in _counted(Rows(file, path), file, progress):
            if samples := _samples(chunk, fields):
                sink.add(samples)


def _counted(rows: Rows, file: Any, progress: Progress) -> Iterator[Chunk]:
    """Each pass stands for half of the file."""
    counted = 0
    for chunk in rows.chunks():
        before, counted = counted, file.tell() // 2
        progress.read(counted - before)
        yield chunk


def _check_header(rows: Rows, warn: Warn) -> None:
    place = f"line {rows.header_line}"
    if numbers := [name for name in rows.names if re.search("[0-9]", name) and kind_of(name) != "text"]:
        are_numbered = len(numbers) > 1 and all(kind_of(name) == "integer" for name in numbers)
        if not (are_numbered and all(int(one) + 1 == int(other) for one, other in pairwise(numbers))):
            raise LoadError(
                f"{place}: {excerpt(numbers[0])} is a value where a column's name should be.\n"
                "Put a line of names, such as smiles,y, above the first row."
            )
        warn(f"{place}: it is taken as the header, though it has numbers. If it is a sample, put names above it.")
    for name, count in Counter(filter(None, rows.names)).most_common(1):
        if count > 1:
            raise LoadError(f"{place}: two columns are named {excerpt(name)}.\nRename one in the header.")
    if rows.has_title:
        warn(f"{place}: it is taken as the header, and the text above it is left out. Remove that text to confirm.")


def _survey(rows: Rows, chunks: Iterator[Chunk], warn: Warn) -> list[Column]:
    columns, last, joined = list(map(Column, rows.names)), None, None
    for chunk in chunks:
        for column, cells in zip(columns, zip(*chunk.rows)):
            column.survey(cells, chunk.lines)
        last = (chunk.lines[-1], chunk.rows[-1][0]) if chunk.rows else last
        joined = joined or (rows.separator == "\t" and _joined_by_quotes(chunk))
    if joined:
        warn(
            f"line {joined}: a quoted cell holds tabs and line breaks, so stray quotes may have joined several rows. "
            "If they have, read the file with csv.QUOTE_NONE in a Python function, and name that as FILE.py:NAME."
        )
    if last and _TOTALS.fullmatch(last[1]):
        warn(f"line {last[0]}: the last row starts with {excerpt(last[1])}. If it is no sample, remove it.")
    return columns


def _joined_by_quotes(chunk: Chunk) -> int | None:
    """Many TSV files do not escape their quotes."""
    suspects = (line for line, row in zip(chunk.lines, chunk.rows) if "\t" in (text := "".join(row)) and "\n" in text)
    return next(suspects, None)


def _fields(rows: Rows, columns: list[Column], warn: Warn) -> dict[str, tuple[int, Converter]]:
    """Each name, with its column's number and its type."""
    has_decimal_commas = rows.separator == ";" and any(column.has_decimal_commas for column in columns)
    fields = {}
    for at, column in enumerate(columns):
        if not column.name:
            if column.is_blank or (at == 0 and column.is_integer):  # the row numbers of pandas or R
                continue
            if at or _INDEX in rows.names:
                raise LoadError(
                    f"line {rows.header_line}: column {at + 1} has values and no name.\n"
                    "Name each column, in one header line with nothing above it."
                )
            column.name = _INDEX
        fields[column.name] = at, column.converter(rows.separator, has_decimal_commas, warn)
    return fields


def _samples(chunk: Chunk, fields: dict[str, tuple[int, Converter]]) -> list[Any]:
    cells = list(zip(*chunk.rows))
    columns = [convert(cells[at]) for at, convert in fields.values()] if cells else []
    samples: list[Any] = list(map(dict, map(zip, repeat(list(fields)), zip(*columns))))
    for at, bad in reversed(chunk.bad):
        samples.insert(at, bad)
    return samples
