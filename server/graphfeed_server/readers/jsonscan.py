"""Finds where JSON values end without parsing them, so that limits apply before memory is spent."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphfeed_protos.errors import LoadError

from ..limits import MAX_JSON_SAMPLE_BYTES, MAX_NESTING
from ..memory import require, size_text
from .text import BLOCK_BYTES

TOO_DEEP = f"lists and objects are nested more than {MAX_NESTING} deep"
_OPEN, _CLOSE, _COMMA, _QUOTE = 1, 2, 3, 4
_MARKS = bytes(
    {"[": _OPEN, "{": _OPEN, "]": _CLOSE, "}": _CLOSE, ",": _COMMA, '"': _QUOTE}.get(chr(byte), 0)
    for byte in range(256)
)
_DEPTH_STEPS = np.array([0, 1, -1, 0, 0], np.int32)


class Piece(NamedTuple):
    text: bytes
    line: int  # on which the text begins
    ending: bytes  # the comma or bracket that follows an element; empty where the file ends


class _Scanner:
    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._in_string = self._escaped = False

    def scan(self, block: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of the brackets and commas outside strings, their marks, and the depth after each."""
        if self._escaped:
            block = b"_" + block[1:]
        if b"\\" in block:
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = block.endswith(b"\\")
        marks = np.frombuffer(block.translate(_MARKS), np.uint8)
        positions = np.flatnonzero(marks != 0)
        marks = marks[positions]
        quotes = marks == _QUOTE
        outside = (np.logical_xor.accumulate(quotes) == self._in_string) & ~quotes
        self._in_string ^= bool(np.count_nonzero(quotes) % 2)
        positions, marks = positions[outside], marks[outside]
        depths = self._depth + np.cumsum(_DEPTH_STEPS[marks])
        if len(depths):
            self._depth = int(depths[-1])
        return positions, marks, depths


def is_too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING:
        return False
    return any((depths > MAX_NESTING).any() for _, depths in _scan_whole(text))


def end_of_first_value(text: bytes) -> int | None:
    """Where the first list or object has closed, if it does."""
    for positions, depths in _scan_whole(text):
        if (closed := depths <= 0).any():
            return int(positions[closed.argmax()]) + 1
    return None


def top_level_values(blocks: Iterable[bytes]) -> Iterator[Piece]:
    """Each list or object, then whatever is left."""
    return _pieces(blocks, in_array=False)


def array_elements(blocks_after_bracket: Iterable[bytes]) -> Iterator[Piece]:
    """Each element of an array that has just been opened, then whatever follows the array."""
    return _pieces(blocks_after_bracket, in_array=True)


def _scan_whole(text: bytes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    scanner = _Scanner()
    for start in range(0, len(text), BLOCK_BYTES):
        positions, _, depths = scanner.scan(text[start : start + BLOCK_BYTES])
        yield start + positions, depths


def _pieces(blocks: Iterable[bytes], in_array: bool) -> Iterator[Piece]:
    scanner = _Scanner(depth=int(in_array))
    unfinished = bytearray()
    line = 1
    for block in blocks:
        positions, marks, depths = scanner.scan(block)
        ends = (marks == _CLOSE) & (depths <= 0)
        if in_array:
            ends |= (marks == _COMMA) & (depths == 1)
        too_deep = positions[depths > MAX_NESTING]
        stop = int(too_deep[0]) if len(too_deep) else len(block)
        start = 0
        for end in positions[ends & (positions < stop)].tolist():
            text = block[start : end if in_array else end + 1]
            if unfinished:
                unfinished += text
                _check_size(unfinished, line)
                text, unfinished = bytes(unfinished), bytearray()
            yield Piece(text, line, block[end : end + 1])
            line += text.count(b"\n")
            start = end + 1
        unfinished += block[start:stop]
        if len(too_deep):
            line += unfinished.count(b"\n")
            raise LoadError(f"line {line}: {TOO_DEEP}.\nFlatten the value, or close the brackets before it.")
        _check_size(unfinished, line)
    yield Piece(bytes(unfinished), line, b"")


def _check_size(text: bytearray, line: int) -> None:
    if len(text) > MAX_JSON_SAMPLE_BYTES:
        raise LoadError(
            f"line {line}: the next value is longer than the limit of {size_text(MAX_JSON_SAMPLE_BYTES)}, "
            "or is never closed.\nWrite JSON Lines, with one sample on each line."
        )
    if len(text) > BLOCK_BYTES:
        require(len(text))
