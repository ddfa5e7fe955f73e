"""HDF5 and LMDB."""

from functools import partial

from ..format import Format
from .hdf5 import is_hdf5, read_hdf5
from .lmdb_file import is_lmdb
from .lmdb_pickles import is_lmdb_folder, read_lmdb

FORMATS: tuple[Format, ...] = (
    Format("HDF5", read_hdf5, (".h5", ".hdf5"), is_hdf5, read_trusted=partial(read_hdf5, trusts=True)),
    Format("LMDB", read_lmdb, (".lmdb", ".mdb"), is_lmdb, is_lmdb_folder, read_trusted=partial(read_lmdb, trusts=True)),
)
