"""Reads CSV and TSV files. It takes two passes, because the last row can change the type of a column."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..chunks import Table
from ..format import suffix_of
from ..json_file import read_json
from ..layouts import Layout
from ..places import head_of
from ..samples import Sink
from ..text import excerpt
from .csv_columns import Column, Converter, kind_of
from .csv_rows import Chunk, Rows

SUFFIXES = (".csv", ".tsv")
Warn = Callable[[str], None]
_JSON_OBJECTS = re.compile(rb'[\s\[]*\{\s*"')
_TOTALS = re.compile(r"(?i)\s*(grand )?(totals?|sum|mean|average):?\s*")
_INDEX = "index"  # pandas' own name for an index that has none


class _Survey(NamedTuple):
    """Of one file: each field's column with its number, and the kinds of its cells."""

    columns: dict[str, tuple[int, Column]]
    kinds: dict[str, set[str]]
    warnings: list[str]


def read_csv(path: Path, sink: Sink, progress: Progress) -> None:
    if _is_json(path):
        return read_json(path, sink, progress)
    layout = Layout.of(sink)
    if __name__ not in layout.found_in_files:
        layout.found_in_files[__name__] = _survey_all(layout.files if layout.many_files else [], progress)
    surveys, everywhere = layout.found_in_files[__name__]
    survey = surveys.pop(path, None) or _survey(path, progress)
    for warning in survey.warnings:
        sink.warn(f"{printable(path.name)}, {warning}")
    fields = {
        name: (at, column.converter(survey.kinds[name] | everywhere[name]))
        for name, (at, column) in survey.columns.items()
    }
    for chunk in Rows(path, progress).chunks():
        sink.add(_samples(chunk, fields))


def _is_json(path: Path) -> bool:
    """It would pass for a table."""
    return bool(_JSON_OBJECTS.match(head_of(path)))


def _survey_all(files: Sequence[Path], progress: Progress) -> tuple[dict[Path, _Survey], dict[str, set[str]]]:
    """Also each column's kinds in any of them. What is wrong with a file is said when its turn comes."""
    surveys, everywhere = {}, defaultdict[str, set[str]](set)
    for path in files:
        with contextlib.suppress(LoadError, OSError):
            if suffix_of(path) in SUFFIXES and not _is_json(path):
                surveys[path] = _survey(path, progress)
                for name, kinds in surveys[path].kinds.items():
                    everywhere[name] |= kinds
    return surveys, everywhere


def _survey(path: Path, progress: Progress) -> _Survey:
    rows, warnings = Rows(path, Progress()), list[str]()
    _check_header(rows, warnings.append)
    every = _columns(rows, progress, warnings.append)
    columns, has_commas = _named(rows, every), any(each.has_decimal_commas(rows.separator) for each in every)
    kinds = {
        name: column.plain_kinds(rows.separator, has_commas, warnings.append) for name, (_, column) in columns.items()
    }
    return _Survey(columns, kinds, warnings)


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


def _columns(rows: Rows, progress: Progress, warn: Warn) -> list[Column]:
    columns, last, joined = list(map(Column, rows.names)), None, None
    for chunk in rows.chunks():
        progress.tick()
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


def _named(rows: Rows, columns: list[Column]) -> dict[str, tuple[int, Column]]:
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
        fields[column.name] = at, column
    return fields


def _samples(chunk: Chunk, fields: dict[str, tuple[int, Converter]]) -> Table | list[Any]:
    cells = list(zip(*chunk.rows))
    table = Table({name: convert(cells[at]) for name, (at, convert) in fields.items() if cells}, len(chunk.rows))
    if not chunk.bad:
        return table
    samples: list[Any] = list(table)
    for at, bad in reversed(chunk.bad):
        samples.insert(at, bad)
    return samples
