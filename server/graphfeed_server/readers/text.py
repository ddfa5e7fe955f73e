"""Opens text as people save it, and hands it on in one form: UTF-8 with line feeds."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from graphfeed_protos.errors import LoadError

from ..memory import require, size_text
from ..progress import Progress

BLOCK_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
_OTHER_PACKINGS = {b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"PK\x03\x04": "zip"}
_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class CountedFile(io.FileIO):
    """Reports the bytes that a buffered reader takes from the disk."""

    def __init__(self, path: Path, progress: Progress) -> None:
        super().__init__(path)
        self._progress = progress

    def readinto(self, buffer: Any) -> Any:
        count = super().readinto(buffer)
        self._progress.read(count or 0)
        return count


def text_blocks(path: Path, progress: Progress) -> Iterator[bytes]:
    """The file's text in blocks, none empty, of about BLOCK_BYTES that may end anywhere in a line."""
    blocks = _unpacked_blocks(path, progress)
    block = next(blocks, b"")
    for magic, packing in _OTHER_PACKINGS.items():
        if block.startswith(magic):
            raise LoadError(f"it is a {packing} file, not text.\nUnpack it, or compress it with gzip.")
    encoding = _encoding_of(block)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line = 1
    while True:
        try:
            text = decoder.decode(block, final=not block).encode()
        except UnicodeDecodeError as error:
            line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
            raise LoadError(
                f"line {line}: the bytes {error.object[error.start : error.end].hex(' ')} are not "
                f"{error.encoding.upper()} text.\nSave the file as UTF-8, or copy it again if it is cut off."
            ) from None
        if text:
            line += text.count(b"\n")
            yield text
        if not block:
            return
        block = next(blocks, b"")


def line_blocks(blocks: Iterable[bytes], max_line_bytes: int) -> Iterator[tuple[int, list[bytes]]]:
    """Whole lines, blank ones too, a block at a time, with the number of the first."""
    number = 1
    unfinished = bytearray()
    for block in blocks:
        lines = block.split(b"\n") if block.strip(b"\n") else [b"", b""]
        if len(unfinished) + len(lines[0]) > max_line_bytes:
            raise LoadError(
                f"line {number}: it is longer than the limit of {size_text(max_line_bytes)}.\n"
                "Check that the file has line breaks, or split this line."
            )
        unfinished += lines[0]
        if len(lines) > 1:
            lines[0], unfinished = bytes(unfinished), bytearray(lines.pop())
            yield number, lines
            number += block.count(b"\n")
        else:
            require(len(unfinished))
    if unfinished:
        yield number, [bytes(unfinished)]


def excerpt(text: str) -> str:
    return repr(text[:40]) + ("..." if len(text) > 40 else "")


def _unpacked_blocks(path: Path, progress: Progress) -> Iterator[bytes]:
    with io.BufferedReader(CountedFile(path, progress), BLOCK_BYTES) as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        try:
            while block := stream.read(BLOCK_BYTES):
                yield block
        except EOFError:
            raise LoadError("the gzip data is cut off.\nCopy or download the file again.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise LoadError(f"the gzip data is corrupt ({error}).\nCopy or download the file again.") from None


def _encoding_of(start: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # Our formats all begin with an ASCII character, so its zero bytes give a wide encoding away.
    match [byte != 0 for byte in start[:4]]:
        case [False, False, False, True]:
            return "utf-32-be"
        case [True, False, False, False]:
            return "utf-32-le"
        case [False, True, *_]:
            return "utf-16-be"
        case [True, False, *_]:
            return "utf-16-le"
    return "utf-8"
