"""Finds the samples in an HDF5 file: a group for each, or datasets as columns, perhaps under splits."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from graphfeed_common.roles import Role, has, split_in
from graphfeed_protos.errors import LoadError

from ...limits import MAX_FIELDS
from ...progress import Progress
from ..apart import read_apart
from ..chunks import Table, add_sized, rows_at_once
from ..layouts import Layout, add_parts
from ..layouts.rows import PYTHON_REMEDY, listed
from ..layouts.top_level import FEW_KEYS, LayoutError
from ..samples import FEW_PARTS, Sink
from .hdf5_file import Hdf5File, Node
from .names import check_no_splits, in_order, series_of

Tree = dict[str, Any]  # as `Hdf5File.tree` gives it
_ABOUT_THE_FILE = re.compile(r"(?i)_*(meta(data)?|info|config|stats|statistics)_*")


def is_hdf5(head: bytes) -> bool:
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def read_hdf5(path: Path, sink: Sink, progress: Progress, *, trusts: bool = False) -> None:
    read_apart(partial(_read_here, trusts=trusts), path, sink, progress)


def _read_here(path: Path, sink: Sink, progress: Progress, *, trusts: bool) -> None:
    file = Hdf5File(path, progress, trusts=trusts)
    with file.opened() as root:
        _Reader(file).add_root(root, sink)


class _Reader:
    def __init__(self, file: Hdf5File) -> None:
        self._file = file

    def add_root(self, root: Node, sink: Sink) -> None:
        if Layout.of(sink).is_single:
            return self._add([self._read(root)], sink)
        names = self._file.names(root)
        entries = [self._file.child(root, name) for name in names] if len(names) <= FEW_KEYS else []
        if groups := _split_groups(entries):
            others = [name for name in names if name not in groups]
            add_parts({name: partial(self._add_group, each, others) for name, each in groups.items()}, sink)
        elif tables := _split_columns(entries):
            add_parts({name: partial(self._add_tree, tree) for name, tree in tables.items()}, sink)
        else:
            self._add_group(root, [], sink)

    def _add_group(self, group: Node, left_out: list[str], sink: Sink) -> None:
        file = self._file
        _warn_of(left_out, sink)
        if "pandas_type" in file.attributes(group):
            raise LoadError(f"{group.path}: it is a table in pandas's own layout.\nSave it with to_parquet.")
        check_no_splits(names := file.names(group), "groups or datasets")
        first = [file.child(group, name) for name in names[:FEW_KEYS]]
        groups = [each for each in first if each.is_group]
        if len(names) == len(groups) == 1 and (not _is_id(names[0]) or self._holds_ids(groups[0])):
            self._add_group(groups[0], [], sink)  # as /data, or ANI-1's /gdb11_s01
        elif len(names) > MAX_FIELDS or self._are_samples(groups, len(first), sink):
            self._add(self._entries(group, names, groups, sink), sink)
        elif sink.many_files and self._are_alike(groups, len(first)):
            sink.warn(
                f"each file was read as one sample, whose fields are its groups ({listed(names)}). "
                "If they are samples, or hold columns, read the files in a FILE.py:NAME source."
            )
            self._add([self._read(group)], sink)
        elif names:
            self._add_tree(file.tree(group), sink)

    def _are_samples(self, groups: list[Node], entries: int, sink: Sink) -> bool:
        """Or else they sort the fields, as /inputs and /targets do."""
        if 2 * len(groups) < entries or not groups:
            return False
        groups = [each for each in groups if not _ABOUT_THE_FILE.fullmatch(each.name)]
        if len(groups) > FEW_PARTS or (groups and all(_is_id(each.name) for each in groups)):
            return True
        if sink.many_files or not self._are_alike(groups, len(groups)):
            return False
        sink.warn(
            f"each of its groups ({listed(each.name for each in groups)}) was read as one sample. "
            "If they hold columns, read the file in a FILE.py:NAME source."
        )
        return True

    def _are_alike(self, groups: list[Node], entries: int) -> bool:
        fields = [set(self._file.names(each)) for each in groups if not _ABOUT_THE_FILE.fullmatch(each.name)]
        return (
            len(fields) > 1
            and 2 * len(groups) >= entries
            and 2 * len(set.intersection(*fields)) >= max(map(len, fields))
        )

    def _holds_ids(self, group: Node) -> bool:
        names = self._file.names(group)[:FEW_KEYS]
        return bool(names) and all(_is_id(name) and self._file.child(group, name).is_group for name in names)

    def _are_collections(self, groups: list[Node], sink: Sink) -> bool:
        """As a molecule with a group for each conformer. A pair of graphs has the same few names in each sample."""
        if not groups or not all(map(self._holds_ids, groups)):
            return False
        names = {tuple(self._file.names(each)) for each in groups}
        if len(names) > 1 or len(same := names.pop()) > FEW_PARTS:
            return True
        if len(same) > 2:
            sink.warn(
                f"each group has the same subgroups ({listed(same)}), which were read as its fields. "
                "If each of them is a sample, read the file in a FILE.py:NAME source."
            )
        return False

    def _entries(self, group: Node, names: list[str], first_groups: list[Node], sink: Sink) -> Iterator[Any]:
        file, are_collections = self._file, self._are_collections(first_groups, sink)
        are_groups = 2 * len(first_groups) >= min(len(names), FEW_KEYS)
        left_out = []
        for name in in_order(names):
            node = file.child(group, name)
            if node.is_group != are_groups or _ABOUT_THE_FILE.fullmatch(name):
                left_out.append(name)
            elif are_collections:
                shared = file.attributes(node)
                for inner in map(partial(file.child, node), in_order(file.names(node))):
                    yield shared | self._read(inner) if inner.is_group else self._read(inner)
            else:
                yield self._read(node)
        _warn_of(left_out, sink)

    def _add_tree(self, tree: Tree, sink: Sink) -> None:
        """Its datasets are columns, samples or one sample's fields, by the same evidence as in other formats."""
        layout, datasets = Layout.of(sink), dict(_datasets_in(tree))
        if not datasets:
            return
        counts = {name: value for name, value in tree.items() if has(name, Role.NODE_COUNT) and sink.many_files}
        try:
            layout.samples_in(counts | {name: self._file.stand_in(each) for name, each in datasets.items()}, True)
        except LayoutError as error:
            problem = str(error).partition("\n")[0]
            raise LoadError(
                f"{problem}\nPass --single if it is one graph, save a group for each sample, {PYTHON_REMEDY}"
            ) from None
        if layout.was_one_sample:
            self._add([self._read(tree)], sink)
        elif layout.found_at is not None:
            self._add((self._read(datasets[name]) for name in in_order(datasets)), sink)
        else:
            shapes = [self._file.stand_in(each) for each in datasets.values()]
            step = rows_at_once(len(shapes[0]), sum(each.nbytes for each in shapes))
            for table in self._tables(tree, min(step, *map(self._file.most_rows, datasets.values()))):
                sink.add(table)

    def _read(self, value: Any) -> Any:
        if type(value) is Node:
            return self._read(self._file.tree(value)) if value.is_group else self._file.whole(value)
        return {name: self._read(item) for name, item in value.items()} if type(value) is dict else value

    def _tables(self, tree: Tree, step: int) -> Iterator[Table]:
        columns = {
            name: self._file.rows(value, step) if type(value) is Node else self._tables(value, step)
            for name, value in tree.items()
            if any(_datasets_in({name: value}))
        }
        return (Table(dict(zip(columns, parts)), len(parts[0])) for parts in zip(*columns.values()))

    def _add(self, samples: Iterable[Any], sink: Sink) -> None:
        add_sized(sink, ((sample, self._file.take_bytes()) for sample in samples))


def _is_id(name: str) -> bool:
    return "0" in series_of(name)


def _datasets_in(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Node]]:
    for name, value in tree.items():
        if type(value) is Node:
            yield prefix + name, value
        elif type(value) is dict:
            yield from _datasets_in(value, f"{prefix}{name} ")


def _split_groups(entries: list[Node]) -> dict[str, Node]:
    """/train and /test. A lone `test_molecule`, or `val` among the amino acids, is none."""
    groups = {each.name: each for each in entries if each.is_group and split_in(each.name)}
    are_splits = len(set(map(split_in, groups))) > 1 or any(has(name, Role.SPLIT) for name in groups)
    others = [each for each in entries if each.is_group and not _ABOUT_THE_FILE.fullmatch(each.name)]
    return groups if are_splits and (len(groups) > 1 or len(others) <= 2) else {}


def _split_columns(entries: list[Node]) -> dict[str, Tree]:
    """/x_train and /y_train beside /x_test and /y_test."""
    if any(each.is_group or not split_in(each.name) for each in entries):
        return {}
    tables: dict[str, Tree] = {}
    for each in entries:
        words = re.split("[_ -]", each.name)
        split = words.pop(next(at for at, word in enumerate(words) if has(word, Role.SPLIT)))
        tables.setdefault(split, {})["_".join(words) or "data"] = each
    return tables if len(tables) > 1 and sum(map(len, tables.values())) == len(entries) else {}


def _warn_of(left_out: list[str], sink: Sink) -> None:
    if left_out:
        sink.warn(f"what lies beside the samples is left out: {listed(left_out)}.")
