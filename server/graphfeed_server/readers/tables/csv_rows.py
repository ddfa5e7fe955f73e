"""The header of a CSV or TSV file, and the rows of text below it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..samples import CHUNK_SAMPLES, BadSample
from ..text import text_blocks, too_long
from .csv_header import find_header, names_in

MAX_LINE_LENGTH = 64 << 20
_FIRST_LINES = 30  # the header is among these
_LINE_BREAK = re.compile("\r\n?|\n")


class Chunk(NamedTuple):
    rows: list[list[str]]  # each has a cell for each name
    lines: Sequence[int]  # on which they start
    bad: list[tuple[int, BadSample]]  # with the number of `rows` before each


class Rows:
    """One pass over the file."""

    def __init__(self, path: Path, progress: Progress) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        self._lines_read = 0
        lines = chain.from_iterable(self._line_blocks(path, progress))
        first = list(islice(lines, _FIRST_LINES))
        self._above, self.separator, is_spaced = find_header(first, "\t" if ".tsv" in path.name.lower() else ",")
        self.has_title = any(line.strip(f"{self.separator} \t\r\n") for line in first[: self._above])
        self._reader = csv.reader(
            chain(first[self._above :], lines), delimiter=self.separator, skipinitialspace=is_spaced, strict=True
        )
        self.header_line, self.names = 0, list[str]()
        while not self.names:
            if not (header := self._next(1)).rows:
                raise LoadError("it has no header and no rows.\nCopy or save it again.")
            self.header_line, self.names = header.lines[0], names_in(header.rows[0])

    def chunks(self) -> Iterator[Chunk]:
        suspect = {"", self.names[0], f"# {self.names[0]}"}
        # No more rows than the lines that are in memory already, since each may be long.
        while (chunk := self._next(min(max(self._lines_read - self._line + 1, 1), CHUNK_SAMPLES))).rows:
            is_even = set(map(len, chunk.rows)) == {len(self.names)}
            is_plain = is_even and suspect.isdisjoint(map(str.strip, map(itemgetter(0), chunk.rows)))
            yield chunk if is_plain else self._sorted_out(chunk)

    @property
    def _line(self) -> int:
        """On which the next row starts."""
        return self._above + self._reader.line_num + 1

    def _next(self, count: int) -> Chunk:
        first, rows = self._line, list[list[str]]()
        try:
            rows.extend(islice(self._reader, count))
        except csv.Error as error:
            raise LoadError(
                f"line {_starts(rows, first)[-1]}: a quoted cell does not end as it should ({printable(error)}).\n"
                'Write a quote inside a cell as "", and put that cell in quotes. If quotes mean nothing in this '
                "file, read it with csv.QUOTE_NONE in a Python function, and name that as FILE.py:NAME."
            ) from None
        lines = range(first, self._line)
        return Chunk(rows, lines if len(lines) == len(rows) else _starts(rows, first)[:-1], [])

    def _sorted_out(self, chunk: Chunk) -> Chunk:
        rows, lines, bad, width = list[list[str]](), [], [], len(self.names)
        for row, line in zip(chunk.rows, chunk.lines):
            if self._is_filler(row):
                continue
            if len(row) >= width and not "".join(row[width:]).strip():
                rows.append(row[:width])
                lines.append(line)
            else:
                bad.append((len(rows), self._misfit(row, line)))
        return Chunk(rows, lines, bad)

    def _is_filler(self, row: list[str]) -> bool:
        """An empty row, or the header again, as where files were joined."""
        if len(self.names) == 1:  # pandas writes a missing value as "", and a value may equal the column's name
            return row != [""] and not "".join(row).strip()
        return not "".join(row).strip() or (self.names[-1] in "".join(row) and names_in(row) == self.names)

    def _misfit(self, row: list[str], line: int) -> BadSample:
        return BadSample(
            f"line {line} has {len(row)} cell{'s' * (len(row) > 1)}, but the header on line {self.header_line} "
            f"names {len(self.names)}.\nQuote any cell that holds {self.separator!r}, and remove notes around the rows."
        )

    def _line_blocks(self, path: Path, progress: Progress) -> Iterator[list[str]]:
        """With their own line breaks, which a quoted cell keeps."""
        unfinished = list[str]()
        for block in text_blocks(path, progress, keeps_breaks=True):
            if end := max(block.rfind("\n"), block.rfind("\r")) + 1:
                text = "".join([*unfinished, block[:end]])
                lines, unfinished = io.StringIO(text, newline="").readlines(), []
                self._lines_read += len(lines)
                # Each of several joined files may have had a BOM.
                yield [line.removeprefix("\ufeff") for line in lines] if "\ufeff" in text else lines
            unfinished.append(block[end:])
            if sum(map(len, unfinished)) > MAX_LINE_LENGTH:
                raise too_long(self._lines_read + 1, MAX_LINE_LENGTH)
        if last := "".join(unfinished):
            yield [last.removeprefix("\ufeff")]


def _starts(rows: list[list[str]], first: int) -> list[int]:
    """The line of each, and of the one after them."""
    return list(accumulate((1 + len(_LINE_BREAK.findall(" ".join(row))) for row in rows), initial=first))
