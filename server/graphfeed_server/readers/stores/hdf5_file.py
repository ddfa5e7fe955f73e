"""Opens and reads the objects of an HDF5 file, without leaving it or believing its sizes.

It goes through h5py's low-level identifiers, which are far quicker to make than its `Group` and `Dataset`.
"""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...limits import MAX_FIELDS, MAX_NESTING
from ...memory import require_unless_small, size_text
from ...progress import Progress
from ..apart import allow_time_for, note_place
from ..chunks import JoinedTensors
from ..extras import library
from ..pt import NeedsTrustError
from ..samples import CHUNK_SAMPLES, TensorArray, damaged

_MOST_LINKS = 16  # on the way to one object, as in HDF5 itself
_FREE_BYTES, _BEST_COMPRESSION = 16 << 20, 10_000  # gzip reaches 1,032
_RAGGED_ROWS, _MOST_RAGGED_BYTES = 64, 1 << 30


@dataclass(slots=True)
class Node:
    """A group or a dataset."""

    id: Any
    name: str
    parent: "Node | None"
    is_group: bool

    def lineage(self) -> list["Node"]:
        return [*self.parent.lineage(), self] if self.parent else [self]

    @property
    def path(self) -> str:
        return printable("/".join(each.name for each in self.lineage()) or "/")


class Hdf5File:
    def __init__(self, path: Path, progress: Progress, *, trusts: bool) -> None:
        self._h5py, self._path, self._progress, self._trusts = library("h5py", "hdf5"), path, progress, trusts
        self._size = self._unread = path.stat().st_size
        self._bytes = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[Node]:
        """Gives the root group."""
        with self._reading():
            file = self._h5py.File(self._path, "r")
        with file:
            with self._reading():
                root = Node(self._h5py.h5o.open(file.id, b"/"), "", None, True)
            yield root
        self._progress.read(self._unread)

    def take_bytes(self) -> int:
        """How many have been read since the last call."""
        count, self._bytes = self._bytes, 0
        return count

    def names(self, group: Node) -> list[str]:
        """In h5py's order."""
        with self._reading(group):
            return [name.decode(errors="surrogateescape") for name in group.id]

    def child(self, group: Node, name: str) -> Node:
        node = Node(None, name, group, False)
        with self._reading(node):
            node.id = self._follow(group.id, node)
            node.is_group = isinstance(node.id, self._h5py.h5g.GroupID)
            if node.is_group and any(node.id == each.id for each in group.lineage()):
                raise LoadError(f"{node.path}: it links to a group that holds it.\nRemove that link.")
            if not node.is_group:
                self._check_dataset(node)
        return node

    def tree(self, group: Node) -> dict[str, Any]:
        """Its attributes' values and its datasets' `Node`s, in a dict for each group."""
        root: dict[str, Any] = {}
        pending, count = [(group, root, 0)], 0
        while pending:
            node, found, depth = pending.pop()
            names = self.names(node)
            if (count := count + len(names)) > MAX_FIELDS or depth > MAX_NESTING:
                raise LoadError(
                    f"{group.path}: it has over {MAX_FIELDS:,} fields or {MAX_NESTING} levels.\n"
                    "Read it in a Python function, and name that as FILE.py:NAME."
                )
            for child in (self.child(node, name) for name in names):
                found[child.name] = {} if child.is_group else child
                pending += [(child, found[child.name], depth + 1)] * child.is_group
            for name, value in self.attributes(node).items():
                while name in found:
                    name = f"attrs_{name}"
                found[name] = value
        return root

    def attributes(self, group: Node) -> dict[str, Any]:
        with self._reading(group):
            if not self._h5py.h5a.get_num_attrs(group.id):
                return {}
            return {name: self._plain(value) for name, value in self._h5py.Group(group.id).attrs.items()}

    def whole(self, dataset: Node) -> Any:
        with self._reading(dataset):
            shape, dtype = dataset.id.shape, dataset.id.dtype
            self._note_read(math.prod(shape or ()) * dtype.itemsize, dtype)
            if shape is None or dtype.kind not in "iuf" or dtype.metadata or not dtype.isnative:
                return self._plain(self._h5py.Dataset(dataset.id)[()])
            array = TensorArray(shape, dtype)
            dataset.id.read(self._h5py.h5s.ALL, self._h5py.h5s.ALL, array)
            return array

    def most_rows(self, dataset: Node) -> int:
        """To read at once, where nothing says how long they are."""
        with self._reading(dataset):
            return _RAGGED_ROWS if dataset.id.dtype.hasobject else CHUNK_SAMPLES

    def rows(self, dataset: Node, step: int) -> Iterator[list[Any] | JoinedTensors]:
        """So many at a time."""
        with self._reading(dataset):
            column = self._h5py.Dataset(dataset.id)
            row_bytes = math.prod(column.shape[1:]) * column.dtype.itemsize
            in_chunk = column.chunks[0] if column.chunks and not column.dtype.hasobject else 1
            held = column[:0]
        for start in range(0, len(column), step):
            with self._reading(dataset):
                if (first := start + len(held)) < min(start + step, len(column)):
                    end = start + step + -(start + step) % in_chunk  # or each chunk would be unpacked many times
                    self._note_read((min(end, len(column)) - first) * row_bytes, column.dtype)
                    more = column[first:end]
                    held = np.concatenate([held, more], dtype=more.dtype) if len(held) else more
                rows, held = held[:step], held[step:]
                is_plain = rows.dtype.kind in "biufc"
                some = JoinedTensors.of_rows(self._plain(rows)) if is_plain else self._rows_of(rows)
            yield some

    def stand_in(self, dataset: Node) -> np.ndarray:
        """An array of its shape and kind that takes no memory."""
        with self._reading(dataset):
            dtype = dataset.id.dtype
            value = np.zeros((), dtype.newbyteorder("=")) if dtype.kind in "biufc" else np.array("")
            return np.broadcast_to(value, dataset.id.shape or ())

    def _follow(self, start: Any, node: Node) -> Any:
        """One link at a time, since HDF5 would follow a soft link through an external one."""
        h5l, at, pending, links = self._h5py.h5l, start, [node.name.encode(errors="surrogateescape")], 0
        while pending:
            name = pending.pop()
            if links and not (isinstance(at, self._h5py.h5g.GroupID) and at.links.exists(name)):
                raise LoadError(f"{node.path}: it is a link to nothing.\nRemove that link.")
            kind = at.links.get_info(name).type
            if kind == h5l.TYPE_SOFT:
                if (links := links + 1) > _MOST_LINKS:
                    raise LoadError(f"{node.path}: its links go round in a circle.\nRemove that link.")
                target = at.links.get_val(name)
                pending += [part for part in reversed(target.split(b"/")) if part not in (b"", b".")]
                at = self._h5py.h5o.open(at, b"/") if target.startswith(b"/") else at
                continue
            if kind != h5l.TYPE_HARD:
                self._check_other_files(node, "links to", [at.links.get_val(name)[0].decode(errors="replace")])
            at = self._h5py.h5o.open(at, name)
        return at

    def _check_dataset(self, node: Node) -> None:
        if not isinstance(node.id, self._h5py.h5d.DatasetID):
            raise LoadError(f"{node.path}: it is a named type, and no data.\nRemove it.")
        settings = node.id.get_create_plist()
        if settings.get_layout() == self._h5py.h5d.VIRTUAL:
            files = [settings.get_virtual_filename(at) for at in range(settings.get_virtual_count())]
            return self._check_other_files(node, "is a virtual dataset over", files)
        if count := settings.get_external_count():
            files = [settings.get_external(at)[0].decode(errors="replace") for at in range(count)]
            return self._check_other_files(node, "has its data in", files)
        # What was never written takes no room, so a tiny file can claim any shape.
        shape = node.id.shape or ()
        claimed = math.prod(max(length, 1) for length in shape) * node.id.get_type().get_size()
        if claimed > _FREE_BYTES and claimed > _BEST_COMPRESSION * (held := node.id.get_storage_size()):
            raise LoadError(
                f"{node.path}: its shape {list(shape)} needs {size_text(claimed)}, and {size_text(held)} were "
                "written.\nResize it to what was written, or save the file again."
            )

    def _check_other_files(self, node: Node, verb: str, files: list[str]) -> None:
        if not self._trusts:
            raise NeedsTrustError(
                f"{node.path}: it {verb} the file {printable(', '.join(files[:1]))}.\n"
                "If you trust this file to name others, pass --trust (to graphfeed.load, weights_only=False)."
            )
        for name in set(files) - {"."}:  # HDF5 gives zeros for a virtual dataset's missing file
            if not (Path(name).exists() or (self._path.parent / name).exists()):
                raise LoadError(f"{node.path}: it {verb} the file {printable(name)}, which is missing.\nPut it back.")
            for place in (name, str(self._path.parent / name)):  # a cache or a shared server cannot see HDF5 open it
                sys.audit("open", place, "r", os.O_RDONLY)

    def _note_read(self, count: int, dtype: np.dtype) -> None:
        require_unless_small(2 * count)  # here, and in the server
        allow_time_for(count + min(self._size, _MOST_RAGGED_BYTES) * dtype.hasobject)
        self._bytes += count
        self._progress.read(counted := min(count, self._unread))
        self._unread -= counted

    def _rows_of(self, array: np.ndarray) -> list[Any]:
        plain = self._plain(array)
        if array.dtype.names:
            columns = [self._rows_of(array[name]) for name in array.dtype.names]
            return [dict(zip(array.dtype.names, row)) for row in zip(*columns)]
        return plain if isinstance(plain, list) else [plain[row, ...] for row in range(len(plain))]

    def _plain(self, value: Any) -> Any:
        """Numbers as tensors, text as strings, and records as dicts."""
        if isinstance(value, bytes):
            with contextlib.suppress(UnicodeDecodeError):
                return value.decode()
            return bytes(value)
        if not isinstance(value, np.ndarray | np.generic):
            return None if isinstance(value, self._h5py.Empty) else value
        array: Any = np.asarray(value)
        if array.dtype.names:
            return {name: self._plain(array[name]) for name in array.dtype.names}
        if array.dtype.kind in "biufc":
            self._bytes += array.nbytes  # it may be a row of variable length
            return array.astype(np.dtype(array.dtype.str).newbyteorder("="), copy=False).view(TensorArray)
        if array.ndim:
            return list(map(self._plain, array))
        return array.item() if array.dtype.kind == "V" else self._plain(array.item())

    @contextlib.contextmanager
    def _reading(self, node: Node | None = None) -> Iterator[None]:
        if node:
            note_place(f"{node.parent.name if node.parent else ''}/{node.name}")
        try:
            yield
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
            if not node and isinstance(error, OSError) and error.errno:  # such as a lock that a writer holds
                raise
            if node and (missing := self._missing_filter(node)):
                raise LoadError(
                    f"{node.path}: it is compressed with filter {missing}, which this h5py lacks.\n"
                    "Set HDF5_PLUGIN_PATH to a folder that has it, such as hdf5plugin.PLUGIN_PATH."
                ) from None
            place = f"{node.path}: " if node else ""
            raise LoadError(f"{place}{damaged(str(error)[:200])}") from None

    def _missing_filter(self, node: Node) -> int | None:
        if not isinstance(node.id, self._h5py.h5d.DatasetID):
            return None
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            settings = node.id.get_create_plist()
            codes = (settings.get_filter(at)[0] for at in range(settings.get_nfilters()))
            return next((code for code in codes if not self._h5py.h5z.filter_avail(code)), None)
        return None
