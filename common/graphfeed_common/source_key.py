"""The name under which equal requests find one server. It changes with the options, and with each source's files."""

import contextlib
import hashlib
import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphfeed_protos import PROTOCOL_VERSION

from .inputs import stat_stamp
from .load_request import LoadRequest, is_python

TU_FILE_NAME = re.compile(
    r"([^.].*)_(A|graph_indicator|(?:node|edge|graph)_(?:labels|attributes))\.txt(?:\.gz)?", re.IGNORECASE
)
TU_PLACES = ("*", "raw/*", "*/raw/*", "raw_cleaned/*", "*/raw_cleaned/*", "*/*")
OGB_INVERSE_EDGES = "add_inverse_edge.txt"  # the user's own, in a dataset that we do not know
_OGB_SIGNS = ("num-node-list.csv*", "num-node-dict.csv*", "edge_index_dict.npz", "graph-label.npz", "node-label.npz")
_OGB_PLACES = ("RELEASE_v*.txt", OGB_INVERSE_EDGES, "raw/*", "raw/*/*/*", "split/*/*", "split/*/*/*")
_OGB_FILE_NAME = re.compile(rf".*\.(csv|csv\.gz|npz)|split_dict\.pt|RELEASE_v.*|{OGB_INVERSE_EDGES}")
_PYG_NOTES = {"pre_transform.pt", "pre_filter.pt"}
_LMDB_FILE_NAME = re.compile(r"(?!lock\.mdb$).*\.(ase)?l?mdb", re.IGNORECASE)


def key_of(request: LoadRequest, extras: list[str]) -> str:
    code = [request.scope_of_code(spec)[1] for spec in request.preprocess]
    code += [source.location for source in request.sources if is_python(source.location)]
    sources = [
        replace(
            source,
            location=source.location if is_python(source.location) else os.path.abspath(source.location),
            is_named=False,
        )
        for source in request.sources
    ]
    paths = [path for source in sources if not is_python(source.location) for path in source.files()]
    paths += [code_file(spec.rpartition(":")[0]) for spec in code]
    options = [*request.data_arguments(), "--"]
    facts = [PROTOCOL_VERSION, sources, options, extras, code and os.getcwd(), [*_stamps(paths)]]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def code_file(place: str) -> Path:
    if not place.lower().endswith(".py"):
        with contextlib.suppress(ImportError, ValueError):
            top, *rest = place.split(".")  # finding a submodule would import its package
            spec = importlib.util.find_spec(top)
            packages = spec.submodule_search_locations or () if spec else ()
            # The server looks in the current folder first, whether or not we do.
            for module in (Path(package, *rest) for package in [os.path.abspath(top), *packages]):
                for file in (module / "__init__.py", module.with_suffix(".py")):
                    if file.is_file():
                        return file
            if spec and spec.origin:
                return Path(spec.origin)
    return Path(place).absolute()


def _stamps(paths: list[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        with contextlib.suppress(OSError):  # the server will say what is wrong with it
            for file in files_read_in(path):
                yield str(file), stat_stamp(file.stat())


def files_read_in(path: Path) -> list[Path]:
    return sorted(_data_files(path)) if path.is_dir() else [path]


def _data_files(folder: Path) -> set[Path]:
    """Those that its reader opens, and not what a job writes among them. The formats go in the server's order."""
    if (manifest := folder / "manifest.json").is_file():
        return _with_named_files(manifest)
    nearby = {path for place in TU_PLACES for path in folder.glob(place)}
    tu_parts = {path: match[2].lower() for path in nearby if (match := TU_FILE_NAME.fullmatch(path.name))}
    if {"a", "graph_indicator"} & set(tu_parts.values()):
        found = set(tu_parts)
    elif is_ogb_folder(folder):
        found = {path for place in _OGB_PLACES for path in folder.glob(place) if _OGB_FILE_NAME.fullmatch(path.name)}
    else:
        found = set(processed_files(folder)) or _shards(folder, nearby) or nearby
    return set(filter(Path.is_file, found))


def _with_named_files(listing: Path) -> set[Path]:
    named = set(listing.read_text(errors="replace").split('"'))
    return {listing, *(path for path in listing.parent.iterdir() if path.name in named and path.is_file())}


def _shards(folder: Path, nearby: set[Path]) -> set[Path]:
    """Hugging Face's files, and LMDB's without their locks, which every opener touches."""
    if (folder / "dataset_dict.json").is_file():
        states, found = list(folder.glob("*/state.json")), {folder / "dataset_dict.json"}
    elif (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        states, found = [folder / "state.json"], set()
    else:
        return {*folder.rglob("*.parquet"), *(path for path in nearby if _LMDB_FILE_NAME.fullmatch(path.name))}
    # `map` leaves Arrow files of its own there.
    return found.union(*({state.with_name("dataset_info.json"), *_with_named_files(state)} for state in states))


def is_ogb_folder(folder: Path) -> bool:
    """A data.npz says too little: a PyG dataset's raw/ may have one too."""
    return any(any(folder.glob(f"raw/{sign}")) for sign in _OGB_SIGNS)


def processed_files(folder: Path) -> list[Path]:
    """The .pt files that hold a PyG dataset's graphs, given its processed folder or its root. Otherwise none."""
    places = [folder, folder / "processed"]
    # Planetoid and others put a folder of their own into the root.
    inner = [name for name in _names_in(folder) if name != "raw"]
    places += [folder / inner[0] / "processed"] if len(inner) == 1 else []
    for place in places:
        names = set(_names_in(place))
        saved = {name for name in names if name.endswith(".pt")}
        if saved & _PYG_NOTES or (saved and saved == names and place.resolve().name == "processed"):
            return [place / name for name in saved - _PYG_NOTES]
    return []


def _names_in(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
