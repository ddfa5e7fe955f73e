"""The table of formats. To add one, write a module with a `read(path, sink, progress)`, and give it a row."""

import stat
from functools import partial
from pathlib import Path

from graphfeed_common.load_request import PACKED
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from .atoms import FORMATS as ATOMS
from .downloads import FORMATS as DOWNLOADS
from .folder_advice import sources_in
from .format import Format, suffix_of
from .json_file import is_json, read_json
from .numpy_files import read_npy, read_npz
from .places import head_of
from .pt import is_pickle, read_pickles
from .python.reader import read_trusted_pickles, trusted_loads
from .stores import FORMATS as STORES
from .tables import FORMATS as TABLES
from .text import GZIP_MAGIC, PACKINGS
from .tu.reader import is_tu_folder, read_tu

_OF_PYTHON = (
    Format(".pt, .pkl", read_pickles, (".pt", ".pth", ".pkl", ".pickle"), is_pickle, read_trusted=read_trusted_pickles),
    Format(".npz", read_npz, (".npz",), read_trusted=partial(read_npz, loads=trusted_loads)),
    Format(".npy", read_npy, (".npy",), read_trusted=partial(read_npy, loads=trusted_loads)),
    Format(
        ".json, .jsonl", read_json, (".json", ".jsonl", ".ndjson"), is_json, packings=PACKINGS, is_slow_to_parse=True
    ),
)
FORMATS = (*_OF_PYTHON, Format("TU folders", read_tu, is_folder=is_tu_folder), *DOWNLOADS, *TABLES, *STORES, *ATOMS)


def format_of(path: Path) -> Format:
    found = path.stat()
    if stat.S_ISDIR(found.st_mode):
        return _format_of_folder(path)
    if not stat.S_ISREG(found.st_mode):
        raise LoadError("this is not a regular file.\nSave the data to a file, and name that.")
    head = head_of(path)
    if path.suffix.lower() == ".py":
        raise LoadError(f"say which object in it holds the samples.\nWrite {printable(path)}:NAME.")
    named = _format_by_name(path)
    # torch.save and json.dump take any name, such as data.h5. The reader of CSV sees to JSON itself.
    if named and named not in _OF_PYTHON and (is_pickle(head) or (is_json(head) and named not in TABLES)):
        named = None
    if head.startswith(GZIP_MAGIC) and not (named and ".gz" in named.packings):
        gzipped = ", ".join(f"{suffix}.gz" for each in FORMATS if ".gz" in each.packings for suffix in each.suffixes)
        raise LoadError(f"it is gzipped, and only {gzipped} are read that way.\nUnpack it with gunzip.")
    known = named or next((each for each in FORMATS if each.is_start and each.is_start(head)), None)
    if not known:
        raise _unknown("its format is not known")
    return known


def _format_by_name(path: Path) -> Format | None:
    suffix, packing = suffix_of(path), PACKED.search(path.name.lower())
    fitting = (each for each in FORMATS if not packing or packing[0] in (".gz", *each.packings))
    return next((each for each in fitting if suffix in each.suffixes), None)


def _is_readable(path: Path) -> bool:
    named = _format_by_name(path)
    return named is not None and (".gz" in named.packings or path.suffix.lower() != ".gz")


def _unknown(problem: str, other_remedy: str = "") -> LoadError:
    return LoadError(
        f"{problem}: graphfeed reads {', '.join(each.name for each in FORMATS)} and packs.\n"
        f"For anything else, read it in a Python function, and name that as FILE.py:NAME.{other_remedy}"
    )


def _format_of_folder(folder: Path) -> Format:
    for each in FORMATS:
        if each.is_folder and each.is_folder(folder):
            return each
    if sources := sources_in(folder, _is_readable):
        quoted = " or ".join(f"'{source}'" for source in sources)
        raise LoadError(f"this folder is not a dataset by itself.\nName the data in it: {printable(quoted)}.")
    raise _unknown(
        "this folder holds no data in a known format",
        " If `pack` was interrupted before it wrote manifest.json, run it again.",
    )
