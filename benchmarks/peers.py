"""What people use today. Each function gives a loader of batches with x, edge_index, y, batch and ptr."""

import contextlib
import io
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .workloads import Flat, Graph, Workload

KEYS = ("x", "edge_index", "edge_attr", "y", "batch", "ptr")


def check_same_data(name: str, theirs: Iterable[Any], ours: Iterable[Any]) -> None:
    for their, our in itertools.islice(zip(theirs, ours, strict=True), 4):
        for key in filter(our.__contains__, KEYS):
            if their[key].dtype != our[key].dtype or not torch.equal(their[key], our[key]):
                sys.exit(f"{name} and graphfeed disagree on {key}")


def kept(workload: Workload, suffix: str, write: Callable[[Flat, Path], None]) -> Path:
    """A peer's folder. It is renamed into place, so that an interrupted run leaves no half of one."""
    folder = workload.path.with_suffix(suffix)
    if not folder.exists():
        print(f"(writing {folder})", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
            (draft := Path(parent, "draft")).mkdir()
            write(workload.flat(), draft)
            draft.rename(folder)
    return folder


def worker_options(workers: int) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0}


def collate(graphs: list[Graph]) -> Graph:
    counts = torch.tensor([graph["x"].shape[0] for graph in graphs])
    ptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    batch = {
        "x": torch.cat([graph["x"] for graph in graphs]),
        "edge_index": torch.cat([graph["edge_index"] + start for graph, start in zip(graphs, ptr.tolist())], 1),
        "y": torch.cat([graph["y"] for graph in graphs]),
        "batch": torch.repeat_interleave(counts),
        "ptr": ptr,
    }
    if "edge_attr" in graphs[0]:
        batch["edge_attr"] = torch.cat([graph["edge_attr"] for graph in graphs])
    return batch


def plain(graphs: list[Graph], batch_size: int, shuffle: bool, workers: int, **options: Any) -> Iterable[Any]:
    return DataLoader(graphs, batch_size, shuffle, collate_fn=collate, **worker_options(workers), **options)


def pyg(graphs: list[Any], batch_size: int, shuffle: bool, workers: int) -> Iterable[Any]:
    from torch_geometric.loader import DataLoader

    return DataLoader(graphs, batch_size, shuffle, **worker_options(workers))


def as_pyg(graphs: list[Graph]) -> list[Any]:
    from torch_geometric.data import Data

    return [Data(**graph) for graph in graphs]


def _rows(ptr: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = ptr[chosen]
    counts = ptr[chosen + 1] - starts
    new_ptr = np.append(0, counts.cumsum())
    return np.repeat(starts - new_ptr[:-1], counts) + np.arange(new_ptr[-1]), counts, new_ptr


class FlatGather(Dataset):
    def __init__(self, flat: Flat) -> None:
        self._flat = flat

    def __getitem__(self, chosen: np.ndarray) -> Graph:
        flat = self._flat
        nodes, node_counts, ptr = _rows(flat.node_ptr, chosen)
        edges, edge_counts, _ = _rows(flat.edge_ptr, chosen)
        edge_index = flat.edge_index.take(edges, 1)
        edge_index += np.repeat(ptr[:-1], edge_counts)
        batch = np.repeat(np.arange(len(chosen)), node_counts)
        y = flat.y.take(chosen if flat.y_is_per_graph else nodes, 0)
        arrays = {"x": flat.x.take(nodes, 0), "edge_index": edge_index, "y": y, "batch": batch, "ptr": ptr}
        if flat.edge_attr is not None:
            arrays["edge_attr"] = flat.edge_attr.take(edges, 0)
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


class IndexBatches:
    """One rank's share of each epoch."""

    def __init__(self, count: int, batch_size: int, shuffle: bool, rank: int = 0, world_size: int = 1) -> None:
        self._count, self._batch_size, self._shuffle = count, batch_size, shuffle
        self._share, self._random = slice(rank, None, world_size), np.random.default_rng(0)

    def __iter__(self) -> Iterator[np.ndarray]:
        order = (self._random.permutation if self._shuffle else np.arange)(self._count)[self._share]
        return (order[start : start + self._batch_size] for start in range(0, len(order), self._batch_size))


class _Mapped:
    """A loader without DataLoader's own overhead, as an expert would write it."""

    def __init__(self, dataset: Any, batches: Iterable[Any]) -> None:
        self._dataset, self._batches = dataset, batches

    def __iter__(self) -> Iterator[Any]:
        return map(self._dataset.__getitem__, self._batches)


def by_index_batches(dataset: Any, batches: IndexBatches, workers: int, **options: Any) -> Iterable[Any]:
    if not workers:
        return _Mapped(dataset, batches)
    return DataLoader(dataset, None, sampler=batches, **worker_options(workers), **options)


def flat_arrays(flat: Flat, batch_size: int, shuffle: bool, workers: int) -> Iterable[Any]:
    return by_index_batches(FlatGather(flat), IndexBatches(flat.count, batch_size, shuffle), workers)


class _ArrowGather(Dataset):
    """Takes a batch in Arrow's own format, which is many times faster than rows of tensors."""

    def __init__(self, flat: Flat) -> None:
        import datasets
        import pyarrow as pa

        self._features = flat.x.shape[1]
        columns = {
            "x": (flat.node_ptr * self._features, flat.x.ravel()),
            "y": (flat.node_ptr, flat.y),
            "sources": (flat.edge_ptr, flat.edge_index[0]),
            "targets": (flat.edge_ptr, flat.edge_index[1]),
        }
        table = pa.table({name: pa.LargeListArray.from_arrays(*parts) for name, parts in columns.items()})
        self._rows = datasets.Dataset(table, fingerprint="benchmark").with_format("arrow")

    def __getitem__(self, chosen: np.ndarray) -> Graph:
        table = self._rows[chosen]
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        values = {name: column.flatten().to_numpy() for name, column in columns.items()}
        nodes, edges = (columns[name].value_lengths().to_numpy() for name in ("y", "sources"))
        ptr = np.append(0, nodes.cumsum())
        arrays = {
            "x": values["x"].reshape(-1, self._features),
            "edge_index": np.stack([values["sources"], values["targets"]]) + np.repeat(ptr[:-1], edges),
            "y": values["y"],
            "batch": np.repeat(np.arange(len(chosen)), nodes),
            "ptr": ptr,
        }
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


def hugging_face(flat: Flat, batch_size: int, shuffle: bool, workers: int) -> Iterable[Any]:
    return by_index_batches(_ArrowGather(flat), IndexBatches(flat.count, batch_size, shuffle), workers)


def litdata(workload: Workload, graphs: list[Graph], shuffle: bool, workers: int) -> Iterable[Any]:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # it would ask the internet
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    folder = workload.path.with_suffix(".litdata")
    if not (folder / "index.json").exists():
        folder.mkdir(exist_ok=True)
        with contextlib.redirect_stdout(io.StringIO()):
            cache = Cache(str(folder), chunk_bytes="64MB")
            for index, graph in enumerate(graphs):
                cache[index] = graph
            cache.done()
            cache.merge()
    dataset = StreamingDataset(str(folder), shuffle=shuffle)
    return StreamingDataLoader(dataset, batch_size=workload.batch_size, collate_fn=collate, num_workers=workers)


class Memcpy:
    """Copies as many bytes as a batch has, on one thread, into one buffer. Yields the graphs that this stands for.

    It walks through as much memory as the dataset takes, as a loader must.
    """

    def __init__(self, workload: Workload, flat: Flat) -> None:
        self._graphs, self._batches = workload.batch_size, workload.count // workload.batch_size
        size = (flat.nbytes + flat.y.nbytes + flat.node_ptr.nbytes) * workload.batch_size // workload.count
        source = np.ones(size * self._batches, np.uint8).data
        self._sources = [source[batch * size :][:size] for batch in range(self._batches)]
        self._target = np.ones(size, np.uint8).data

    def __iter__(self) -> Iterator[int]:
        for source in self._sources:
            self._target[:] = source
            yield self._graphs
