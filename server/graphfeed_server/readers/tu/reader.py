"""Reads a folder of TU text files into the graphs of PyG's `TUDataset`, with all their attributes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_common.source_key import TU_FILE_NAME, TU_PLACES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...memory import require
from ...progress import Progress
from ..samples import CHUNK_SAMPLES, Sink, TensorArray
from ..text import excerpt
from .number_table import NumberTable

MAX_LABEL_COLUMNS = 1 << 20  # of one label, one-hot
_ALWAYS_PLAUSIBLE_COLUMNS = 10_000  # above this, a range that few labels use is a mistake
_CHUNK_BYTES = 16 << 20
_REQUIRED = {"a": "A", "graph_indicator": "graph_indicator"}
_DECIMAL_COMMAS = re.compile(r"\s*-?\d+,\d+(,?\s+-?\d+,\d+)*")
_MISMATCH_REMEDY = "Check that the files belong together, and that none is cut off."


def is_tu_folder(folder: Path) -> bool:
    return bool(_datasets_in(folder))


def read_tu(folder: Path, sink: Sink, progress: Progress) -> None:
    tables = {
        part: NumberTable(path, progress, integers=not part.endswith("attributes"))
        for part, path in _files_in(folder).items()
    }
    indicator, adjacency = tables["graph_indicator"], tables["a"]
    for table in (table for part, table in tables.items() if part.endswith("attributes")):
        _doubt_commas(table, adjacency, sink)
    require(48 * len(indicator.values) + 96 * len(adjacency.values))  # for sorting and renumbering
    targets = tables.get("graph_attributes") or tables.get("graph_labels")
    nodes = _group_nodes(indicator, targets)
    edges = _group_edges(adjacency, nodes)
    x = _features(tables.get("node_attributes"), tables.get("node_labels"), indicator, "x")
    edge_attr = _features(tables.get("edge_attributes"), tables.get("edge_labels"), adjacency, "edge_attr")
    y, y_ptr = _targets(targets, indicator, nodes) if targets else (None, nodes.ptr)

    byte_ptr = nodes.ptr * 4 * x.width + edges.row_ptr[edges.ptr] * 4 * edge_attr.width
    for first, last in _chunks(byte_ptr):
        if (size := int(byte_ptr[last] - byte_ptr[first])) > _CHUNK_BYTES:
            require(2 * size)
        node_ptr, edge_ptr = nodes.ptr[first : last + 1], edges.ptr[first : last + 1]
        columns: dict[str, list[Any]] = {}
        if x.width:
            columns["x"] = _cut(x.rows(nodes.rows[node_ptr[0] : node_ptr[-1]]), node_ptr)
        bounds = edge_ptr.tolist()
        index = edges.index.view(TensorArray)
        columns["edge_index"] = [index[:, start:end] for start, end in pairwise(bounds)]
        if edge_attr.width:
            columns["edge_attr"] = _cut(edges.summed(edge_attr, bounds[0], bounds[-1]), edge_ptr)
        if y is not None:
            columns["y"] = _cut(y[y_ptr[first] : y_ptr[last]], y_ptr[first : last + 1])
        if not x.width:
            columns["num_nodes"] = np.diff(node_ptr).tolist()
        sink.add([dict(zip(columns, values)) for values in zip(*columns.values())])


def _doubt_commas(table: NumberTable, adjacency: NumberTable, sink: Sink) -> None:
    """`0,5` may be one number or two. The edges show how this dataset separates two."""
    is_unlike_edges = _DECIMAL_COMMAS.fullmatch(table.first_row) and not _DECIMAL_COMMAS.fullmatch(adjacency.first_row)
    if is_unlike_edges and (np.floor(table.values) == table.values).all():
        sink.warn(
            f"{table.name} was read as {table.values.shape[1]} columns of whole numbers, but "
            f"{excerpt(table.first_row)} may have decimal commas. "
            "Write points for those, or a space after each comma between columns."
        )


def _datasets_in(folder: Path) -> dict[Path, list[tuple[str, Path]]]:
    """The files of each dataset, under the start that their paths share."""
    for place in TU_PLACES:
        found: dict[Path, list[tuple[str, Path]]] = {}
        for path in sorted(folder.glob(place)):
            if match := TU_FILE_NAME.fullmatch(path.name):
                found.setdefault(path.parent / match[1].upper(), []).append((match[2].lower(), path))
        datasets = {start: files for start, files in found.items() if dict(files).keys() & _REQUIRED}
        if datasets:
            return datasets
    return {}


def _files_in(folder: Path) -> dict[str, Path]:
    datasets = _datasets_in(folder)
    if len(datasets) > 1:
        names = ", ".join(str(start.relative_to(folder)) for start in list(datasets)[:5])
        raise LoadError(
            f"it holds {len(datasets)} TU datasets ({printable(names)}).\nName a folder that holds only one."
        )
    [(start, found)] = datasets.items()
    files: dict[str, Path] = {}
    for part, path in found:
        if files.setdefault(part, path) != path:
            both = printable(f"{files[part].name} and {path.name}")
            raise LoadError(f"it holds both {both}.\nRemove one of them.")
    for part, spelling in _REQUIRED.items():
        if part not in files:
            raise LoadError(f"{printable(start.name)}_{spelling}.txt is missing.\nPut it beside the other TU files.")
    if "graph_attributes" in files:  # PyG takes these for y, and never opens the labels
        files.pop("graph_labels", None)
    return files


@dataclass
class _Nodes:
    graph: np.ndarray  # of each row in the node files
    rows: np.ndarray  # those rows, graph by graph
    ptr: np.ndarray


def _group_nodes(indicator: NumberTable, targets: NumberTable | None) -> _Nodes:
    if not len(indicator.values):
        raise LoadError(f"{indicator.name} lists no nodes.\n{_MISMATCH_REMEDY}")
    _require_width(indicator, 1, "the graph of one node")
    graph = indicator.values[:, 0] - 1
    most = max(len(graph), len(targets.values) if targets else 0)
    if (row := _first((graph < 0) | (graph >= most))) is not None:
        raise indicator.error(
            row,
            f"graph {graph[row] + 1} cannot be among the graphs of {len(graph)} nodes.\n"
            "Number the graphs 1, 2, 3 and so on.",
        )
    return _Nodes(graph, np.argsort(graph, kind="stable"), _ptr(np.bincount(graph)))


@dataclass
class _Features:
    """Attributes, then labels one-hot. Those can be far larger than the files, so they are built late."""

    attributes: np.ndarray
    hot_columns: np.ndarray
    width: int

    def rows(self, rows: np.ndarray) -> np.ndarray:
        features = np.zeros((len(rows), self.width), np.float32)
        features[:, : self.attributes.shape[1]] = self.attributes[rows]
        features[np.arange(len(rows))[:, None], self.hot_columns[rows]] = 1
        return features


def _features(attributes: NumberTable | None, labels: NumberTable | None, owner: NumberTable, field: str) -> _Features:
    count = len(owner.values)
    for table in (attributes, labels):
        if table and len(table.values) != count:
            raise LoadError(
                f"{table.name}, field {field}: it has {len(table.values)} rows, but {owner.name} has {count}."
                f"\n{_MISMATCH_REMEDY}"
            )
    values = attributes.values if attributes else np.empty((count, 0), np.float32)
    if not labels:
        return _Features(values, np.empty((count, 0), np.int64), values.shape[1])
    lowest = labels.values.min(axis=0)
    widths = labels.values.max(axis=0) - lowest + 1
    for column in np.flatnonzero(widths > _ALWAYS_PLAUSIBLE_COLUMNS):
        label = labels.values[:, column]
        if widths[column] > min(MAX_LABEL_COLUMNS, 100 * len(np.unique(label))):
            row = int(np.abs(label - np.median(label)).argmax())
            raise labels.error(
                row,
                f"the label {label[row]} would make field {field} {widths[column]} one-hot columns wide.\n"
                "Number the labels 0, 1, 2 and so on, or move measurements to the attributes file.",
            )
    starts = values.shape[1] + _ptr(widths)
    return _Features(values, labels.values + (starts[:-1] - lowest), int(starts[-1]))


@dataclass
class _Edges:
    """Sorted, with no self-loops. An edge that the file repeats is one edge with several rows."""

    index: np.ndarray  # [2, edges], numbered within each graph
    ptr: np.ndarray  # graph -> edges
    rows: np.ndarray  # of the edge files
    row_ptr: np.ndarray  # edge -> rows

    def summed(self, features: _Features, start: int, end: int) -> np.ndarray:
        row_ptr = self.row_ptr[start : end + 1]
        values = features.rows(self.rows[row_ptr[0] : row_ptr[-1]])
        if len(self.rows) == self.index.shape[1]:
            return values
        # In file order and from zero, as PyG adds them wherever its sort is stable.
        sums = np.zeros((end - start, features.width), np.float32)
        with np.errstate(all="ignore"):
            np.add.at(sums, np.repeat(np.arange(end - start), np.diff(row_ptr)), values)
        return sums


def _group_edges(adjacency: NumberTable, nodes: _Nodes) -> _Edges:
    if not len(adjacency.values):
        raise LoadError(f"{adjacency.name} lists no edges.\n{_MISMATCH_REMEDY}")
    _require_width(adjacency, 2, "the two nodes of one edge")
    pairs = adjacency.values - 1
    node_count = len(nodes.graph)
    if (cell := _first((pairs < 0) | (pairs >= node_count))) is not None:
        raise adjacency.error(
            cell // 2,
            f"field edge_index refers to node {pairs.flat[cell] + 1}, but the nodes are 1 to {node_count}.\n"
            "Number the nodes from 1, and check that the graph indicator file is not cut off.",
        )
    graphs = nodes.graph[pairs]
    if (row := _first(graphs[:, 0] != graphs[:, 1])) is not None:
        (source, target), (source_graph, target_graph) = pairs[row] + 1, graphs[row] + 1
        raise adjacency.error(
            row,
            f"field edge_index joins node {source} of graph {source_graph} to node {target} of graph "
            f"{target_graph}.\nRemove the edge, or correct the graph indicator file.",
        )
    del graphs  # these arrays set the load's peak
    position = np.empty(node_count, np.int64)
    position[nodes.rows] = np.arange(node_count)
    rows = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
    keys = position[pairs[rows, 0]] * node_count + position[pairs[rows, 1]]
    del pairs
    order = np.argsort(keys, kind="stable")
    rows, keys = rows[order], keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    graph = nodes.graph[adjacency.values[rows[firsts], 0] - 1]
    index = np.stack(np.divmod(keys[firsts], node_count)) - nodes.ptr[graph]
    ptr = _ptr(np.bincount(graph, minlength=len(nodes.ptr) - 1))
    return _Edges(index, ptr, rows, np.append(firsts, len(rows)))


def _targets(table: NumberTable, indicator: NumberTable, nodes: _Nodes) -> tuple[np.ndarray, np.ndarray]:
    y = table.values
    if y.dtype == np.int64:
        y = np.searchsorted(np.unique(y), y).astype(np.int64)
    if y.shape[1] == 1:
        y = y[:, 0]
    graph_count = len(nodes.ptr) - 1
    if len(y) == graph_count:
        return y, np.arange(graph_count + 1)
    if len(y) == len(nodes.rows):  # PyG allows a target for each node here
        return y[nodes.rows], nodes.ptr
    raise LoadError(
        f"{table.name}, field y: it has {len(y)} rows, but {indicator.name} has {graph_count} graphs.\n"
        f"{_MISMATCH_REMEDY}"
    )


def _require_width(table: NumberTable, width: int, meaning: str) -> None:
    if table.values.shape[1] != width:
        raise table.error(0, f"a row has {table.values.shape[1]} numbers, not {width}.\nWrite {meaning} on each line.")


def _chunks(byte_ptr: np.ndarray) -> Iterator[tuple[int, int]]:
    first = 0
    while first < len(byte_ptr) - 1:
        fitting = int(np.searchsorted(byte_ptr, byte_ptr[first] + _CHUNK_BYTES, "right")) - 1
        last = min(max(fitting, first + 1), first + CHUNK_SAMPLES)
        yield first, last
        first = last


def _cut(rows: np.ndarray, ptr: np.ndarray) -> list[np.ndarray]:
    bounds, tensor = (ptr - ptr[0]).tolist(), rows.view(TensorArray)
    return [tensor[start:end] for start, end in pairwise(bounds)]


def _ptr(counts: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], np.cumsum(counts)))


def _first(mask: np.ndarray) -> int | None:
    return int(mask.argmax()) if mask.any() else None
