"""Picks the reader for a path."""

import stat
from collections.abc import Callable
from pathlib import Path

from graphfeed_protos.errors import LoadError

from ..progress import Progress
from .json_file import read_json
from .numpy_files import read_npy, read_npz
from .pt.reader import is_torch_file, read_pickles
from .samples import Sink
from .tu.reader import is_tu_folder, read_tu

Reader = Callable[[Path, Sink, Progress], None]
_BY_SUFFIX = {
    **dict.fromkeys([".pt", ".pth", ".pkl", ".pickle"], read_pickles),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    ".npz": read_npz,
    ".npy": read_npy,
}
_KNOWN = "graphfeed reads .pt, .pkl, .npz, .npy, .json and .jsonl files, TU folders and packs"
_OTHERWISE = "For anything else, read it in a Python function, and name that as FILE.py:NAME."


def reader_for(path: Path) -> Reader:
    found = path.stat()
    if stat.S_ISDIR(found.st_mode):
        if is_tu_folder(path):
            return read_tu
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
    if head.startswith(b"\x1f\x8b") and known is not read_json:
        raise LoadError("it is gzipped, and only .json.gz and .jsonl.gz are read that way.\nUnpack it with gunzip.")
    if known:
        return known
    if is_torch_file(head) or head.startswith(b"\x80"):
        return read_pickles
    if head.lstrip()[:1] in (b"{", b"["):
        return read_json
    raise LoadError(f"its format is not known: {_KNOWN}.\n{_OTHERWISE}")


def size_of(path: Path) -> int:
    """0 for what is missing; the reader will say so."""
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())
