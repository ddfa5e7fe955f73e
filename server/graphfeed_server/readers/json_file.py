"""Reads JSON Lines, one array of samples, values one after another, or one object that holds the samples.

The text decides which. The name matters only for a file with a single value, where the text cannot.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError

from ..limits import MAX_JSON_SAMPLE_BYTES
from ..memory import require
from ..progress import Progress
from .jsonscan import TOO_DEEP, Piece, array_elements, end_of_first_value, is_too_deep, top_level_values
from .layouts import add_container
from .samples import CHUNK_SAMPLES, BadSample, Sink
from .text import BLOCK_BYTES, excerpt, line_blocks, text_blocks

HEAD_BYTES = 16 << 20  # an array that is still open after this much is taken for the whole file
_CHUNK_BYTES = 2 << 20
_MAX_DIGITS = 4300  # Python's own default; converting a longer integer takes quadratic time
_LINES_NAME = re.compile(r"\.(jsonl|jsonlines|ndjson)(\.gz)?$", re.IGNORECASE)
_FILLED_LINE = re.compile(rb"\S[^\n]*")
_CLOSING_LINE = re.compile(rb"\n[\]}]")  # only pretty-printing puts a closing bracket first
_ARRAY_START = re.compile(rb"\s*\[\s*(.?)")
_GAP = re.compile("[ \t\n\ufeff]*")  # joining files with `cat` leaves their byte order marks inside
_SYNTAX_REMEDY = "Correct the JSON, or copy the file again if it is cut off."

_Sized = tuple[Any, int]  # a sample, and the bytes of its text


def is_json(head: bytes) -> bool:
    return head.lstrip()[:1] in (b"{", b"[")


def read_json(path: Path, sink: Sink, progress: Progress) -> None:
    head, blocks = _look_ahead(text_blocks(path, progress))
    named_lines = bool(_LINES_NAME.search(path.name))
    if _is_lines(head, named_lines):
        samples = _line_samples(blocks)
    elif _is_one_array(head):
        samples = _array_samples(blocks)
    else:
        values = _value_samples(blocks)
        first_two = list(islice(values, 2))
        if not first_two:
            raise LoadError("it holds only blank lines.\nCheck that the file was written to its end.")
        if len(first_two) == 1 and not named_lines:
            container = first_two[0][0]
            if isinstance(container, BadSample):
                raise LoadError(f"{container.problem}.\nCorrect the JSON.")
            return add_container(container, sink)
        samples = chain(first_two, values)
    del head
    _add_in_chunks(samples, sink)


def _look_ahead(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    seen, size = [], 0
    for block in blocks:
        seen.append(block)
        size += len(block)
        if size >= HEAD_BYTES:
            break
    return b"".join(seen), chain(seen, blocks)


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
            "Rename the file to .json if each inner list is a sample. If not, put the line in [ ] as well."
        )
    return not array or array[1] not in b"{]"


def _parses(line: bytes) -> bool:
    return not isinstance(_parse_line(line, 1)[0], BadSample)


def _is_one_array(head: bytes) -> bool:
    array = _ARRAY_START.match(head)
    if not array:
        return False
    end = end_of_first_value(head)
    # Whole files of objects that were joined end in an error this way, and not as a few huge samples.
    return end is None or array[1] == b"{" or not head[end:].lstrip().startswith((b"[", b"{"))


def _line_samples(blocks: Iterable[bytes]) -> Iterator[_Sized]:
    for first, lines in line_blocks(blocks, MAX_JSON_SAMPLE_BYTES):
        for number, line in enumerate(lines, first):
            if not line or line.isspace():
                continue
            if line.startswith((b"]", b"}")):  # skipping bad lines would keep its innards as samples
                raise LoadError(
                    f"line {number}: a value that spans lines ends here, among JSON Lines.\n"
                    "Write each sample on one line."
                )
            for sample in _parse_line(line, number):
                yield sample, len(line)


def _parse_line(line: bytes, number: int) -> list[Any]:
    """One value, or several objects where files with no last newline were joined."""
    if is_too_deep(line):
        return [BadSample(f"line {number}: {TOO_DEEP}")]
    text = _decoded(line)
    values: list[Any] = []
    position = _skip_gap(text, 0)
    try:
        while not values or position < len(text):
            if values and not (type(values[-1]) is dict and text[position] == "{"):
                values.pop()
                raise json.JSONDecodeError("Extra data", text, position)
            value, end = _DECODER.raw_decode(text, position)
            values.append(value)
            position = end if end == len(text) else _skip_gap(text, end)
    except ValueError as error:
        values.append(BadSample(_problem(error, number)))
    return values


def _array_samples(blocks: Iterator[bytes]) -> Iterator[_Sized]:
    pieces = array_elements(_without_first_bracket(blocks))
    for index, piece in enumerate(pieces):
        blank = not piece.text or piece.text.isspace()
        if not blank:
            sample = _parse_piece(piece)
        if piece.ending not in (b",", b"]"):
            raise LoadError(f"line {_last_line(piece)}: the array has no closing ].\n{_SYNTAX_REMEDY}")
        if not blank:
            yield sample, len(piece.text)
        elif index or piece.ending == b",":
            raise LoadError(f"line {_last_line(piece)}: a comma has no value beside it.\n{_SYNTAX_REMEDY}")
        if piece.ending == b"]":
            break
    rest = next(pieces)
    if rest.text.strip() or rest.ending:
        line = rest.line + rest.text.count(b"\n", 0, len(rest.text) - len(rest.text.lstrip()))
        raise LoadError(
            f"line {line}: more text follows the array that was read as the list of samples.\n"
            "Keep one array in each file and name them with a glob, or write one object on each line."
        )


def _without_first_bracket(blocks: Iterator[bytes]) -> Iterator[bytes]:
    for block in blocks:
        yield block.replace(b"[", b" ", 1)
        if b"[" in block:
            break
    yield from blocks


def _value_samples(blocks: Iterable[bytes]) -> Iterator[_Sized]:
    for piece in top_level_values(blocks):
        if piece.text and not piece.text.isspace():
            yield _parse_piece(piece), len(piece.text)


def _parse_piece(piece: Piece) -> Any:
    text = _decoded(piece.text)
    start = _skip_gap(text, 0)
    try:
        value, end = _DECODER.raw_decode(text, start)
        if end < len(text) and (end := _skip_gap(text, end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except json.JSONDecodeError as error:  # where the next sample begins is unknown, so none can be skipped
        raise LoadError(f"{_problem(error, piece.line)}.\n{_SYNTAX_REMEDY}") from None
    except ValueError as error:
        return BadSample(_problem(error, piece.line + text.count("\n", 0, start)))
    return value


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


def _decoded(text: bytes) -> str:
    if len(text) > BLOCK_BYTES:  # Python's objects take many times the room of their text
        containers = 72 * text.count(b"[") + 200 * text.count(b"{")
        require(4 * len(text) + 40 * text.count(b",") + 25 * text.count(b'"') + containers)
    return text.decode()


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _last_line(piece: Piece) -> int:
    return piece.line + piece.text.count(b"\n")


def _problem(error: ValueError, line: int) -> str:
    if isinstance(error, _RepeatedKeyError):
        return f"line {line}: an object has the key {error} twice, so one value would be lost"
    if not isinstance(error, json.JSONDecodeError):
        return f"line {line}: an integer has too many digits"
    found = error.doc[error.pos : error.pos + 41].partition("\n")[0]
    reason = error.msg.removesuffix(" at").removesuffix(" starting").lower()
    place = f"at {excerpt(found)}" if found else "where the text stops"
    return f"line {line + error.lineno - 1}: not valid JSON ({reason}) {place}"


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
