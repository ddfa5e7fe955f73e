"""How small the store is, and how much more a load takes at its peak."""

import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import peers, report
from .server import Server, peak_memory, proportional_memory
from .workloads import DETECTOR, FOLDER, MOLECULES, OGB, ONE_HOT, PROTEINS, Flat, Workload

FEW = 3  # samples, for what the same command takes with next to no data
_SMALLER_BY = {OGB: 7, ONE_HOT: 4}
_MB = "{:,.0f} MB"


class Footprint(NamedTuple):
    """In bytes. The last two are above those of the same command on a few samples."""

    store: int
    held: int
    peak: int

    def peak_cell(self, samples: int) -> str:
        return report.at_most(self.peak / 1e6, (1.15 * self.store + 500 * samples + 100e6) / 1e6, _MB)


def footprint(server: Server, bare: Footprint | None = None) -> Footprint:
    held, peak = proportional_memory(server.process.pid), peak_memory(server.process.pid)
    return Footprint(server.store_bytes(), *((held - bare.held, peak - bare.peak) if bare else (held, peak)))


def bare_footprint(*arguments: object) -> Footprint:
    for _ in range(2):  # numba may compile in the first
        with Server(*arguments) as server:
            found = footprint(server)
    return found


def unchanged(sample: Any) -> Any:
    return sample


def _views(flat: Flat) -> list[dict[str, torch.Tensor]]:
    whole = {key: torch.from_numpy(getattr(flat, key)) for key in ("x", "edge_index", "edge_attr", "y")}
    nodes, edges = flat.node_ptr.tolist(), flat.edge_ptr.tolist()
    return [
        {
            "x": whole["x"][nodes[at] : nodes[at + 1]],
            "edge_index": whole["edge_index"][:, edges[at] : edges[at + 1]],
            "edge_attr": whole["edge_attr"][edges[at] : edges[at + 1]],
            "y": whole["y"][at : at + 1],
        }
        for at in range(flat.count)
    ]


def _shuffled_views(flat: Flat, path: Path) -> None:
    torch.save(random.Random(0).sample(_views(flat), flat.count), path)


def _collated(flat: Flat, path: Path) -> None:
    from torch_geometric.data import InMemoryDataset

    InMemoryDataset.save(peers.as_pyg(flat.graphs()), str(path))


_LAYOUTS: dict[str, tuple[str, Callable[[Flat, Path], object]]] = {
    "PyG `Data`": ("data", lambda flat, path: torch.save(peers.as_pyg(flat.graphs()), path)),
    "PyG's `(data, slices)`": ("collated", _collated),
    "dicts by id": ("ids", lambda flat, path: torch.save({f"m{n}": g for n, g in enumerate(flat.graphs())}, path)),
    "dicts of numpy arrays": ("numpy", lambda flat, path: torch.save(list(flat.arrays()), path)),
    "views of four tensors": ("views", lambda flat, path: torch.save(_views(flat), path)),
    "those views, shuffled": ("shuffled", _shuffled_views),
    "torch's old format": (
        "old",
        lambda flat, path: torch.save(flat.graphs(), path, _use_new_zipfile_serialization=False),
    ),
}


def _file(workload: Workload, layout: str) -> Path:
    if not layout:
        return workload.file()
    name, write = _LAYOUTS[layout]
    path = workload.path.with_suffix(f".{name}.pt")
    if not path.exists():
        print(f"(writing {path})", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            write(workload.flat(), Path(folder, path.name))
            Path(folder, path.name).rename(path)
    return path


def _measure(workload: Workload, layout: str = "", *flags: str) -> tuple[Footprint, float]:
    bare = bare_footprint(_file(workload.times(FEW), layout), *flags)
    with Server(_file(workload, layout), *flags) as server:
        return footprint(server, bare), server.ready_seconds


def run() -> None:
    rows = []
    for workload in (OGB, ONE_HOT, MOLECULES, DETECTOR, PROTEINS):
        (found, _), tensors, target = _measure(workload), workload.flat().nbytes, _SMALLER_BY.get(workload)
        smaller = report.at_least(tensors / found.store, target) if target else f"{tensors / found.store:.1f}x"
        sizes = map(report.megabytes, (tensors, found.store, found.held))
        rows.append([workload.name, *sizes, smaller, found.peak_cell(workload.count)])
    header = ["Graphs", "Tensors", "Store", "Server's PSS", "Smaller by", "Peak"]
    report.table(f"The store, and the server above one with {FEW} samples (target)", header, rows)

    rows = []
    preprocess = ("--preprocess", f"{__name__}:{unchanged.__name__}")
    cases = {"dicts": ("",), "dicts, with `--preprocess`": ("", *preprocess)} | {each: (each,) for each in _LAYOUTS}
    cases["PyG's `(data, slices)`, with `--preprocess`"] = ("PyG's `(data, slices)`", *preprocess)
    for label, arguments in cases.items():
        found, seconds = _measure(OGB, *arguments)
        rows.append([label, f"{seconds:.1f} s", report.megabytes(found.store), found.peak_cell(OGB.count)])
    header = ["Saved as", "Ready after", "Store", "Peak"]
    report.table(f"Loading {OGB.count:,} {OGB.name} graphs, above {FEW} (target)", header, rows)
