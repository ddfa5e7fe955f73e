"""Finds the header of a CSV or TSV file, and the rows of text below it."""

import contextlib
import csv
import io
import json
import lzma
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...memory import size_text
from ..extras import library
from ..samples import CHUNK_SAMPLES, BadSample, damaged
from ..text import UNPACKERS

MAX_LINE_LENGTH = 64 << 20
_CHUNK_LENGTH = 1 << 20
_FIRST_LINES = 30  # the header is among these
_SEPARATORS = ["\t", ";", ",", "|"]  # a header with several has the first: "Energy, eV;Name"
_UNPACKERS = UNPACKERS | {
    b"\x28\xb5\x2f\xfd": lambda file: library("pyarrow", "arrow").CompressedInputStream(file, "zstd"),
}


class Chunk(NamedTuple):
    rows: list[list[str]]  # each has a cell for each name
    lines: list[int]  # on which they start
    bad: list[tuple[int, BadSample]]  # with the number of `rows` before each


class Rows:
    """One pass over the file."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._lines_read = self._length_read = 0
        self._next_line = 1  # on which the row starts that is being parsed
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        with self._explaining():
            lines = self._lines_of(file)
            first = list(islice(lines, _FIRST_LINES))
            self.separator, is_spaced, has_columns = _sniff(first, "\t" if ".tsv" in path.name.lower() else ",")
            self._reader = csv.reader(
                chain(first, lines), delimiter=self.separator, skipinitialspace=is_spaced, strict=True
            )
            self.has_title = False
            self.header_line, self.names = self._find_header(has_columns)

    def chunks(self) -> Iterator[Chunk]:
        reader, width, last_name = self._reader, len(self.names), self.names[-1]
        chunk, end = Chunk([], [], []), self._length_read + _CHUNK_LENGTH
        with self._explaining():
            for row in reader:
                line, self._next_line = self._next_line, reader.line_num + 1
                is_plain = len(row) == width and (last := row[-1].strip()) and last != last_name
                if is_plain or not self._is_filler(row):
                    if is_plain or (len(row) >= width and not "".join(row[width:]).strip()):
                        chunk.rows.append(row if is_plain else row[:width])
                        chunk.lines.append(line)
                    else:
                        chunk.bad.append((len(chunk.rows), self._misfit(row, line)))
                if len(chunk.rows) == CHUNK_SAMPLES or self._length_read > end:
                    yield chunk
                    chunk, end = Chunk([], [], []), self._length_read + _CHUNK_LENGTH
        yield chunk

    def _find_header(self, has_columns: bool) -> tuple[int, list[str]]:
        for row in self._reader:
            line, self._next_line = self._next_line, self._reader.line_num + 1
            names = _names_in(row)
            if len(names) > has_columns:
                return line, names
            self.has_title |= bool(names)
        raise LoadError("it has no header and no rows.\nCopy or save it again.")

    def _is_filler(self, row: list[str]) -> bool:
        """An empty row, or the header again, as where files were joined."""
        if len(self.names) == 1:  # pandas writes a missing value as "", and a value may equal the column's name
            return row != [""] and not "".join(row).strip()
        return not "".join(row).strip() or (self.names[-1] in "".join(row) and _names_in(row) == self.names)

    def _misfit(self, row: list[str], line: int) -> BadSample:
        return BadSample(
            f"line {line} has {len(row)} cell{'s' * (len(row) > 1)}, but the header on line {self.header_line} "
            f"names {len(self.names)}.\nQuote any cell that holds {self.separator!r}, and remove notes around the rows."
        )

    def _lines_of(self, file: io.BufferedReader) -> Iterator[str]:
        unpack = next((each for magic, each in _UNPACKERS.items() if file.peek(8).startswith(magic)), None)
        stream = io.BufferedReader(unpack(file)) if unpack else file
        # Kept, because it closes the file when it is collected.
        self._text = text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), newline="")
        while line := text.readline(MAX_LINE_LENGTH):
            self._lines_read += 1
            self._length_read += len(line)
            if len(line) == MAX_LINE_LENGTH:
                raise LoadError(
                    f"line {self._lines_read}: it is longer than the limit of {size_text(MAX_LINE_LENGTH)}.\n"
                    "Check that the file has line breaks."
                )
            yield line.removeprefix("\ufeff")  # each of several joined files may have had one

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except csv.Error as error:
            raise LoadError(
                f"line {self._next_line}: a quoted cell does not end as it should ({printable(error)}).\n"
                'Write a quote inside a cell as "", and put that cell in quotes. If quotes mean nothing in this '
                "file, read it with csv.QUOTE_NONE in a Python function, and name that as FILE.py:NAME."
            ) from None
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")
            raise LoadError(
                f"line {self._lines_read + 1 + before.count(chr(10))}: the bytes "
                f"{error.object[error.start : error.end].hex(' ')} are not {error.encoding.upper()} text.\n"
                "Save the file as UTF-8, or copy it again if it is cut off."
            ) from None
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):  # bad compressed data is an OSError with no number
                raise
            raise damaged(f"after line {self._lines_read}, {error}") from None


def _sniff(lines: list[str], usual: str) -> tuple[str, bool, bool]:
    """The separator, whether a space follows it, and whether there are several columns.

    Only the header is asked, because rows hold decimal commas, lists and prose.
    """
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    lines = [line.rstrip("\r\n")[:10_000] for line in lines if line.strip()]
    for at, line in enumerate(lines):
        with contextlib.suppress(csv.Error):  # it has no separator
            dialect = sniffer.sniff(line, "".join(_SEPARATORS))
            header, *below = (next(csv.reader([each], delimiter=dialect.delimiter)) for each in lines[at:])
            # Below the first line, it may as well be a cell of the only column.
            if len(_names_in(header)) > 1 and (not at or 2 * sum(len(row) > 1 for row in below) > len(below)):
                return dialect.delimiter, bool(dialect.skipinitialspace), True
    return usual, False, False


def _names_in(row: list[str]) -> list[str]:
    """Without the empty ones at the end, and the mark that numpy.savetxt puts in front."""
    names = [cell.strip() for cell in row]
    while names and not names[-1]:
        names.pop()
    return [names[0].removeprefix("# "), *names[1:]] if names else []
