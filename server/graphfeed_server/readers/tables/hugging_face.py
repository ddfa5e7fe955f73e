"""Reads Hugging Face's folders: what `save_to_disk` wrote, and the Parquet files of a downloaded dataset."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from graphfeed_common.roles import split_in
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..format import Reader
from ..layouts import add_parts
from ..layouts.rows import listed
from ..layouts.top_level import PartReaders
from ..places import head_of, naming
from ..samples import Sink
from .arrow_files import read_arrow, read_parquet

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"
_SHARD_OF_TOTAL = re.compile(r"(.+)-([0-9]{5})-of-([0-9]{5})(-\w+)?")  # older uploads end in a hash
_SHARD_IN_SPLIT_FOLDER = re.compile(r"[0-9]{4,5}")
_OR_GLOB = "or name the files that you want with a quoted glob."


def is_saved_folder(folder: Path) -> bool:
    return (folder / _SPLITS).is_file() or ((folder / _STATE).is_file() and (folder / _INFO).is_file())


def read_saved_folder(folder: Path, sink: Sink, progress: Progress) -> None:
    if not (folder / _SPLITS).is_file():
        return _read_files(folder, _saved_files(folder, folder), read_arrow, progress, sink)
    splits = _paths_in(folder, folder / _SPLITS, "splits")
    files = {split.name: _saved_files(folder, split) for split in splits}
    add_parts({name: partial(_read_files, folder, own, read_arrow, progress) for name, own in files.items()}, sink)


def _saved_files(root: Path, folder: Path) -> list[Path]:
    """Only those that its state lists, since `map` leaves files of its own beside them."""
    return _paths_in(root, _existing(root, folder / _STATE), "_data_files")


def _paths_in(root: Path, listing: Path, key: str) -> list[Path]:
    shown = printable(listing.relative_to(root))
    try:
        saved: dict[str, Any] = json.loads(listing.read_bytes())
        names = [each if key == "splits" else each["filename"] for each in saved[key]]
        are_inside = all(Path(name).name == name and name not in ("", "..") and "\0" not in name for name in names)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LoadError(
            f"{shown} is not as save_to_disk writes it.\n"
            "Copy or save the folder again, or read it in a Python function, and name that as FILE.py:NAME."
        ) from None
    if not are_inside:
        raise LoadError(f"{shown} names something outside its folder.\nSave the dataset again with save_to_disk.")
    if saved.get("_indices_data_files") or saved.get("_indices_files"):
        raise LoadError(
            f"{shown} selects rows by a table of indices, as early versions of datasets did.\n"
            "Load it with such a version, and save dataset.flatten_indices()."
        )
    return [_existing(root, listing.parent / name) for name in names]


def _existing(root: Path, path: Path) -> Path:
    if not path.exists():
        raise LoadError(f"{printable(path.relative_to(root))} is missing.\nCopy or save the folder again.")
    return path


class _Shard(NamedTuple):
    config: Path  # the folder that holds its dataset's splits
    split: str  # "" if the source is the folder of one split
    number: int
    total: int  # 0 if its name does not say
    path: Path


def is_parquet_folder(folder: Path) -> bool:
    """Only if each file's split is clear. Otherwise the user is shown the globs to choose from."""
    nearby = (path for depth in range(3) for path in folder.glob("*/" * depth + "*.parquet"))
    return any(_shards_among(nearby, folder)) and all(_shards_among(folder.rglob("*.parquet"), folder))


def read_parquet_folder(folder: Path, sink: Sink, progress: Progress) -> None:
    shards = sorted(filter(None, _shards_among(folder.rglob("*.parquet"), folder)))
    if len(configs := sorted({shard.config for shard in shards})) > 1:
        raise LoadError(
            f"it holds several configs ({listed(config.relative_to(folder) for config in configs)}).\n"
            f"Name the folder of one, such as {printable(configs[-1])}, {_OR_GLOB}"
        )
    splits = defaultdict(list)
    for shard in shards:
        splits[shard.split].append(shard)
    readers: PartReaders = {name: partial(_read_shards, folder, own, progress) for name, own in splits.items()}
    readers[""](sink) if list(readers) == [""] else add_parts(readers, sink)


def _shards_among(paths: Iterable[Path], folder: Path) -> Iterable[_Shard | None]:
    """None for a file whose name shows no split."""
    for path in paths:
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue
        if named := _SHARD_OF_TOTAL.fullmatch(path.stem):
            number, total = int(named[2]), int(named[3])
            if path.parent != folder and split_in(path.parent.name) and not split_in(named[1]):
                yield _Shard(path.parent.parent, path.parent.name, number, total, path)  # train/data-00000-of-00002
            else:
                yield _Shard(path.parent, named[1], number, total, path)
        elif not _is_numbered(path):
            yield _Shard(path.parent, path.stem, 0, 1, path) if split_in(path.stem) else None
        elif path.parent == folder:
            yield _Shard(folder, "", int(path.stem), 0, path)
        else:
            yield _Shard(path.parent.parent, path.parent.name, int(path.stem), 0, path)


def _is_numbered(path: Path) -> bool:
    """2020.parquet is a year, unless shards with a leading zero lie beside it."""
    is_number = bool(_SHARD_IN_SPLIT_FOLDER.fullmatch(path.stem))
    return is_number and (path.stem[0] == "0" or path.with_stem("1".zfill(len(path.stem))).exists())


def _read_shards(folder: Path, shards: list[_Shard], progress: Progress, sink: Sink) -> None:
    numbers, totals = [shard.number for shard in shards], {shard.total for shard in shards}
    if len(totals) > 1 or len(set(numbers)) < len(numbers):
        raise LoadError(
            f"its files ({listed(shard.path.name for shard in shards)}) are of more than one series.\n"
            f"Remove the old ones, {_OR_GLOB}"
        )
    total = totals.pop() or numbers[-1] + 1
    first = int(numbers[0] > 0 and numbers[-1] == total)  # a few datasets count from 1
    if missing := sorted(set(range(first, first + total)) - set(numbers)):
        raise LoadError(
            f"shard {listed(missing)} of {total} is missing beside {printable(shards[0].path.relative_to(folder))}.\n"
            f"Download the rest, {_OR_GLOB}"
        )
    _read_files(folder, [shard.path for shard in shards], read_parquet, progress, sink)


def _read_files(folder: Path, paths: list[Path], read: Reader, progress: Progress, sink: Sink) -> None:
    for path in paths:
        with naming(path, folder):
            head_of(path)
            read(path, sink, progress)
