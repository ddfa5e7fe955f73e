"""Reads the processed files of a PyG dataset: one joined file, or a file for each graph, and either for each split."""

import glob
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from graphfeed_common.roles import Role, has
from graphfeed_common.source_key import processed_files
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..chunks import CHUNK_BYTES, Chunker
from ..format import Reader
from ..layouts import Layout, Objects, add_parts
from ..layouts.rows import is_array
from ..layouts.sorting import Sorter
from ..places import check_not_versions, naming
from ..pt import read_pickles, small_graph
from ..samples import Graph, LateTensor, Sink, TensorArray, as_array, bytes_of

_NUMBERED = re.compile(r"(.*?)([0-9]+)([^0-9]*)", re.DOTALL)
_SIMPLE_VALUES = {LateTensor, TensorArray, int, float, bool, str, type(None)}


def is_pyg_folder(folder: Path) -> bool:
    return bool(_parts_in(folder))


def read_pyg(folder: Path, sink: Sink, progress: Progress, read_file: Reader) -> None:
    readers = {
        name: partial(_read_part, folder, files, read_file, progress) for name, files in _parts_in(folder).items()
    }
    readers[""](sink) if "" in readers else add_parts(dict(readers), sink)


def _parts_in(folder: Path) -> dict[str, list[Path]]:
    """The files of each split, or under "", of the only dataset. Empty if they could be several datasets."""
    series = defaultdict(list)
    for path in processed_files(folder):
        numbered = _NUMBERED.fullmatch(path.stem)
        series[f"{numbered[1]}/{numbered[3]}" if numbered else path.stem].append(path)
    if len(series) == 1:
        return {"": series.popitem()[1]}
    parts = {}
    for name, files in sorted(series.items()):
        words = [word for word in re.split(r"[\W_]", name) if has(word, Role.SPLIT)]
        if len(words) != 1 or words[0] in parts:
            return {}
        parts[words[0]] = files
    return parts


def _read_part(folder: Path, files: list[Path], read_file: Reader, progress: Progress, sink: Sink) -> None:
    layout = Layout.of(sink)
    for path in files:  # as a job leaves one that is killed while it writes
        if not path.stat().st_size:
            raise LoadError(f"{printable(path.relative_to(folder))}: the file is empty.\nProcess the dataset again.")
    if len(files) == 1:
        with naming(files[0], folder):  # without `on_top`, graphfeed.load gets the graphs and not (data, slices)
            return read_file(files[0], replace(layout, on_top=None), progress)
    graphs = _OneFromEach(layout)
    catching = replace(layout, on_top=graphs.take)
    for count, path in enumerate(_in_order(files, folder, sink), 1):
        with naming(path, folder):
            if read_file is read_pickles and (graph := small_graph(path, progress)) is not None:
                graphs.take(graph, Objects(are_as_saved=True))
            else:
                read_file(path, catching, progress)
            if graphs.count != count:  # data_v1.pt and data_v2.pt may well hold the same graphs
                raise LoadError(
                    "it holds several graphs, so the numbered files could be chunks or versions of the dataset.\n"
                    f"Name one file, or join them all with '{_pattern_for(path)}'."
                )
    graphs.chunker.flush()


class _OneFromEach:
    """Takes each file's object as one sample. Small graphs go on in chunks, which is several times as fast."""

    def __init__(self, layout: Layout) -> None:
        self.count = 0
        self._layout, self.chunker = layout, Chunker(layout)

    def take(self, top: Any, objects: Objects) -> None:
        if type(top) is list or Sorter(objects.look).is_collated(top):
            return
        self.count += 1
        if isinstance(top, Graph) and set(map(type, top.values())) <= _SIMPLE_VALUES:
            size = sum(bytes_of(value) for value in top.values() if type(value) is LateTensor)
            if size < CHUNK_BYTES // 4:
                top.update({key: as_array(value) for key, value in top.items()})
                return self.chunker.add(top, sum(map(bytes_of, filter(is_array, top.values()))))
        self.chunker.flush()
        objects.add_samples([top], self._layout)


def _in_order(files: list[Path], folder: Path, sink: Sink) -> list[Path]:
    check_not_versions(files, folder)
    numbered = sorted((int(_pieces(path)[1]), path) for path in files)
    first = min(numbered[0][0], 1)
    for expected, (number, path) in enumerate(numbered, first):
        if number != expected:
            problem = f"number {expected} is missing before it" if number > expected else "another file has its number"
            raise LoadError(
                f"{printable(path.relative_to(folder))}: {problem}.\n"
                f"Process the dataset again, or if these files are all there are, name them as '{_pattern_for(path)}'."
            )
    if first:
        sink.warn(
            f"its files are numbered from 1, so sample 0 is {printable(numbered[0][1].name)}. "
            f"If no file 0 is missing, name them as '{_pattern_for(files[0])}'."
        )
    return [path for _, path in numbered]


def _pieces(path: Path) -> tuple[str, ...]:
    """What comes before the last number in its name, that number, and the rest."""
    match = _NUMBERED.fullmatch(path.stem)
    assert match
    return match[1], match[2], match[3] + path.suffix


def _pattern_for(path: Path) -> str:
    before, _, after = _pieces(path)
    return printable(f"{glob.escape(str(path.parent / f'{before}0'))[:-1]}[0-9]*{glob.escape(after)}")
