"""Finds the line of a CSV or TSV file that is its header, and the separator."""

import contextlib
import csv
from collections.abc import Iterator
from typing import NamedTuple

from .csv_columns import kind_of

_SEPARATORS = ["\t", ";", ",", "|"]  # a header with several has the first that fits: "Energy, eV;Name"


class Header(NamedTuple):
    lines_above: int
    separator: str
    is_spaced: bool  # a space follows each separator


class _Reading(NamedTuple):
    """One line as the header, with the lines below it split in the same way."""

    header: Header
    line: str
    names: list[str]
    below: list[list[str]]

    @property
    def fits(self) -> bool:
        width = len(self.names)
        return 2 * sum(len(names_in(row)) <= width <= len(row) for row in self.below) >= len(self.below)

    @property
    def has_numbers(self) -> bool:
        return any(name and kind_of(name) != "text" for name in self.names)


def find_header(lines: list[str], usual: str) -> Header:
    """The separator is sought in the header, because rows hold decimal commas, lists and prose."""
    found = None
    for reading in _readings(lines):
        if found and not _is_title(found, reading):
            break
        found = reading
    return found.header if found else Header(0, usual, False)


def names_in(row: list[str]) -> list[str]:
    """Without the empty ones at the end, and the mark that numpy.savetxt puts in front."""
    names = [cell.strip() for cell in row]
    while names and not names[-1]:
        names.pop()
    return [names[0].removeprefix("# "), *names[1:]] if names else []


def _is_title(upper: _Reading, lower: _Reading) -> bool:
    """Prose has commas too."""
    is_comment = upper.line.startswith("#")
    if lower.has_numbers or not (is_comment or " " in upper.line):
        return False
    if not upper.fits:
        return lower.fits or (is_comment and lower.line.startswith("#"))
    columns = zip(*(row for row in lower.below if len(row) >= len(lower.names)))
    heads_numbers = any(any(cells) and all(kind_of(cell) != "text" for cell in cells) for cells in columns)
    has_other_spacing = upper.header.is_spaced and not lower.header.is_spaced
    return is_comment + heads_numbers + has_other_spacing >= 2


def _readings(lines: list[str]) -> Iterator[_Reading]:
    """The best for each line that has several names."""
    numbered = [(at, line.rstrip("\r\n")[:10_000]) for at, line in enumerate(lines) if line.strip()]
    for index, (at, line) in enumerate(numbered):
        readings = []
        for separator in _separators_in(line):
            header, *below = (next(csv.reader([each], delimiter=separator)) for _, each in numbered[index:])
            # Below the first line, it may as well be a cell of the only column.
            if len(names_in(header)) > 1 and (not index or 2 * sum(len(row) > 1 for row in below) > len(below)):
                is_spaced = line.count(separator) == line.count(f"{separator} ")
                readings.append(_Reading(Header(at, separator, is_spaced), line, names_in(header), below))
        yield from sorted(readings, key=lambda each: not each.fits)[:1]


def _separators_in(line: str) -> Iterator[str]:
    """The likeliest first."""
    sniffer, left = csv.Sniffer(), list(_SEPARATORS)
    sniffer.preferred = _SEPARATORS
    with contextlib.suppress(csv.Error, ValueError):  # it has no other
        while left:
            left.remove(separator := sniffer.sniff(line, "".join(left)).delimiter)
            yield separator
