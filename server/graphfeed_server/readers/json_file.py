"""Reads JSON Lines, one array of samples, values one after another, or one object that holds the samples.

The text decides which. The name matters only for a file with a single value, where the text cannot.
"""

import gc
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError

from ..limits import MAX_JSON_SAMPLE_BYTES, MAX_NESTING
from ..memory import require, require_unless_small, size_text
from ..progress import Progress
from .layouts import add_container
from .samples import CHUNK_SAMPLES, BadSample, Sink
from .text import BLOCK_BYTES, excerpt, line_blocks, text_blocks

HEAD_BYTES = 16 << 20  # an array that is still open after this much is taken for the whole file
_CHUNK_BYTES = 2 << 20
_MAX_DIGITS = 4300  # Python's own default; converting a longer integer takes quadratic time
_LONGEST_WORD = len("-Infinity") + 3  # or escape: what ends this near the end of a block may go on in the next
_LINES_NAME = re.compile(r"\.(jsonl|jsonlines|ndjson)(\.gz)?$", re.IGNORECASE)
_FILLED_LINE = re.compile(rb"\S[^\n]*")
_CLOSING_LINE = re.compile(rb"\n[\]}]")  # only pretty-printing puts a closing bracket first
_ARRAY_START = re.compile(rb"\s*\[\s*(.?)")
_AFTER_OBJECT = re.compile(r"\}[\s\ufeff]*[\[{]")  # within one value, only a string has this
_COMMA_BEFORE_VALUE = re.compile(r',[ \n]*(?=[\[{"\d-])')
_GAP = re.compile("[ \t\n\ufeff]*")  # joining files with `cat` leaves their byte order marks inside
_TOO_DEEP = f"lists and objects are nested more than {MAX_NESTING} deep"
_SYNTAX_REMEDY = "Correct the JSON, or copy the file again if it is cut off."

_Sized = tuple[Any, int]  # a sample, and the length of its text


def is_json(head: bytes) -> bool:
    return head.decode(json.detect_encoding(head), "ignore").lstrip().startswith(("{", "["))


def read_json(path: Path, sink: Sink, progress: Progress) -> None:
    head, blocks = _look_ahead(text_blocks(path, progress))
    named_lines = bool(_LINES_NAME.search(path.name))
    is_lines = _is_lines(head, named_lines)
    is_array = not is_lines and _is_one_array(head)
    del head
    if is_lines or is_array:
        return _add_in_chunks(_line_samples(blocks) if is_lines else _Values(blocks).of_array(), sink)
    values = _Values(blocks).one_after_another()
    first_two = list(islice(values, 2))
    if not first_two:
        raise LoadError("it holds only blank lines.\nCheck that the file was written to its end.")
    if len(first_two) > 1 or named_lines:
        return _add_in_chunks(chain(first_two, values), sink)
    if isinstance(container := first_two[0][0], BadSample):
        raise LoadError(f"{container.problem}.\nCorrect the JSON.")
    add_container(container, sink)


def _look_ahead(blocks: Iterator[str]) -> tuple[bytes, Iterator[str]]:
    seen, size = [], 0
    for block in blocks:
        seen.append(block.encode())  # one emoji makes a str four times as large
        if (size := size + len(seen[-1])) >= HEAD_BYTES:
            break
    return b"".join(seen), chain((seen.pop(0).decode() for _ in range(len(seen))), blocks)


def _is_lines(head: bytes, named_lines: bool) -> bool:
    if _CLOSING_LINE.search(head):
        return False
    lines = [match[0] for match in islice(_FILLED_LINE.finditer(head), 8)]
    if len(lines) == 1:
        return named_lines and len(head) < HEAD_BYTES and _is_lone_sample(lines[0])
    if lines and _parses(lines[0]):
        return True
    # The first line may be the broken one. No single document has two whole values in a row.
    return any(first and second for first, second in pairwise(map(_parses, lines)))


def _is_lone_sample(line: bytes) -> bool:
    """For the only line of a file that is named as JSON Lines: it may be `json.dump` of all the samples."""
    array = _ARRAY_START.match(line)
    if array and array[1] == b"[":
        raise LoadError(
            "its only line is a list of lists, which could be one sample or all of them.\n"
            "Rename the file to .json if each inner list is a sample. If not, rename it and also put the line in [ ]."
        )
    return not array or array[1] not in b"{]"


def _parses(line: bytes) -> bool:
    return not isinstance(_parse_line(line.decode(), 1)[0], BadSample)


def _is_one_array(head: bytes) -> bool:
    if not (array := _ARRAY_START.match(head)):
        return False
    # Whole files of objects that were joined end in an error this way, and not as a few huge samples.
    if array[1] == b"{" or not re.search(rb"\]\s*[\[{]", head):
        return True
    try:
        end = _LENIENT.raw_decode(text := head.decode().lstrip())[1]
    except (ValueError, RecursionError):
        return True
    return not text[end:].lstrip().startswith(("[", "{"))


def _line_samples(blocks: Iterable[str]) -> Iterator[_Sized]:
    for first, lines in line_blocks(blocks, MAX_JSON_SAMPLE_BYTES):
        for number, line in enumerate(lines, first):
            if not line or line.isspace():
                continue
            if line.startswith(("]", "}")):  # skipping bad lines would keep its innards as samples
                raise LoadError(
                    f"line {number}: a value that spans lines ends here, among JSON Lines.\n"
                    "Write each sample on one line."
                )
            for sample in _parse_line(line, number):
                yield sample, len(line)


def _parse_line(text: str, number: int) -> list[Any]:
    """One value, or several objects where files with no last newline were joined."""
    if len(text) > BLOCK_BYTES:
        _require_room(text)
    values: list[Any] = []
    position = _skip_gap(text, 0)
    try:
        while not values or position < len(text):
            if values and not (type(values[-1]) is dict and text[position] == "{"):
                values.pop()
                raise json.JSONDecodeError("Extra data", text, position)
            value, end = _parse(text, position, MAX_NESTING)
            values.append(value)
            position = end if end == len(text) else _skip_gap(text, end)
    except (ValueError, RecursionError) as error:
        values.append(BadSample(_problem(error, number)))
    return values


class _Values:
    """Parses values from a window of the text, which grows when it cuts one off."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text, self._at, self._first_line = "", 0, 1
        self._last_length, self._ended = 0, False

    def one_after_another(self) -> Iterator[_Sized]:
        if self._peek() == "{" and not _AFTER_OBJECT.search(self._text):  # a lone object is then parsed only once
            self._read_on(MAX_JSON_SAMPLE_BYTES + 1, until=_AFTER_OBJECT)
        while mark := self._peek():
            value = self._next(MAX_NESTING)
            if mark not in "[{" and self._peek():  # such as a table of numbers, or an id before each object
                raise self._error(f"not valid JSON (extra data) at {_text_at(self._text, self._at)}")
            yield value

    def of_array(self) -> Iterator[_Sized]:
        self._take("[")
        more = not self._take("]")
        while more and (mark := self._peek()):
            if mark in ",]":
                raise self._error("a comma has no value beside it")
            yield self._next(MAX_NESTING - 1)
            while comma := _COMMA_BEFORE_VALUE.match(self._text, self._at):  # the usual case, in one step
                self._at = comma.end()
                yield self._next(MAX_NESTING - 1)
            if not self._take(",") and (more := not self._take("]")) and self._peek():
                raise self._error(f"not valid JSON (expecting a comma) at {_text_at(self._text, self._at)}")
        if more:
            raise self._error("the array has no closing ]")
        if self._peek():
            raise self._error(
                "more text follows the array that was read as the list of samples",
                "Keep one array in each file and name them with a glob, or write one object on each line.",
            )

    def _next(self, levels: int) -> _Sized:
        wanted = 2 * self._last_length  # so that long samples are seldom parsed in vain
        while True:
            if len(self._text) - self._at < wanted:
                self._read_on(min(wanted, MAX_JSON_SAMPLE_BYTES + 1))
            sure_end = len(self._text) + 1 if self._ended else len(self._text) - _LONGEST_WORD
            try:
                value, end = self._sample(levels)
            except RecursionError:
                raise self._error(_TOO_DEEP, "Flatten the value, or close the brackets before it.") from None
            except json.JSONDecodeError as error:  # where the next sample begins is unknown, so none can be skipped
                end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
                if end < sure_end:
                    raise LoadError(f"{_problem(error, self._first_line)}.\n{_SYNTAX_REMEDY}") from None
            if end - self._at > MAX_JSON_SAMPLE_BYTES - _LONGEST_WORD:
                limit = size_text(MAX_JSON_SAMPLE_BYTES)
                raise self._error(
                    f"the next value is longer than the limit of {limit}, or is never closed",
                    "Write JSON Lines, with one sample on each line.",
                )
            if end < sure_end:
                self._at, self._last_length = end, end - self._at
                return value, self._last_length
            wanted = 4 * (len(self._text) - self._at)

    def _sample(self, levels: int) -> tuple[Any, int]:
        try:
            return _parse(self._text, self._at, levels)
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            return BadSample(_problem(error, self._line())), _LENIENT.raw_decode(self._text, self._at)[1]

    def _peek(self) -> str:
        """The next character after any gap, and none where the file ends."""
        while (at := _skip_gap(self._text, self._at)) == len(self._text) and not self._ended:
            self._at = at
            self._read_on(1)
        self._at = at
        return self._text[at : at + 1]

    def _take(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _read_on(self, length: int, until: re.Pattern[str] | None = None) -> None:
        if self._ended:
            return
        self._first_line, parts = self._line(), [self._text[self._at :]]
        size = len(parts[0])
        for block in self._blocks:
            parts.append(block)
            if (size := size + len(block)) >= length or (until and until.search(block)):
                break
            require_unless_small(size)
        else:
            self._ended = True
        self._text, self._at = "".join(parts), 0
        if size > 2 * BLOCK_BYTES:
            _require_room(self._text)

    def _line(self) -> int:
        return self._first_line + self._text.count("\n", 0, self._at)

    def _error(self, problem: str, remedy: str = _SYNTAX_REMEDY) -> LoadError:
        return LoadError(f"line {self._line()}: {problem}.\n{remedy}")


def _parse(text: str, start: int, levels: int) -> tuple[Any, int]:
    """A value, and where it ends. Raises RecursionError if it has more levels."""
    value, end = _DECODER.raw_decode(text, start)
    brackets = end - start > 2 * levels and text.count("[", start, end) + text.count("{", start, end)
    if brackets > levels and _is_deeper([value], levels):
        raise RecursionError
    return value, end


def _is_deeper(values: list[Any], levels: int) -> bool:
    if not levels:
        return any(isinstance(value, list | dict) for value in values)
    # The collector finds the items of many lists and dicts in one call.
    items = (gc.get_referents(*values[at : at + 1000]) for at in range(0, len(values), 1000))
    return any(_is_deeper(each, levels - 1) for each in items)


def _add_in_chunks(samples: Iterable[_Sized], sink: Sink) -> None:
    chunk, chunk_bytes = [], 0
    for sample, size in samples:
        chunk.append(sample)
        chunk_bytes += size
        if len(chunk) >= CHUNK_SAMPLES or chunk_bytes >= _CHUNK_BYTES:
            sink.add(chunk)
            chunk, chunk_bytes = [], 0
    if chunk:
        sink.add(chunk)


def _require_room(text: str) -> None:
    """Python's objects take many times the room of their text."""
    require(4 * len(text) + 40 * text.count(",") + 25 * text.count('"') + 72 * text.count("[") + 200 * text.count("{"))


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _problem(error: Exception, line: int) -> str:
    if isinstance(error, RecursionError):
        return f"line {line}: {_TOO_DEEP}"
    if isinstance(error, _RepeatedKeyError):
        return f"line {line}: an object has the key {error} twice, so one value would be lost"
    if not isinstance(error, json.JSONDecodeError):
        return f"line {line}: an integer has too many digits"
    return f"line {line + error.lineno - 1}: not valid JSON ({_reason(error)}) at {_text_at(error.doc, error.pos)}"


def _reason(error: json.JSONDecodeError) -> str:
    """The parser says only what it expected."""
    before, rest = error.doc[max(error.pos - 1000, 0) : error.pos].rstrip(), error.doc[error.pos : error.pos + 3]
    if error.msg.startswith(("Expecting", "Extra")):
        if rest.startswith(("//", "/*", "#")):
            return "it allows no comments"
        if rest == "```":
            return "this is a Markdown code fence"
        if rest.startswith("'"):
            return "it needs double quotes"
        if before.endswith(",") and rest.startswith(("]", "}")):
            return "illegal trailing comma"
    return error.msg.removesuffix(" at").removesuffix(" starting").lower()


def _text_at(text: str, position: int) -> str:
    found = text[position : position + 41].partition("\n")[0]
    return excerpt(found) if found else "the end of the text"


class _RepeatedKeyError(ValueError):
    pass


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _RepeatedKeyError(excerpt(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return result


def _bounded_integer(digits: str) -> int:
    if len(digits) > _MAX_DIGITS:
        raise ValueError
    return int(digits)


_PYTHON_BOUNDS_INTEGERS = hasattr(sys, "get_int_max_str_digits") and sys.get_int_max_str_digits() > 0
_DECODER = json.JSONDecoder(
    object_pairs_hook=_object_of, parse_int=None if _PYTHON_BOUNDS_INTEGERS else _bounded_integer
)
_LENIENT = json.JSONDecoder(parse_int=len, parse_float=len)  # only finds where a value ends
