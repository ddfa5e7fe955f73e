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
from ..layouts import Layout, add_parts
from ..layouts.rows import PYTHON_REMEDY, listed
from ..layouts.top_level import FEW_KEYS, LayoutError
from ..samples import FEW_PARTS, Sink
from .hdf5_file import Hdf5File, Node
from .names import in_order, series_of
from .sized import add_sized

Tree = dict[str, Any]  # as `Hdf5File.tree` gives it
_ABOUT_THE_FILE = re.compile(r"(?i)_*(meta(data)?|info|config|stats|statistics)_*")


def is_hdf5(head: bytes) -> bool:
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def read_hdf5(path: Path, sink: Sink, progress: Progress, *, trusts: bool = False) -> None:
    file = Hdf5File(path, progress, trusts=trusts)
    with file.opened() as root:
        _Reader(file).add_root(root, sink)


class _Reader:
    def __init__(self, file: Hdf5File) -> None:
        self._file = file

    def add_root(self, root: Node, sink: Sink) -> None:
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
        names = file.names(group)
        first = [file.child(group, name) for name in names[:FEW_KEYS]]
        groups = [each for each in first if each.is_group]
        if len(names) == len(groups) == 1 and (not _is_id(names[0]) or self._holds_ids(groups[0])):
            self._add_group(groups[0], [], sink)  # as /data, or ANI-1's /gdb11_s01
        elif len(names) > MAX_FIELDS or self._are_samples(groups, len(first), sink):
            self._add(self._entries(group, names, groups, sink), sink)
        elif names:
            self._add_tree(file.tree(group), sink)

    def _are_samples(self, groups: list[Node], entries: int, sink: Sink) -> bool:
        """Or else they sort the fields, as /inputs and /targets do."""
        if 2 * len(groups) < entries or not groups:
            return False
        groups = [each for each in groups if not _ABOUT_THE_FILE.fullmatch(each.name)]
        if len(groups) > FEW_PARTS or (groups and all(_is_id(each.name) for each in groups)):
            return True
        fields = [set(self._file.names(each)) for each in groups]
        if sink.many_files or len(groups) < 2 or 2 * len(set.intersection(*fields)) < max(map(len, fields)):
            return False
        sink.warn(
            f"each of its groups ({listed(each.name for each in groups)}) was read as one sample. "
            "If they hold columns, read the file in a FILE.py:NAME source."
        )
        return True

    def _holds_ids(self, group: Node) -> bool:
        names = self._file.names(group)[:FEW_KEYS]
        return bool(names) and all(_is_id(name) and self._file.child(group, name).is_group for name in names)

    def _are_collections(self, groups: list[Node]) -> bool:
        """As a molecule with a group for each conformer. A pair of graphs has the same few names in each sample."""
        if not groups or not all(map(self._holds_ids, groups)):
            return False
        names = {tuple(self._file.names(each)) for each in groups}
        return len(names) > 1 or len(names.pop()) > FEW_PARTS

    def _entries(self, group: Node, names: list[str], first_groups: list[Node], sink: Sink) -> Iterator[Any]:
        file, are_collections = self._file, self._are_collections(first_groups)
        are_groups = 2 * len(first_groups) >= min(len(names), FEW_KEYS)
        left_out = []
        for name in in_order(names):
            node = file.child(group, name)
            if node.is_group != are_groups or _ABOUT_THE_FILE.fullmatch(name):
                left_out.append(name)
            elif are_collections:
                yield from (self._read(file.child(node, inner)) for inner in in_order(file.names(node)))
            else:
                yield self._read(node)
        _warn_of(left_out, sink)

    def _add_tree(self, tree: Tree, sink: Sink) -> None:
        """Its datasets are columns, samples or one sample's fields, by the same evidence as in other formats."""
        layout, datasets = Layout.of(sink), dict(_datasets_in(tree))
        if not datasets:
            return
        try:
            layout.samples_in({name: self._file.stand_in(each) for name, each in datasets.items()}, True)
        except LayoutError as error:
            problem = str(error).partition("\n")[0]
            raise LoadError(f"{problem}\nSave a group for each sample, {PYTHON_REMEDY}") from None
        if layout.was_one_sample:
            self._add([self._read(tree)], sink)
        elif layout.found_at is not None:
            self._add((self._read(datasets[name]) for name in in_order(datasets)), sink)
        else:
            self._add(self._rows(tree), sink)

    def _read(self, value: Any) -> Any:
        if type(value) is Node:
            return self._read(self._file.tree(value)) if value.is_group else self._file.whole(value)
        return {name: self._read(item) for name, item in value.items()} if type(value) is dict else value

    def _rows(self, tree: Tree) -> Iterator[Tree]:
        columns = {
            name: self._file.rows(value) if type(value) is Node else self._rows(value)
            for name, value in tree.items()
            if any(_datasets_in({name: value}))
        }
        return (dict(zip(columns, row)) for row in zip(*columns.values()))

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
    """/train and /test. A lone `test_molecule` among samples is none."""
    groups = {each.name: each for each in entries if each.is_group and split_in(each.name)}
    are_splits = len(set(map(split_in, groups))) > 1 or any(has(name, Role.SPLIT) for name in groups)
    return groups if are_splits else {}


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
