"""Opens text as people save it: gzipped or not, in any Unicode encoding, with any line ending."""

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

BLOCK_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
UNPACKERS: dict[bytes, Callable[[Any], Any]] = {GZIP_MAGIC: gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_OTHER_PACKINGS = {b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"PK\x03\x04": "zip"}


def text_blocks(path: Path, progress: Progress) -> Iterator[str]:
    """The file's text in blocks, none empty, of about BLOCK_BYTES that may end anywhere in a line."""
    blocks = _unpacked_blocks(path, progress)
    first = next(blocks, b"")
    for magic, packing in _OTHER_PACKINGS.items():
        if first.startswith(magic):
            raise LoadError(f"it is a {packing} file, not text.\nUnpack it, or compress it with gzip.")
    # TextIOWrapper would do both steps, but it loses the text before a bad byte, and so the line's number.
    decoded = codecs.iterdecode(chain([first], blocks), json.detect_encoding(first))
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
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
            raise LoadError(
                f"line {number}: it is longer than the limit of {size_text(longest_line)}.\n"
                "Check that the file has line breaks, or split this line."
            )
        if len(lines) > 1:
            lines[0], size, unfinished = "".join(unfinished), len(lines[-1]), [lines.pop()]
            yield number, lines
            number += block.count("\n")
        else:
            require_unless_small(size)
    if size:
        unfinished = ["".join(unfinished)]
        yield number, unfinished


def excerpt(text: str) -> str:
    return repr(text[:40]) + ("..." if len(text) > 40 else "")


def _unpacked_blocks(path: Path, progress: Progress) -> Iterator[bytes]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        counted = 0
        try:
            while block := stream.read(BLOCK_BYTES):
                progress.read(file.tell() - counted)
                counted = file.tell()
                yield block
        except EOFError:
            raise LoadError("the gzip data is cut off.\nCopy or download the file again.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise LoadError(f"the gzip data is corrupt ({error}).\nCopy or download the file again.") from None
