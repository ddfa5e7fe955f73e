"""Finds the samples in a file's top-level object. Where two readings are both likely, it stops or warns."""

import re
from collections.abc import Callable, Iterable, Sequence, ValuesView
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_common.roles import Role, has, names_with, split_in
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..chunks import Table
from ..samples import FEW_PARTS, Graph, LateTensor, Sink, add_all
from . import other_readings
from .pyg_joined import SavedBatch, has_batch_vector, is_batch, is_collated, separate, separate_batch
from .rows import PYTHON_REMEDY, dict_rows, is_array, kind_of, length_of, listed, rows_of

FEW_KEYS = 32  # a dict this small may be named fields, and a larger one of like values may be ids
PartReaders = dict[str, Callable[[Sink], None]]
WORDS = re.compile(r"[A-Za-z][a-z_ ]*")


class StartOver(Exception):
    """The samples so far are void, and the source must be read again into an empty sink."""


class LayoutError(LoadError):
    """The object is not one dataset. None of it has gone to the sink."""


@dataclass
class Objects:
    """How to treat what a reader has found. These are the ways for the stand-ins of `samples`."""

    are_as_saved: bool = False  # the format holds Python's own objects, so its users expect their structure back
    prefer_columns: bool = False  # they are the format's custom

    def look(self, value: Any) -> Any:
        """A stand-in for its outermost level."""
        return value

    def convert(self, value: Any, name: str) -> Any:
        """A stand-in for all of it."""
        return value

    def add_dataset(self, container: Any, layout: "Layout") -> None:
        add_all(layout, layout.samples_in(container, self.prefer_columns))

    def add_samples(self, samples: Any, layout: "Layout") -> None:
        add_all(layout, samples)


def add_container(container: Any, sink: Sink, objects: Objects | None = None) -> None:
    """For a file's top-level object."""
    if isinstance(container, np.ndarray) and container.dtype == object and not container.shape:
        container = container.item()  # numpy.save of a dict
    layout, objects = Layout.of(sink), objects or Objects()
    layout.on_top(container, objects) if layout.on_top else objects.add_dataset(container, layout)


def add_parts(readers: PartReaders, sink: Sink) -> None:
    """For a format that names its own splits. Each is read into the sink that it is given, unless it is dropped."""
    on_parts = Layout.of(sink).on_parts
    assert on_parts
    on_parts(readers)


def samples_of_part(part: Any) -> list[Any]:
    """One of several pickles in a file is a chunk of samples, or one sample."""
    if type(part) is list:
        return [part] if part and all(type(item) in (int, float) for item in part) else part
    if isinstance(part, dict) and not isinstance(part, Graph) and len(part) > 1:
        values = list(part.values())
        lists = all(type(value) is list and len(value) == len(values[0]) > 2 for value in values)
        if all(isinstance(value, dict) for value in values) or (
            lists and any(type(value[0]) in (list, str) for value in values)
        ):
            raise LoadError(
                "it holds several pickles, and a dict among them could be one sample or a chunk of samples.\n"
                "Pickle each chunk as a list of samples, or read the file in a FILE.py:NAME source."
            )
    return [part]


@dataclass
class Layout:
    """A sink for all the files of one source, so that they are read alike."""

    inner: Sink
    preprocesses: bool = False
    names_batch_keys: bool = False  # an option drops or renames the `ptr` of a saved Batch
    sample_keys: set[Any] = field(default_factory=set)  # a file with one of these is one sample
    files: Sequence[Path] = ()  # of the source
    files_read: int = 0
    found_in_files: dict[str, Any] = field(default_factory=dict)  # what a reader has learnt from all of them, by module
    row_counts: set[int] = field(default_factory=set)  # of the files that were read as columns
    on_top: Callable[[Any, Objects], None] | None = None  # decides what becomes of a top-level object
    on_parts: Callable[[PartReaders], None] | None = None
    # Of the last container: the keys that lead to its samples, if they were a list's items or a dict's values.
    found_at: tuple[Any, ...] | None = None
    was_one_sample: bool = False
    is_single: bool = False  # --single

    def __post_init__(self) -> None:
        self.many_files, self.warn = self.inner.many_files, self.inner.warn

    @classmethod
    def of(cls, sink: Sink) -> "Layout":
        return sink if isinstance(sink, Layout) else cls(sink)

    def add(self, samples: Any) -> None:
        if type(samples) is Table or not any(issubclass(kind, SavedBatch) for kind in set(map(type, samples))):
            return self.inner.add(samples)
        for sample in samples:
            splits = is_batch(sample) and self.splits_batch(sample, alone=False)
            add_all(self.inner, separate_batch(sample, self.warn) if splits else [sample])

    def splits_batch(self, batch: Any, *, alone: bool) -> bool:
        """A Batch is served as its graphs, unless the load shows that it is meant as one sample."""
        if not self.names_batch_keys and (alone or (has_batch_vector(batch) and not self.preprocesses)):
            return True
        self.warn("each PyG Batch was read as one sample. To serve its graphs, save batch.to_data_list() instead.")
        return False

    def samples_in(self, container: Any, prefer_columns: bool) -> Iterable[Any]:
        found = self._samples_in(container, prefer_columns)
        self.found_at = () if found is container or isinstance(found, ValuesView) else None
        if isinstance(container, dict) and len(container) == 1 and found is next(iter(container.values())):
            self.found_at = tuple(container)
        self.was_one_sample = type(found) is list and len(found) == 1 and found[0] is container
        return found

    def _samples_in(self, container: Any, prefer_columns: bool) -> Iterable[Any]:
        if is_batch(container) and self.splits_batch(container, alone=True):
            return separate_batch(container, self.warn)
        if isinstance(container, Graph):
            return [container]
        if isinstance(container, dict):
            # A glob of graphs has one in each file. A lone file like that may be many signals on one graph.
            if self.many_files and (_is_one_graph(container) or not self.sample_keys.isdisjoint(container)):
                return [container]
            return self._dict_samples(container, prefer_columns)
        if length_of(container) is None:
            found = "number" if is_array(container) else type(container).__name__
            raise LayoutError(f"it holds a single {found}, not samples.\nSave a list of samples, {PYTHON_REMEDY}")
        if is_array(container):
            if len(container.shape) == 2:
                self._note_rows(container, container.shape[0])
            return rows_of(container)
        if is_collated(container):
            return separate(container)
        if isinstance(container, tuple):
            return self._tuple_samples(container)
        if 1 < len(container) <= FEW_PARTS and all(map(_is_list_of_many_graphs, container)):
            raise _several_datasets(f"it holds {len(container)} long lists of graphs")
        self._doubt(other_readings.about_samples(container))
        return container

    def _tuple_samples(self, parts: tuple[Any, ...]) -> Iterable[Any]:
        lengths = [length_of(part) for part in parts]
        alike = len({kind_of(part) for part in parts}) == 1
        if None in lengths or all(map(_is_tuple, parts)) or (alike and len(parts) > FEW_PARTS):
            self._doubt(other_readings.about_samples(parts))
            return parts
        if alike and len(parts) > 1 and _holds_mappings(parts[0]):
            raise _several_datasets(f"it holds a tuple of {len(parts)} lists of samples")
        if len(set(lengths)) > 1:
            raise LayoutError(
                f"it holds a tuple of arrays or lists with different lengths ({listed(lengths)}), so they are "
                f"not columns.\nSave a list if each is one sample, {PYTHON_REMEDY}"
            )
        self._doubt(other_readings.about_columns(parts))
        return zip(*map(rows_of, parts))

    def _dict_samples(self, mapping: dict[Any, Any], prefer_columns: bool) -> Iterable[Any]:
        if all(_is_number(key) or isinstance(key, tuple) for key in mapping):
            return mapping.values()
        if len(mapping) == 1 and _holds_mappings(only := next(iter(mapping.values()))):
            return rows_of(only)  # {"graphs": [...]}
        _refuse_other_things(mapping)
        present = [value for value in mapping.values() if value is not None]
        if present and all(isinstance(value, dict) for value in present):
            self._doubt(other_readings.about_named_samples(mapping))
            return mapping.values()
        lengths = {length_of(value) for value in mapping.values()}

        few = len(mapping) <= FEW_KEYS
        field_names = few and any(has(str(key), Role.FIELD) for key in mapping)
        word_names = few and all(WORDS.fullmatch(str(key)) for key in mapping)
        kinds = {kind_of(value) for value in present}
        if len(lengths) == 1 and (rows := lengths.pop()) is not None and not any(map(_is_record, present)):
            widths = {value.shape[1:] if is_array(value) else length_of(value and value[0]) for value in present}
            embeddings = not prefer_columns and len(widths) == 1 and any("float" in name for _, name in kinds)
            if len(kinds) > 1 or field_names or (word_names and not embeddings):
                self._doubt(other_readings.about_named_columns(mapping))
                self._note_rows(mapping, rows)
                return dict_rows(mapping)
            if few or len(widths) == 1:
                raise LayoutError(
                    f"its {len(mapping)} entries ({listed(mapping)}) are alike and all of length "
                    f"{rows}, so each could be a sample or a column.\nSave a list of samples, {PYTHON_REMEDY}"
                )
        if not field_names and not word_names and (len(kinds) == 1 or not few):
            return mapping.values()
        return self._as_one_sample(mapping)

    def _as_one_sample(self, mapping: dict[Any, Any]) -> Iterable[Any]:
        """Its entries are no columns, which only a file in a glob may get away with."""
        if self.many_files and not any(map(_holds_mappings, mapping.values())):
            if not self.files_read:
                self.sample_keys = set(mapping)
                self._doubt(other_readings.about_file_as_sample(mapping))
                return [mapping]
            # The three atoms of water, beside a 3 x 3 cell, looked like columns.
            if 0 < max(self.row_counts, default=0) <= FEW_PARTS and other_readings.shows_nodes(mapping):
                self.sample_keys = set(mapping)
                raise StartOver
        sizes = (f"{key}: {_size_text(value)}" for key, value in mapping.items())
        raise LayoutError(
            f"its entries are neither samples of one kind nor columns of one length ({listed(sizes)}).\n"
            f"If this is one sample, pass --single. Or save only the list of samples, {PYTHON_REMEDY}"
        )

    def _note_rows(self, container: Any, rows: int) -> None:
        self._doubt(other_readings.about_rows(container, rows, self.row_counts, many_files=self.many_files))
        self.row_counts.add(rows)

    def _doubt(self, warning: str | None) -> None:
        if warning:
            self.warn(warning)


def _is_one_graph(mapping: dict[Any, Any]) -> bool:
    """A column of graphs has one dimension more in its edges."""
    edges = [key for key in mapping if has(key, Role.SHOWS_A_GRAPH)] if len(mapping) <= FEW_KEYS else []
    return any(kind_of(mapping[key])[0] == (1 if has(key, Role.ONE_END) else 2) for key in edges)


def _is_list_of_many_graphs(part: Any) -> bool:
    return type(part) is list and len(part) > FEW_KEYS and isinstance(part[0], Graph)


def _refuse_other_things(mapping: dict[Any, Any]) -> None:
    names = [key for key in islice(mapping, 8 * FEW_KEYS) if isinstance(key, str)]
    weights = [name for name in names if has(name, Role.MODEL_STATE)]
    if weights or set(names) == set(names_with(Role.LAYER_STATE)):
        raise LayoutError(
            f"it looks like a model checkpoint ({listed(weights or names)}), not a dataset.\n"
            f"Name the file with the samples, {PYTHON_REMEDY}"
        )
    if len(mapping) > FEW_KEYS:
        return
    splits = {name: split for name in names if (split := split_in(name))}
    if not _is_one_graph(mapping) and (len(set(splits.values())) > 1 or all(has(key, Role.SPLIT) for key in mapping)):
        raise _several_datasets(f"it holds splits ({listed(splits)})")
    if _is_one_graph(mapping):
        raise LayoutError(
            f"it looks like one graph ({listed(mapping)}), whose rows are not samples.\n"
            f"Pass --single to serve it as one graph, name many such files with a quoted glob, {PYTHON_REMEDY}"
        )
    if all(type(value) is dict and value and all(map(_is_number, value)) for value in mapping.values()):
        raise LayoutError(
            f"its entries ({listed(mapping)}) map row numbers to values, as pandas writes columns.\n"
            f'Save it with orient="records", {PYTHON_REMEDY}'
        )


def _several_datasets(finding: str) -> LayoutError:
    return LayoutError(
        f"{printable(finding)}, which would be mixed up as one dataset.\nSave each in its own file, {PYTHON_REMEDY}"
    )


def _holds_mappings(value: Any) -> bool:
    return kind_of(value) == (1, "mapping")


def _is_record(value: Any) -> bool:
    """Like (graph, label): the parts of one sample, which no column would mix."""
    if is_array(value) or len(value) > FEW_PARTS:
        return False
    parts = {(isinstance(part, dict), length_of(part) is None) for part in value if part is not None}
    return len(parts) > 1


def _is_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and type(value) is not LateTensor


def _is_number(key: Any) -> bool:
    return isinstance(key, (int, np.integer)) or (isinstance(key, str) and key.isdecimal())


def _size_text(value: Any) -> str:
    length = length_of(value)
    return "no rows" if length is None else f"{length} rows"
