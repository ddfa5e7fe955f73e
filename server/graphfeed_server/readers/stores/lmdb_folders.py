"""The files that an LMDB source stands for: itself, a folder's data.mdb, or a folder's shards."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from graphfeed_common.roles import split_in
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..chunks import Sized, add_sized
from ..layouts import add_parts
from ..layouts.rows import listed
from ..places import check_not_versions, naming
from ..samples import Sink
from .names import are_consecutive, in_order, series_of

_DATA = "data.mdb"
_SIZE = re.compile(r"[0-9][kKM](?![a-zA-Z0-9])")  # train_10k
SamplesIn = Callable[[Path, Sink], Iterator[Sized]]


def holds_shards(folder: Path, suffix: str) -> bool:
    return bool(_shards_in(folder, suffix))


def is_environment(folder: Path) -> bool:
    return (folder / _DATA).is_file()


def add_shards(source: Path, suffix: str, samples_in: SamplesIn, sink: Sink) -> None:
    if not source.is_dir() or is_environment(source):
        return add_sized(sink, samples_in(_file_of(source), sink))
    series = defaultdict(list)
    for name in sorted(_shards_in(source, suffix)):
        series[series_of(name[: -len(suffix)]).replace("0", "").strip("_-.")].append(name)
    for names in series.values():
        check_not_versions([source / name for name in names], source)
    readers = {stem: partial(_add_series, source, names, samples_in) for stem, names in series.items()}
    remedy = f"Name one of them, or to join them, '{printable(source)}/*{suffix}'."
    if len(readers) > 1 and not all(map(split_in, readers)):
        raise LoadError(
            f"its files ({listed(names[0] for names in series.values())}) may not be one dataset.\n{remedy}"
        )
    for names in series.values():
        if len(names) > 1 and all(map(_SIZE.search, names)):
            raise LoadError(f"its files ({listed(names)}) look like subsets of one dataset.\n{remedy}")
    readers.popitem()[1](sink) if len(readers) == 1 else add_parts(dict(readers), sink)


def _add_series(folder: Path, names: list[str], samples_in: SamplesIn, sink: Sink) -> None:
    def samples() -> Iterator[Sized]:
        for name in in_order(names):
            with naming(folder / name, folder):
                yield from samples_in(_file_of(folder / name), sink)

    if not are_consecutive(names):
        sink.warn(
            f"the numbers of its files ({listed(in_order(names))}) have gaps, so a shard may be missing. "
            "If these are all, name them with a quoted glob."
        )
    add_sized(sink, samples())


def _shards_in(folder: Path, suffix: str) -> list[str]:
    return [path.name for path in folder.iterdir() if path.suffix.lower() == suffix and path.name[0] != "."]


def _file_of(path: Path) -> Path:
    return path / _DATA if path.is_dir() else path
