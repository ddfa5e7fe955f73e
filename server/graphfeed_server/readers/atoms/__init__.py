"""Structures, through ASE."""

from ..format import Format
from .databases import is_aselmdb_folder, is_sqlite, read_aselmdb, read_sqlite
from .extxyz import read_extxyz
from .other_formats import KINDS, read_other
from .text_file import PACKINGS
from .trajectory import is_trajectory, read_trajectory

FORMATS: tuple[Format, ...] = (
    Format(".extxyz, .xyz", read_extxyz, (".extxyz", ".xyz"), packings=PACKINGS, is_slow_to_parse=True),
    Format(".traj", read_trajectory, (".traj",), is_trajectory),
    Format("ASE's .db", read_sqlite, (".db",), is_sqlite),
    Format(".aselmdb", read_aselmdb, (".aselmdb",), is_folder=is_aselmdb_folder),
    Format(
        ".cif, .pdb, .vasp and other files of structures",
        read_other,
        tuple(KINDS),
        packings=PACKINGS,
        is_slow_to_parse=True,
    ),
)
