"""Reads the raw/ folder of an OGB dataset, in any of its four layouts: CSV or binary, with or without types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...limits import MAX_ELEMENTS
from ...memory import require
from ...progress import Progress
from ..places import naming
from .csv_files import read_numbers, read_words
from .npz_files import read_arrays
from .spool import Spool

AGAIN = "Download the dataset again, or correct the file."
_CSV_NAME = re.compile(r"(.+)\.csv(\.gz)?")
_FIELDS = {"node-feat": "node_feat", "edge-feat": "edge_feat", "species": "node_species"}  # others keep their names
_JOINT = "___"  # between the three names of an edge type


@dataclass
class Group:
    """The nodes or the edges of one type. Each field has a row for each, graph after graph."""

    counts: np.ndarray  # in each graph
    fields: dict[str, Spool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ptr = np.append(0, np.cumsum(self.counts))
        self.total = int(self.ptr[-1])

    def add(self, name: str, rows: Spool, things: str) -> None:
        if name in self.fields:
            raise LoadError(f"another file gives the field {printable(name)} too.\nRemove one of them.")
        self.fields[name] = with_rows(rows, self.total, things)

    def add_ends(self, pairs: Spool) -> None:
        if len(pairs) and (pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu"):
            raise LoadError(f"its edges are not pairs of node numbers.\n{AGAIN}")
        pairs.shape = (len(pairs), 2)
        self.add("edge_index", pairs, "edges")


@dataclass
class RawFolder:
    """`nodes` and `edges` are by type, which is None in a homogeneous dataset. Node labels are the field `y`."""

    root: Path
    progress: Progress
    nodes: dict[Any, Group] = field(default_factory=dict)
    edges: dict[Any, Group] = field(default_factory=dict)
    graph_labels: Spool | list[list[str]] | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def graph_count(self) -> int:
        return len(next(iter(self.nodes.values())).counts)

    def read(self, *, has_word_labels: bool) -> None:
        raw = self.root / "raw"
        if (raw / "data.npz").exists():
            self._read_binary(raw)
        elif (raw / "edge_index_dict.npz").exists():
            self._read_typed_binary(raw)
        elif csv_file(raw, "triplet-type-list").exists():
            self._read_typed_csv(raw)
        else:
            self._read_csv(raw, has_word_labels)
        counts = {len(group.counts) for group in (*self.nodes.values(), *self.edges.values())}
        if len(counts) != 1 or not self.nodes:
            raise LoadError(f"its lists of node and edge counts are not of one length ({sorted(counts)}).\n{AGAIN}")

    def whole_numbers(self, path: Path) -> np.ndarray:
        """A file with one on each line."""
        with naming(path, self.root):
            return flat_numbers(read_numbers(path, self.progress, are_whole=True))

    def _read_csv(self, raw: Path, has_word_labels: bool) -> None:
        nodes = self.nodes[None] = Group(self.whole_numbers(csv_file(raw, "num-node-list")))
        self._read_edges(None, raw)
        self._read_fields(nodes, raw, "node")
        if (path := csv_file(raw, "graph-label")).exists():
            with naming(path, self.root):
                count = self.graph_count
                labels = self._subtokens(path) if has_word_labels else self._numbers(path, count)
                self.graph_labels = with_rows(labels, count, "graphs")
        else:
            self._read_field(nodes, "y", csv_file(raw, "node-label"), "nodes")

    def _read_typed_csv(self, raw: Path) -> None:
        with naming(path := csv_file(raw, "num-node-dict"), self.root):
            names, *rows = [*read_words(path, self.progress)] or [[]]
            if len(rows) != 1 or len(rows[0]) != len(set(names)) or not all(map(_is_count, rows[0])):
                raise LoadError(f"it is not a row of node types above one row of their counts.\n{AGAIN}")
            self.nodes = {_plain(name): Group(np.array([int(count)])) for name, count in sorted(zip(names, rows[0]))}
        with naming(path := csv_file(raw, "triplet-type-list"), self.root):
            kinds = sorted({self._edge_type(_JOINT.join(row)) for row in read_words(path, self.progress)})
        for kind in kinds:
            self._read_edges(kind, raw / "relations" / _JOINT.join(kind))
        for name, nodes in self.nodes.items():
            self._read_fields(nodes, raw / "node-feat" / name, "node")
            if (labels := raw / "node-label" / name).exists():
                self._read_field(nodes, "y", csv_file(labels, "node-label"), "nodes")

    def _read_edges(self, kind: Any, folder: Path) -> None:
        edges = self.edges[kind] = Group(self.whole_numbers(csv_file(folder, "num-edge-list")))
        with naming(path := csv_file(folder, "edge"), self.root):
            edges.add_ends(read_numbers(path, self.progress, are_whole=True, most_rows=edges.total))
        self._read_fields(edges, folder, "edge")

    def _read_fields(self, group: Group, folder: Path, thing: str) -> None:
        for stem in sorted({match[1] for path in folder.glob("*") if (match := _CSV_NAME.fullmatch(path.name))}):
            if (name := _FIELDS.get(stem, stem)).startswith(f"{thing}_"):
                self._read_field(group, name, csv_file(folder, stem), f"{thing}s")

    def _read_field(self, group: Group, name: str, path: Path, things: str) -> None:
        with naming(path, self.root):
            group.add(name, self._numbers(path, group.total), things)

    def _numbers(self, path: Path, most_rows: int) -> Spool:
        rows = read_numbers(path, self.progress, are_whole=False, most_rows=most_rows)
        if rows.dtype.kind == "f" and all(np.isnan(block[:, -1]).all() for block in rows.blocks()):
            self.warnings.append(
                f"the last column of {printable(path.relative_to(self.root))} is empty, and is read as NaN, as by ogb. "
                "If that is no column, remove the separator at the end of each line."
            )
        return rows

    def _subtokens(self, path: Path) -> list[list[str]]:
        return [row[0].split(" ") for row in read_words(path, self.progress)]

    def _read_binary(self, raw: Path) -> None:
        with naming(path := raw / "data.npz", self.root):
            arrays = read_arrays(path, self.progress)
            nodes = self.nodes[None] = Group(flat_numbers(_popped(arrays, "num_nodes_list")))
            edges = self.edges[None] = Group(flat_numbers(_popped(arrays, "num_edges_list")))
            edges.add_ends(_transposed(_popped(arrays, "edge_index")))
            for name, rows in arrays.items():
                if not name.startswith(("node_", "edge_")):
                    raise LoadError(f"array {printable(name)}: its name starts with neither node_ nor edge_.\n{AGAIN}")
                (nodes if name.startswith("node_") else edges).add(name, rows, f"{name[:4]}s for {printable(name)}")
        if (path := raw / "graph-label.npz").exists():
            with naming(path, self.root):
                labels = _popped(read_arrays(path, self.progress), "graph_label")
                self.graph_labels = with_rows(labels, self.graph_count, "graphs")
        else:
            with naming(path := raw / "node-label.npz", self.root):
                nodes.add("y", _popped(read_arrays(path, self.progress), "node_label"), "nodes")

    def _read_typed_binary(self, raw: Path) -> None:
        with naming(path := raw / "num_nodes_dict.npz", self.root):
            self.nodes = {name: Group(flat_numbers(rows)) for name, rows in self._arrays(path)}
        with naming(path := raw / "num_edges_dict.npz", self.root):
            self.edges = {self._edge_type(name): Group(flat_numbers(rows)) for name, rows in self._arrays(path)}
        by_name = self.nodes | {_JOINT.join(kind): edges for kind, edges in self.edges.items()}
        with naming(path := raw / "edge_index_dict.npz", self.root):
            arrays = read_arrays(path, self.progress)
            for kind, edges in self.edges.items():
                edges.add_ends(_transposed(_popped(arrays, _JOINT.join(kind))))
        for path in sorted(raw.glob("[!.]*.npz")):
            if path.stem not in ("num_nodes_dict", "num_edges_dict", "edge_index_dict"):
                name = "y" if path.stem == "node-label" else path.stem.removesuffix("_dict")
                with naming(path, self.root):
                    for owner, rows in self._arrays(path):
                        if owner not in by_name:
                            raise LoadError(f"array {printable(owner)}: the graph has no such type.\n{AGAIN}")
                        by_name[owner].add(name, rows, f"of the type {printable(owner)}")

    def _arrays(self, path: Path) -> Iterator[tuple[str, Spool]]:
        return iter(sorted(read_arrays(path, self.progress).items()))

    def _edge_type(self, joined: str) -> tuple[str, ...]:
        kind = tuple(_plain(joined).split(_JOINT))
        if len(kind) != 3 or not {kind[0], kind[2]} <= self.nodes.keys():
            raise LoadError(f"{printable(', '.join(kind))} is no relation between two of its node types.\n{AGAIN}")
        return kind


def csv_file(folder: Path, stem: str) -> Path:
    """Gzipped, as it was downloaded, unless only the unpacked one is there."""
    packed, plain = folder / f"{stem}.csv.gz", folder / f"{stem}.csv"
    return plain if plain.exists() and not packed.exists() else packed


def flat_numbers(rows: Spool) -> np.ndarray:
    """Counts, or positions."""
    if len(rows) and (rows.shape[1:] not in ((), (1,)) or rows.dtype.kind not in "iu"):
        raise LoadError(f"it does not hold one whole number in each row.\n{AGAIN}")
    require(32 * len(rows))
    numbers = rows.rows(slice(None)).reshape(-1).astype(np.int64)
    for row in np.flatnonzero((numbers < 0) | (numbers > MAX_ELEMENTS))[:1]:
        raise LoadError(f"row {row + 1} holds {numbers[row]}, which is no count or position.\n{AGAIN}")
    return numbers


def with_rows(rows: Any, count: int, things: str) -> Any:
    if len(rows) != count:
        found = f"{len(rows):,}" if len(rows) < count else f"more than {count:,}"
        raise LoadError(f"it has {found} rows, but there are {count:,} {things}.\n{AGAIN}")
    return rows


def _popped(arrays: dict[str, Spool], name: str) -> Spool:
    if name not in arrays:
        raise LoadError(f"it has no array {printable(name)}.\n{AGAIN}")
    return arrays.pop(name)


def _transposed(rows: Spool) -> Spool:
    rows.transpose()
    return rows


def _is_count(text: str) -> bool:
    return bool(re.fullmatch(r" *[0-9]{1,12} *", text))


def _plain(name: str) -> str:
    """A type's name becomes part of a path."""
    if "/" in name or "\0" in name or name == "..":
        raise LoadError(f"the type {printable(name)} is no name of a folder.\n{AGAIN}")
    return name
