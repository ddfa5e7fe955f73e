"""Gives each column of a CSV file one type, from all of its cells, and from those of the other files of a glob."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..text import excerpt

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
_WHOLE, _EXPONENT = "(?:0|[1-9][0-9]*)", "[eE][+-]?[0-9]+"
# A cell is of the first kind that it matches.
_KINDS = {
    "integer": "[+-]?(?:0|[1-9][0-9]{0,14})",  # a float holds it exactly
    "point_or_thousands": r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}",
    "point": rf"[+-]?(?:{_WHOLE}\.[0-9]*|\.[0-9]+)(?:{_EXPONENT})?",
    "missing": "|".join(map(re.escape, _MISSING)),
    "long": "[+-]?[1-9][0-9]{15,18}",
    "huge": "[+-]?[1-9][0-9]*",
    "padded": "[+-]?0[0-9]+",
    "float": f"[+-]?(?:{_WHOLE}{_EXPONENT}|(?i:inf|infinity|nan))",
    "comma_or_thousands": "[+-]?[1-9][0-9]{0,2},[0-9]{3}",
    "sure_comma": f"(?:-{_WHOLE},[0-9]+|{_WHOLE},0[0-9]+)(?:{_EXPONENT})?",  # no list of two labels looks so
    "comma": f"[+-]?{_WHOLE},[0-9]+(?:{_EXPONENT})?",
    "boolean": "(?i:true|false)",
    # 1,234.5 and 1 234,5, 12 %, (12) and 12-, and the typographic minus.
    "nearly": "[-+(\u2212]?[0-9]+(?:[.,' \xa0\u202f][0-9]{3})*(?:[.,][0-9]+)?(?:[-)]| ?%)?",
}
_CELL = re.compile(
    " *(?:" + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()) + ") *|(?P<text>.*)",
    re.ASCII | re.DOTALL,
)
_INTEGERS = {"integer", "long"}
_POINTS, _COMMAS = {"point", "point_or_thousands"}, {"comma", "sure_comma", "comma_or_thousands"}
_NUMBERS = _INTEGERS | {"huge", "float", "missing"}  # with either decimal mark

_PLAIN_NUMBERS = _POINTS | {"integer", "missing", "float"}

Converter = Callable[[Sequence[str]], Sequence[Any]]


def kind_of(cell: str) -> str:
    return _kinds_of([cell])[0]


def _kinds_of(cells: Sequence[str]) -> list[str]:
    return list(map(attrgetter("lastgroup"), map(_CELL.fullmatch, cells)))


@cache
def _line_of_another_kind(kinds: frozenset[str]) -> re.Pattern[str]:
    cell = "|".join(pattern for kind, pattern in _KINDS.items() if kind in kinds)
    return re.compile(f"^(?!(?:{cell})$)", re.ASCII | re.MULTILINE)


class Column:
    def __init__(self, name: str) -> None:
        self.name = name
        self.is_blank = True
        self._counts: Counter[str] = Counter()
        self._first: dict[str, tuple[int, str]] = {}  # the line and the cell, for each kind

    def survey(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if "text" in self._first and self._is_mostly_text():  # no later cell can change that
            return
        self.is_blank = self.is_blank and not "".join(cells).strip()
        if self._adds_no_kind(cells):
            return
        kinds = _kinds_of(cells)
        if "long" in kinds:
            kinds = ["huge" if kind == "long" and abs(int(cell)) >> 63 else kind for kind, cell in zip(kinds, cells)]
        self._counts.update(kinds)
        for kind in set(kinds) - self._first.keys():
            self._first[kind] = lines[kinds.index(kind)], cells[kinds.index(kind)]

    def _adds_no_kind(self, cells: Sequence[str]) -> bool:
        """One search through all the cells, in a column of plain numbers."""
        kinds = frozenset(self._first)
        if not kinds or not kinds <= _PLAIN_NUMBERS or (text := "\n".join(cells)).count("\n") >= len(cells):
            return False
        if is_same := not _line_of_another_kind(kinds).search(text):
            missing = sum(map(frozenset(_MISSING).__contains__, cells))
            self._counts.update(missing=missing, integer=len(cells) - missing)
        return is_same

    @property
    def is_integer(self) -> bool:
        return self._first.keys() <= _INTEGERS

    def has_decimal_commas(self, separator: str) -> bool:
        """Beyond doubt: 12,5 between semicolons. Between tabs, that is as likely a list of two labels."""
        signs = {";": {"comma", "sure_comma"}, "\t": {"sure_comma"}}.get(separator, set())
        return bool(signs & self._first.keys()) and self._first.keys() <= _NUMBERS | _COMMAS

    def plain_kinds(self, separator: str, file_has_decimal_commas: bool, warn: Callable[[str], None]) -> set[str]:
        """Those of its cells, whichever way this file writes numbers."""
        kinds = set(self._first)
        if kinds <= _NUMBERS | _POINTS:
            if file_has_decimal_commas and kinds & _POINTS == {"point_or_thousands"}:
                raise self._ambiguous("point_or_thousands")
        elif kinds <= _NUMBERS | _COMMAS and (separator == ";" or file_has_decimal_commas):
            if not file_has_decimal_commas:
                raise self._ambiguous("comma_or_thousands")
        elif not kinds <= {"boolean", "missing"}:
            if doubt := self._doubt():
                warn(doubt)
            return {"text"}
        return {"float" if kind in _POINTS | _COMMAS else kind for kind in kinds}

    def converter(self, kinds: set[str]) -> Converter:
        """For the `plain_kinds` that it has in any file."""
        if kinds <= _INTEGERS:
            return lambda cells: list(map(int, cells))
        if kinds == {"boolean"}:
            return lambda cells: ["t" in cell.lower() for cell in cells]
        if kinds == {"boolean", "missing"}:
            return lambda cells: [{"true": 1.0, "false": 0.0}.get(cell.strip().lower(), math.nan) for cell in cells]
        are_ids = "float" not in kinds and kinds & {"long", "huge"}  # whose last digits a float would lose
        if are_ids or not kinds <= _NUMBERS:
            return _as_text
        if self._first.keys() & _COMMAS:
            return lambda cells: _floats([cell.replace(",", ".") for cell in cells])
        return _floats if "missing" in self._first else lambda cells: list(map(float, cells))

    def _is_mostly_text(self) -> bool:
        return 2 * (self._counts["text"] + self._counts["boolean"]) > self._counts.total() - self._counts["missing"]

    def _doubt(self) -> str:
        """For a column of text that may be meant as numbers."""
        kinds = self._first.keys()
        if self._is_mostly_text() or ("padded" in kinds and kinds.isdisjoint(_POINTS | _COMMAS)):
            return ""
        odd = kinds - _NUMBERS - _POINTS
        line, cell = min(self._first[kind] for kind in odd - _COMMAS or odd)
        return (
            f"line {line}: {excerpt(cell)} is not a plain number, so the whole column {printable(self.name)} is read "
            "as text. If it should be numbers, write them like -1234.5 and leave unknown ones blank, or convert it "
            "with --preprocess."
        )

    def _ambiguous(self, kind: str) -> LoadError:
        line, cell = self._first[kind]
        return LoadError(
            f"line {line}, column {printable(self.name)}: {excerpt(cell)} may have decimals or a thousands separator.\n"
            "Save the file with decimal points, and with no thousands separators."
        )


def _as_text(cells: Sequence[str]) -> Sequence[str]:
    return cells


def _floats(cells: Sequence[str]) -> list[float]:
    missing = frozenset(_MISSING)
    return [math.nan if cell.strip() in missing else float(cell) for cell in cells]
