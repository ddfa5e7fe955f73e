"""Structures, through ASE."""

from functools import partial

from ..format import Format
from ..text import PACKINGS
from .databases import is_aselmdb_folder, is_sqlite, read_aselmdb, read_sqlite
from .extxyz import read_extxyz
from .other_formats import KINDS, read_other
from .trajectory import is_trajectory, read_trajectory

_Structures = partial(Format, gives_structures=True)
_Text = partial(_Structures, packings=PACKINGS, is_slow_to_parse=True)
FORMATS: tuple[Format, ...] = (
    _Text(".extxyz, .xyz", read_extxyz, (".extxyz", ".xyz")),
    _Structures(".traj", read_trajectory, (".traj",), is_trajectory),
    _Structures("ASE's .db", read_sqlite, (".db",), is_sqlite),
    _Structures(".aselmdb", read_aselmdb, (".aselmdb",), is_folder=is_aselmdb_folder),
    _Text(".cif, .pdb, .vasp and other files of structures", read_other, tuple(KINDS)),
)
