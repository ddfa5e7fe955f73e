"""Extended XYZ. ASE parses each frame, and we find the frames.

ASE's own search reads the file twice, and takes a blank line for its end.
"""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError

from ...memory import OutOfMemoryError, require_unless_small
from ...progress import Progress
from ..extras import library
from ..samples import BadSample, Sink, damaged
from ..text import excerpt
from .structure import add_structures, describe, sample_of
from .text_file import lines_of

_COUNT = re.compile(r"\s*[0-9]{1,12}\s*")
_KEY = re.compile(r"""(?:^|\s)["']?[^\s=(]+\s*=""")
_OWN_KEYS = re.compile(r"(?i)(?<!\S)(?:lattice|properties|pbc)(?=\s*=)")
_PAIR = re.compile(r"""(?:^|\s)([\w.-]+)=["']?(-?[0-9]+|[TF])["']?(?=\s|$)""")  # which ASE makes an int or a bool
_FORMULA = re.compile(r"(?i).*(smiles|formula|element|symbol|species|name|type)")  # F is fluorine here
_PLAIN_COLUMNS = "species:S:1:pos:R:3"
_BYTES_PER_LINE = 1000  # while ASE parses it


class _BadFrame(Exception):
    pass


def read_extxyz(path: Path, sink: Sink, progress: Progress) -> None:
    parser = _Parser(sink)
    add_structures(sink, (parser.sample(*frame) for frame in _frames(lines_of(path, progress))))


def _frames(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """Each one's lines, with the number of the first."""
    number, start, frame = 0, 0, list[str]()
    for line in lines:
        number += 1
        if frame and line.lstrip().startswith("VEC"):  # a cell, in another dialect
            frame.append(line)
        elif line.strip():
            if not _COUNT.fullmatch(line):
                after = f" after the frame at line {start}" * bool(frame)
                raise LoadError(
                    f"line {number}: a frame's number of atoms should stand here{after}, and not {excerpt(line)}.\n"
                    "Correct the count, or remove what is not part of a frame."
                )
            if frame:
                yield start, frame
            start, frame = number, [line, *_body(lines, int(line), number)]
            number += len(frame) - 1
    if frame:
        yield start, frame


def _body(lines: Iterator[str], atoms: int, number: int) -> list[str]:
    try:
        require_unless_small(atoms * _BYTES_PER_LINE)
    except OutOfMemoryError:
        raise LoadError(f"line {number}: a frame of {atoms:,} atoms does not fit in memory.\nCheck it.") from None
    if len(body := list(islice(lines, atoms + 1))) <= atoms:
        raise damaged(f"the frame at line {number} has {max(len(body) - 1, 0)} of its {atoms} atoms")
    return body


class _Parser:
    def __init__(self, sink: Sink) -> None:
        self._extxyz, self._sink = library("ase.io.extxyz", "ase"), sink
        self._texts: set[str] = set()  # the keys that have had such a value as 007

    def sample(self, number: int, lines: list[str]) -> Any:
        def info_in(comment: str) -> dict[str, Any]:
            info = self._info_in(comment)
            self._check_columns(info.get("Properties", _PLAIN_COLUMNS), lines[2 : 2 + int(lines[0])], number + 2)
            return info

        try:
            if not lines[1].strip():  # ASE does not ask then
                info_in("")
            text = io.StringIO("\n".join(lines))
            return sample_of(next(self._extxyz.read_xyz(text, 0, properties_parser=info_in)))
        except _BadFrame as error:
            return BadSample(str(error))
        except MemoryError:
            raise
        except Exception as error:  # ASE has no error of its own for a bad value
            return BadSample(f"ASE cannot read the frame at line {number} ({describe(error)}).")

    def _info_in(self, comment: str) -> dict[str, Any]:
        if not _KEY.search(comment):  # a title, each of whose words ASE would make a key
            return {"comment": comment}
        # ASE knows these in one spelling only, and GPUMD writes others.
        comment = _OWN_KEYS.sub(lambda key: key[0].lower() if key[0].lower() == "pbc" else key[0].title(), comment)
        info: dict[str, Any] = self._extxyz.key_val_str_to_dict(comment)
        for key, word in _PAIR.findall(comment):
            value = info.get(key)
            is_id = word.isdigit() and word[0] == "0" and len(word) > 1
            if value is not None and (key in self._texts or is_id or (word in "TF" and _FORMULA.fullmatch(key))):
                self._texts.add(key)
                info[key] = word
            elif word.lstrip("-").isdigit() and "energy" in key.lower() and isinstance(value, np.integer):
                info[key] = float(value)
        return info

    def _check_columns(self, properties: str, atoms: list[str], number: int) -> None:
        """ASE would put the atoms at the origin, ignore further columns, or believe any number of them."""
        parts = properties.split(":")
        names, width = set(parts[::3]), sum(map(int, parts[2::3]))
        if names.isdisjoint(["pos", "positions"]) or names.isdisjoint(["species", "symbols", "Z", "numbers"]):
            raise _BadFrame(f"line {number - 1}: its Properties do not name both species and pos.")
        widths = list(map(len, map(str.split, atoms)))
        if set(widths) == {width}:
            return
        if min(widths, default=0) == max(widths, default=0) > width:
            self._sink.warn(
                f"the atoms have {widths[0]} columns, and only the first {width} are read. To keep the others, name "
                f"them in each frame's second line, as in Properties={_PLAIN_COLUMNS}:forces:R:3."
            )
        elif wrong := [at for at, each in enumerate(widths) if each != width]:
            at = wrong[0]
            raise _BadFrame(f"line {number + at} has {widths[at]} columns in place of {width}: {excerpt(atoms[at])}.")
        elif not atoms and width > _BYTES_PER_LINE:
            raise _BadFrame(f"line {number - 1}: it names {width} columns for no atoms.")
