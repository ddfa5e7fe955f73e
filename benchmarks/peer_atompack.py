"""LeMaterial's Atompack, uncompressed and mapped, read with `get_molecules_flat`, its fastest way to a batch.

That call joins values for each atom and values of one shape for each molecule. It refuses an `edge_index`, and reading
molecule by molecule takes several times as long. So each graph is a record in each of two files:

- In `nodes.atp` an atom is a node, with `x` and `y` as custom properties. Every atom must have a position and an
  atomic number, which these graphs lack, so 13 bytes of each node are filler.
- In `edges.atp` an atom is an edge, with `edge_attr` as a custom property. Its two ends are the first two coordinates
  of the position, which float32 holds exactly. With the filler that takes 13 bytes, where two int64 take 16.
"""

import itertools
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from .peers import IndexBatches, by_index_batches, kept
from .workloads import Flat, Graph, Workload

_FILES = ("nodes.atp", "edges.atp")


def _records(graph: dict[str, np.ndarray], y_is_per_graph: bool) -> tuple[Any, Any]:
    from atompack import Molecule

    ends = np.zeros((graph["edge_index"].shape[1], 3), np.float32)
    ends[:, :2] = graph["edge_index"].T
    nodes = Molecule.from_arrays(np.zeros((len(graph["x"]), 3), np.float32), np.ones(len(graph["x"]), np.uint8))
    edges = Molecule.from_arrays(ends, np.ones(len(ends), np.uint8))
    nodes.set_property("x", graph["x"], scope="atom")
    if y_is_per_graph:
        nodes.set_property("y", graph["y"].item())
    else:
        nodes.set_property("y", graph["y"], scope="atom")
    if "edge_attr" in graph:
        edges.set_property("edge_attr", graph["edge_attr"], scope="atom")
    return nodes, edges


def _write(flat: Flat, folder: Path) -> None:
    from atompack import Database

    databases = [Database(str(folder / name), compression="none") for name in _FILES]
    records = (_records(graph, flat.y_is_per_graph) for graph in flat.arrays())
    while chunk := list(itertools.islice(records, 1024)):
        for database, molecules in zip(databases, zip(*chunk)):
            database.add_molecules(list(molecules))
    for database in databases:
        database.flush()


class _Gather(Dataset):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _databases(self) -> list[Any]:
        """Opened by the process that reads, because a database cannot be pickled for a worker."""
        from atompack import Database

        return [Database.open(str(self._folder / name)) for name in _FILES]

    def __getitem__(self, chosen: np.ndarray) -> Graph:
        indices = chosen.tolist()
        nodes, edges = (database.get_molecules_flat(indices) for database in self._databases)
        counts = nodes["n_atoms"].astype(np.int64)
        ptr = np.append(0, counts.cumsum())
        edge_index = edges["positions"][:, :2].T.astype(np.int64, order="C")
        edge_index += np.repeat(ptr[:-1], edges["n_atoms"])
        arrays = {"edge_index": edge_index, "batch": np.repeat(np.arange(len(indices)), counts), "ptr": ptr}
        arrays |= nodes["atom_properties"] | edges.get("atom_properties", {})
        if "y" not in arrays:
            arrays["y"] = nodes["properties"]["y"].reshape(-1, 1)
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


class Atompack:
    def __init__(self, workload: Workload) -> None:
        self._folder = kept(workload, ".atompack", _write)

    def loader(self, batches: IndexBatches, workers: int) -> Iterable[Any]:
        # A forked worker would wait for ever on Atompack's pool of threads, which the fork leaves behind.
        return by_index_batches(_Gather(self._folder), batches, workers, multiprocessing_context="spawn")
