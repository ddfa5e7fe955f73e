"""Folders as OGB and PyG leave them."""

from functools import partial

from graphfeed_common.source_key import is_ogb_folder

from ..format import Format
from ..pt import read_pickles
from ..python.reader import read_trusted_pickles
from .ogb_folder import read_ogb
from .pyg_folder import is_pyg_folder, read_pyg

# OGB first: once PyG has loaded one of its datasets, the folder is both, and only OGB's files have the splits.
FORMATS = (
    Format("OGB folders", read_ogb, is_folder=is_ogb_folder),
    Format(
        "PyG folders",
        partial(read_pyg, read_file=read_pickles),
        is_folder=is_pyg_folder,
        read_trusted=partial(read_pyg, read_file=read_trusted_pickles),
    ),
)
