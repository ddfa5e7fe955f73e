"""The lines of a text file of structures, which may be compressed, and whether the last is whole."""

import io
import json
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path

from graphfeed_protos.errors import LoadError

from ...memory import size_text
from ...progress import Progress
from ..samples import damaged
from ..text import BLOCK_BYTES, UNPACKERS, line_blocks

PACKINGS = (".gz", ".bz2", ".xz")
_LONGEST_LINE = 16 << 20
_COMPARED_LINES = 8


def lines_of(path: Path, progress: Progress) -> Iterator[str]:
    """Without their line breaks."""
    number, tail = 1, ""

    def blocks() -> Iterator[str]:
        nonlocal number, tail
        with path.open("rb") as file:
            unpack = next((each for magic, each in UNPACKERS.items() if file.peek(8).startswith(magic)), None)
            stream, counted = unpack(file) if unpack else file, 0
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]))
            while block := text.read(BLOCK_BYTES):
                progress.read(file.tell() - counted)
                counted, number, tail = file.tell(), number + block.count("\n"), (tail + block[-4096:])[-4096:]
                yield block
        if _ends_in_a_number(tail):
            raise LoadError(
                f"line {number}: it is shorter than the lines before it and has no line break, so the file seems "
                "cut off.\nCopy it again. If it is whole, end it with a line break."
            )

    try:
        for _, lines in line_blocks(blocks(), _LONGEST_LINE):
            yield from lines
    except UnicodeError:
        raise LoadError(
            f"the {size_text(BLOCK_BYTES)} from line {number} on are not all Unicode text.\nSave the file as UTF-8."
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # gzip and bz2 report bad data as one with no number
            raise
        raise damaged(f"it cannot be unpacked after line {number} ({error})") from None


def _ends_in_a_number(tail: str) -> bool:
    """In the middle of one, so that 1.2345 would be read as 1.23."""
    *before, last = tail.split("\n")[-_COMPARED_LINES:]
    if not (words := last.split()) or last[-1] not in "0123456789.":
        return False
    alike = [line.rstrip() for line in before if len(line.split()) == len(words)]
    ends = [line.split()[-1] for line in alike] or words[-2:-1]
    has_fewer_decimals = all(len(words[-1].partition(".")[2]) < len(end.partition(".")[2]) for end in ends)
    is_narrower = len(alike) > 1 and len(set(map(len, alike))) == 1 and len(last) < len(alike[0]) and "  " in last
    return bool(ends) and (has_fewer_decimals or is_narrower)
