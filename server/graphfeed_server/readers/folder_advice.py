"""Finds what a user who named a plain folder may have meant."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from graphfeed_common.source_key import is_ogb_folder

from .downloads.pyg_folder import is_pyg_folder

# What PyG, Hugging Face and others write beside the data, hidden files, and what an interrupted `pack` leaves.
_NOT_DATA = re.compile(
    r"pre_(transform|filter)\.pt|((dataset_)?(info|dict)|state|config|meta(data)?)\.json|\..*|[0-9a-f]{12}-.*\.npy"
    r"|lock\.mdb|split_dict\.pt"
)
_PLACES = ("processed/*", "*", "*/processed/*", "*/*")
_WILDCARDS = ("*", "[0-9]*", "[!p]*", "*[!mr]")  # the later ones miss pre_transform.pt and pre_filter.pt
_SIGNS_OF_DATASETS = ("dataset_dict.json", "dataset_info.json", "data.mdb")
_MOST_ADVISED = 4


def sources_in(folder: Path, is_readable: Callable[[Path], bool]) -> list[str]:
    """Paths and globs that match the data files, and nothing else."""
    if packs := sorted(str(manifest.parent) for manifest in folder.glob("*/manifest.json")):
        return packs[:_MOST_ADVISED]
    if (whole := folder.resolve()).name in ("raw", "split") and is_ogb_folder(whole.parent):
        return [str(whole.parent)]
    for place in _PLACES:
        if place.startswith("*/") and (
            datasets := list(islice(filter(_is_dataset, sorted(folder.glob("[!.]*"))), _MOST_ADVISED))
        ):
            return list(map(str, datasets))
        paths = (path for path in folder.glob(place) if not _NOT_DATA.fullmatch(path.name))
        if files := [path for path in paths if is_readable(path) and path.is_file()]:
            numbered = _sources(files, lambda name: re.sub(r"\d+", "\0", name))
            by_suffix = _sources(files, lambda name: re.sub(r".*?(?=\.\w+(\.gz)?$)", "\0", name, count=1))
            return (numbered if 0 < len(numbered) <= _MOST_ADVISED else by_suffix or numbered)[:_MOST_ADVISED]
    return []


def _is_dataset(path: Path) -> bool:
    return any((path / sign).exists() for sign in _SIGNS_OF_DATASETS) or is_ogb_folder(path) or is_pyg_folder(path)


def _sources(files: Iterable[Path], blanked: Callable[[str], str]) -> list[str]:
    """One for each series of files, the longest first. `blanked` puts a NUL where the names in a series differ."""
    series = defaultdict(set)
    for path in files:
        series[path.parent, blanked(path.name)].add(str(path))
    sources = []
    for (parent, name), members in sorted(series.items(), key=lambda item: (-len(item[1]), item[0])):
        template = glob.escape(os.path.join(parent, name).removeprefix("./"))
        patterns = (template.replace("\0", wildcard) for wildcard in _WILDCARDS)
        exact = (pattern for pattern in patterns if set(glob.glob(pattern)) == members)
        sources.append(min(members) if len(members) == 1 else next(exact, ""))
    return list(filter(None, sources))
