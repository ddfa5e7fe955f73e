"""HDF5 and LMDB."""

from ..format import Format

FORMATS: tuple[Format, ...] = ()
