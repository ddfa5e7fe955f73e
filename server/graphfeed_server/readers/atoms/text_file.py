"""The lines of a text file of structures, which may be compressed, and whether the last is whole."""

from collections.abc import Iterator
from pathlib import Path

from graphfeed_protos.errors import LoadError

from ...progress import Progress
from ..text import line_blocks, text_blocks

_LONGEST_LINE = 16 << 20
_COMPARED_LINES = 8


def lines_of(path: Path, progress: Progress) -> Iterator[str]:
    """Without their line breaks."""

    def blocks() -> Iterator[str]:
        number, tail = 1, ""
        for block in text_blocks(path, progress):
            number, tail = number + block.count("\n"), (tail + block[-4096:])[-4096:]
            yield block
        if _ends_in_a_number(tail):
            raise LoadError(
                f"line {number}: it is shorter than the lines before it and has no line break, so the file seems "
                "cut off.\nCopy it again. If it is whole, end it with a line break."
            )

    for _, lines in line_blocks(blocks(), _LONGEST_LINE):
        yield from lines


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
