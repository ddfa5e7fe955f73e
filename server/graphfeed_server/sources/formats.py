"""Picks the reader for a path."""

import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from graphfeed_protos.errors import LoadError

from ..progress import Progress
from .jsonfile import read_json
from .npz import read_npy, read_npz
from .pickles import is_torch_file, read_pickles
from .samples import Sink
from .tu import is_tu_folder, read_tu


class Format(NamedTuple):
    read: Callable[[Path, Sink, Progress], None]
    holds_tensors: bool  # rather than numpy arrays, as --preprocess sees them


PICKLES = Format(read_pickles, True)
_JSON = Format(read_json, False)
_BY_SUFFIX = {
    **dict.fromkeys([".pt", ".pth", ".pkl", ".pickle"], PICKLES),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _JSON),
    ".npz": Format(read_npz, False),
    ".npy": Format(read_npy, False),
}
_KNOWN = "graphfeed reads .pt, .pkl, .npz, .npy, .json and .jsonl files, TU folders and packs"
_OTHERWISE = "For anything else, read it in a Python function, and name that as FILE.py:NAME."


def format_of(path: Path) -> Format:
    found = path.stat()
    if stat.S_ISDIR(found.st_mode):
        if is_tu_folder(path):
            return Format(read_tu, True)
        raise LoadError(
            "this folder is neither a pack (it has no manifest.json) nor TU text files (it has no *_A.txt).\n"
            f"Name a file in it, or a quoted glob such as '{path}/*.pt'. If `pack` was interrupted, run it again."
        )
    if not stat.S_ISREG(found.st_mode):
        raise LoadError("this is not a regular file.\nSave the data to a file, and name that.")
    if not found.st_size:
        raise LoadError("the file is empty.\nCopy or save it again.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".py":
        raise LoadError(f"say which object in it holds the samples.\nWrite {path}:NAME.")
    with path.open("rb", buffering=0) as file:
        head = file.read(32)
    if head.startswith(b"version https://git-lfs"):
        raise LoadError("this is a Git LFS pointer, not the data.\nRun `git lfs pull`.")
    known = _BY_SUFFIX.get(suffix)
    if head.startswith(b"\x1f\x8b") and known is not _JSON:
        raise LoadError("it is gzipped, and only .json.gz and .jsonl.gz are read that way.\nUnpack it with gunzip.")
    if known:
        return known
    if is_torch_file(head) or head.startswith(b"\x80"):
        return PICKLES
    if head.lstrip()[:1] in (b"{", b"["):
        return _JSON
    raise LoadError(f"its format is not known: {_KNOWN}.\n{_OTHERWISE}")


def size_of(path: Path) -> int:
    """0 for what is missing; the reader will say so."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
