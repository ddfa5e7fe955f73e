"""Opens text as people save it: compressed or not, in any Unicode encoding, with any line ending."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError

from ..memory import require_unless_small, size_text
from ..progress import Progress
from .extras import library

BLOCK_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
PACKINGS = (".gz", ".bz2", ".xz", ".zst")
_UNPACKERS: dict[bytes, tuple[str, Callable[[Any], Any]]] = {
    GZIP_MAGIC: ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    b"\x28\xb5\x2f\xfd": ("zstd", lambda file: library("pyarrow", "arrow").CompressedInputStream(file, "zstd")),
}


def text_blocks(path: Path, progress: Progress, *, keeps_breaks: bool = False) -> Iterator[str]:
    """The file's text in blocks, none empty, of about BLOCK_BYTES that may end anywhere in a line."""
    blocks = _unpacked_blocks(path, progress)
    first = next(blocks, b"")
    if first.startswith(b"PK\3\4"):
        raise LoadError("it is a zip file, not text.\nUnpack it, or compress it with gzip.")
    # TextIOWrapper would do both steps, but it loses the text before a bad byte, and so the line's number.
    decoded = codecs.iterdecode(chain([first], blocks), json.detect_encoding(first))
    newlines, line = io.IncrementalNewlineDecoder(None, translate=not keeps_breaks), 1
    try:
        for text in filter(None, map(newlines.decode, decoded)):
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += newlines.decode(error.object[: error.start].decode(error.encoding, "replace"), True).count("\n")
        raise LoadError(
            f"line {line}: the bytes {error.object[error.start : error.end].hex(' ')} are not "
            f"{error.encoding.upper()} text.\nSave the file as UTF-8, or copy it again if it is cut off."
        ) from None


def line_blocks(blocks: Iterable[str], longest_line: int) -> Iterator[tuple[int, list[str]]]:
    """Whole lines, blank ones too, a block at a time, with the number of the first."""
    number, unfinished, size = 1, [], 0
    for block in blocks:
        lines = block.split("\n") if block.strip("\n") else ["", ""]
        unfinished.append(lines[0])
        if (size := size + len(lines[0])) > longest_line:
            raise too_long(number, longest_line)
        if len(lines) > 1:
            lines[0], size, unfinished = "".join(unfinished), len(lines[-1]), [lines.pop()]
            yield number, lines
            number += block.count("\n")
        else:
            require_unless_small(size)
    if size:
        unfinished = ["".join(unfinished)]
        yield number, unfinished


def too_long(line: int, limit: int) -> LoadError:
    return LoadError(
        f"line {line}: it is longer than the limit of {size_text(limit)}.\n"
        "Check that the file has line breaks, or split this line."
    )


def excerpt(text: str) -> str:
    return repr(text[:40]) + ("..." if len(text) > 40 else "")


def _unpacked_blocks(path: Path, progress: Progress) -> Iterator[bytes]:
    with path.open("rb") as file:
        packing, unpack = next(
            (each for magic, each in _UNPACKERS.items() if file.peek(8).startswith(magic)), ("", None)
        )
        stream, counted = unpack(file) if unpack else file, 0
        try:
            while block := stream.read(BLOCK_BYTES):
                progress.read(file.tell() - counted)
                counted = file.tell()
                yield block
        except EOFError:
            raise LoadError(f"the {packing} data is cut off.\nCopy or download the file again.") from None
        except (zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):  # bad compressed data is an OSError with no number
                raise
            raise LoadError(f"the {packing} data is corrupt ({error}).\nCopy or download the file again.") from None
