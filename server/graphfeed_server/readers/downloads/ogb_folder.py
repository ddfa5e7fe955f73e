"""Reads an OGB dataset's folder into the graphs that `ogb` gives, with their labels as `y`. It never imports `ogb`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError

from ...progress import Progress
from ..chunks import JoinedTensors, Table, chunks_by_size
from ..layouts import Layout, Objects, add_container, add_parts
from ..samples import EnoughSamples, Graph, HeteroGraph, Sink, TensorArray
from .late_fields import LateFields
from .ogb_catalog import facts_of
from .ogb_raw import AGAIN, Group, RawFolder
from .ogb_splits import Split, read_splits
from .spool import Spool


def read_ogb(folder: Path, sink: Sink, progress: Progress) -> None:
    names = [path.name for path in (folder / "raw").iterdir()]
    if not any(name.startswith(("graph-label.", "node-label")) for name in names):
        raise LoadError(
            "it has neither raw/graph-label nor raw/node-label, and OGB's link datasets are not read.\n"
            "Download it again, or load it with ogb in a Python function and name that as FILE.py:NAME."
        )
    facts = facts_of(folder, is_binary="data.npz" in names or "edge_index_dict.npz" in names)
    raw = RawFolder(folder, progress)
    raw.read(has_word_labels=facts.has_word_labels)
    if raw.graph_labels is not None:
        splits = read_splits(raw, facts.split, {None: raw.graph_count})
        _add_graph_parts(raw, {name: split[None] for name, split in splits.items()}, facts.adds_inverse_edges, sink)
    elif raw.graph_count == 1:
        splits = read_splits(raw, facts.split, {kind: nodes.total for kind, nodes in raw.nodes.items()})
        _add_one_graph(raw, splits, facts.adds_inverse_edges, sink)
    else:
        raise LoadError(f"it has node labels, and {raw.graph_count:,} graphs in place of one.\n{AGAIN}")


def _add_graph_parts(raw: RawFolder, splits: dict[str, np.ndarray], adds_inverse: bool, sink: Sink) -> None:
    if not splits:
        return _add_graphs(raw, np.arange(raw.graph_count), adds_inverse, sink)
    if unused := raw.graph_count - len(np.unique(np.concatenate(list(splits.values())))):
        raw.warnings.append(
            f"{unused:,} of its {raw.graph_count:,} graphs are in no split, and are left out. "
            "Without its split folder, it is one dataset of all its graphs."
        )
    add_parts({name: partial(_add_graphs, raw, positions, adds_inverse) for name, positions in splits.items()}, sink)


def _add_graphs(raw: RawFolder, positions: np.ndarray, adds_inverse: bool, sink: Sink) -> None:
    for warning in raw.warnings:
        sink.warn(warning)
    nodes, edges, labels, copies = raw.nodes[None], raw.edges[None], raw.graph_labels, 1 + adds_inverse
    sizes = nodes.counts[positions] * _row_bytes(nodes) + edges.counts[positions] * _row_bytes(edges) * copies
    for chosen in map(positions.__getitem__, chunks_by_size(sizes)):
        columns: dict[str, Any] = {}
        for name, rows in _gathered(edges, chosen):
            counts = edges.counts[chosen] * copies
            if name == "edge_index":
                columns[name] = _edge_indexes(_with_inverses(rows) if adds_inverse else rows, counts)
            else:
                columns[name] = JoinedTensors.of_rows(rows.repeat(2, 0) if adds_inverse else rows, counts)
        columns |= {name: JoinedTensors.of_rows(rows, nodes.counts[chosen]) for name, rows in _gathered(nodes, chosen)}
        columns["num_nodes"] = nodes.counts[chosen].tolist()
        if isinstance(labels, Spool):
            columns["y"] = JoinedTensors.of_rows(labels.rows(chosen).reshape(len(chosen), 1, -1))
        elif labels:
            columns["y"] = [list(labels[position]) for position in chosen.tolist()]
        sink.add(Table(columns, len(chosen)))


def _row_bytes(group: Group) -> int:
    return sum(rows.row_bytes for rows in group.fields.values())


def _gathered(group: Group, graphs: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each field's rows in these graphs."""
    if group.fields:
        counts = group.counts[graphs]
        ptr = np.append(0, np.cumsum(counts))
        which = np.repeat(group.ptr[graphs] - ptr[:-1], counts) + np.arange(ptr[-1])
        yield from ((name, rows.rows(which)) for name, rows in group.fields.items())


def _edge_indexes(pairs: np.ndarray, counts: np.ndarray) -> JoinedTensors:
    """Each graph's [E, 2] as [2, E]."""
    flat, sources = (
        np.empty(pairs.size, pairs.dtype),
        np.repeat(np.cumsum(counts) - counts, counts) + np.arange(len(pairs)),
    )
    flat[sources], flat[sources + np.repeat(counts, counts)] = pairs.T
    return JoinedTensors(flat, np.column_stack([np.full(len(counts), 2), counts]))


def _with_inverses(pairs: np.ndarray) -> np.ndarray:
    """Each edge is followed by its reverse."""
    return pairs[:, [0, 1, 1, 0]].reshape(-1, 2)


def _add_one_graph(raw: RawFolder, splits: dict[str, Split], adds_inverse: bool, sink: Sink) -> None:
    for warning in raw.warnings:
        sink.warn(warning)
    late = LateFields(raw.progress)
    stores: dict[Any, dict[str, Any]] = {kind: {} for kind in (*raw.nodes, *raw.edges)}
    for kind, edges in raw.edges.items():
        for name, rows in edges.fields.items():
            count = len(rows) * (1 + adds_inverse)
            shape = (2, count) if name == "edge_index" else (count, *rows.shape[1:])
            stores[kind][name] = late.tensor(shape, rows.dtype, _edge_blocks(name, rows, adds_inverse))
    for kind, nodes in raw.nodes.items():
        stores[kind] |= {
            name: late.tensor(rows.shape, rows.dtype, rows.blocks()) for name, rows in nodes.fields.items()
        }
        stores[kind]["num_nodes"] = nodes.total
        stores[kind] |= {f"{name}_idx": each[kind].view(TensorArray) for name, each in splits.items() if kind in each}
    graph = stores.get(None) or HeteroGraph({kind: Graph(store) for kind, store in stores.items()})
    try:
        add_container(graph, sink, _OneGraph(are_as_saved=True))
    except EnoughSamples:
        late.deliver()
        raise
    late.deliver()


def _edge_blocks(name: str, rows: Spool, adds_inverse: bool) -> Iterator[np.ndarray]:
    if name != "edge_index":
        return (block.repeat(2, 0) if adds_inverse else block for block in rows.blocks())
    return ((_with_inverses(pairs) if adds_inverse else pairs)[:, end] for end in (0, 1) for pairs in rows.blocks())


class _OneGraph(Objects):
    """One sample for batches. `graphfeed.load` gives the graph itself, whose tensors are then not copied."""

    def add_dataset(self, container: Any, layout: Layout) -> None:
        layout.add([container])
