"""The text formats of other programs, which ASE parses whole.

Its readers for these run nothing from a file, give all of its structures, and say which element each atom is.
"""

import io
import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from ...memory import require_unless_small
from ...progress import Progress
from ..extras import library
from ..format import suffix_of
from ..samples import Sink, damaged
from .structure import add_structures, reading, sample_of
from .text_file import lines_of


class _Kind(NamedTuple):
    name: str  # ASE's
    # ASE ignores an unfinished last frame. So the last line that starts with one of these must be followed by `end`.
    start: str = ""
    end: str = ""


KINDS = {
    ".cif": _Kind("cif"),
    ".pdb": _Kind("proteindatabank", "MODEL|ATOM|HETATM", "END"),
    ".gen": _Kind("gen"),
    ".xsf": _Kind("xsf"),
    **dict.fromkeys([".vasp", ".poscar", "poscar", "contcar"], _Kind("vasp")),
    **dict.fromkeys([".outcar", "outcar"], _Kind("vasp-out", r"-+ *(Ionic step|Iteration)", "General timing")),
    ".pwo": _Kind("espresso-out", "Program PWSCF", "JOB DONE"),
}
_LINES_PER_CHECK, _BYTES_PER_LINE = 100_000, 1000


def read_other(path: Path, sink: Sink, progress: Progress) -> None:
    kind, ase_io, lines = KINDS[suffix_of(path)], library("ase.io", "ase"), []
    for line in lines_of(path, progress):
        lines.append(line)
        if not len(lines) % _LINES_PER_CHECK:
            require_unless_small(len(lines) * _BYTES_PER_LINE)
    _check_end(lines, kind)
    text = "\n".join([*lines, ""])
    file = io.BytesIO(text.encode()) if kind.name == "cif" else io.StringIO(text)
    file.name = os.path.join(os.devnull, "none")  # VASP's readers open the files beside it, and here there are none
    with reading(f"it as {kind.name}"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        found = [sample_of(atoms) for atoms in ase_io.read(file, ":", kind.name, parallel=False) if len(atoms)]
    for message in (str(each.message) for each in caught if each.category is UserWarning):
        if message.startswith("Wrong number"):  # of values in the row of a CIF, and ASE leaves that atom out
            raise damaged(f"a row does not fit its table ({message[:200]})")
        sink.warn(f"ASE says of {path.name}: {message[:200]}")
    if not found:
        raise damaged(f"ASE finds no structure in it as {kind.name}")
    add_structures(sink, found)


def _check_end(lines: list[str], kind: _Kind) -> None:
    for number in range(len(lines), 0, -1) if kind.end else ():
        if (line := lines[number - 1].lstrip()).startswith(kind.end):
            return
        if re.match(kind.start, line):
            raise damaged(f"no {kind.end} follows line {number}")
