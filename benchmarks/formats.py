"""Ten times the samples should cost about ten times the time and memory, in every format."""

import gzip
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from . import peers, report, samples
from .probes import probe
from .server import DATA_SERVER
from .workloads import FOLDER, MOLECULES, Flat

_SIZES = (300, 4_000, 40_000)  # the first only warms up


def _as_arrays(flat: Flat) -> list[dict[str, np.ndarray]]:
    return [{key: tensor.numpy() for key, tensor in graph.items()} for graph in flat.graphs()]


def _collated(flat: Flat, path: Path) -> None:
    from torch_geometric.data import InMemoryDataset

    InMemoryDataset.save(peers.as_pyg(flat.graphs()), str(path))


def _pickled_chunks(flat: Flat, path: Path) -> None:
    graphs = _as_arrays(flat)
    path.write_bytes(b"".join(pickle.dumps(graphs[start : start + 1000]) for start in range(0, len(graphs), 1000)))


def _json_lines(flat: Flat, path: Path) -> None:
    lines = (json.dumps({"ids": graph["edge_index"].ravel().tolist(), "text": "a b c"}) for graph in _as_arrays(flat))
    data = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)


def _json_floats(flat: Flat, path: Path) -> None:
    rows = np.split(flat.x[:, :3].astype(np.float64).round(6), flat.node_ptr[1:-1])
    path.write_text("\n".join(json.dumps({"pos": pos.tolist(), "energy": at / 7}) for at, pos in enumerate(rows)))


def _json_array(flat: Flat, path: Path) -> None:
    graphs = [{"z": graph["y"].tolist(), "edge_index": graph["edge_index"].tolist()} for graph in flat.graphs()]
    path.write_text(json.dumps(graphs))


def _edges_in_rows(flat: Flat, path: Path) -> None:
    torch.save([graph | {"edge_index": graph["edge_index"].T.contiguous()} for graph in flat.graphs()], path)


def _columns(flat: Flat, path: Path) -> None:
    count = len(flat.node_ptr) - 1
    np.savez(path, features=flat.x[: 10 * count].reshape(count, -1), label=flat.y[:count])


def _tu(flat: Flat, path: Path) -> None:
    path.mkdir()
    nodes = np.diff(flat.node_ptr)
    edges = flat.edge_index + np.repeat(flat.node_ptr[:-1], np.diff(flat.edge_ptr)) + 1
    tables = {"A": edges.T, "graph_indicator": np.repeat(np.arange(len(nodes)) + 1, nodes), "node_labels": flat.y}
    for name, values in tables.items():
        np.savetxt(path / f"M_{name}.txt", values, "%d", ", ")


def _pack(flat: Flat, path: Path) -> None:
    subprocess.run(
        [*DATA_SERVER, "pack", source("dicts.pt", len(flat.node_ptr) - 1), path], check=True, capture_output=True
    )


def _python(flat: Flat, path: Path) -> None:
    imports = f"import os, sys\nsys.path.append(os.getcwd())\nfrom {samples.__name__} import Pairs\n"
    path.write_text(f"{imports}\npairs = Pairs({flat.count})\n")


_WRITERS: dict[str, Callable[[Flat, Path], object]] = {
    "dicts.pt": lambda flat, path: torch.save(flat.graphs(), path),
    "old.pt": lambda flat, path: torch.save(flat.graphs(), path, _use_new_zipfile_serialization=False),
    "data.pt": lambda flat, path: torch.save(peers.as_pyg(flat.graphs()), path),
    "collated.pt": _collated,
    "tokens.pt": lambda flat, path: torch.save(samples.sentences(len(flat.node_ptr) - 1), path),
    "edges_in_rows.pt": _edges_in_rows,
    "chunks.pkl": _pickled_chunks,
    "lines.jsonl": _json_lines,
    "lines.jsonl.gz": _json_lines,
    "floats.jsonl": _json_floats,
    "array.json": _json_array,
    "columns.npz": _columns,
    "tu": _tu,
    "pack": _pack,
    "pairs.py": _python,
}
_LABELS = {
    "dicts.pt": "`.pt` of dicts",
    "old.pt": "old `.pt`",
    "data.pt": "`.pt` of PyG `Data`",
    "collated.pt": "`InMemoryDataset`",
    "chunks.pkl": "pickled chunks",
    "lines.jsonl": "JSON Lines",
    "lines.jsonl.gz": "JSON Lines, gzipped",
    "columns.npz": "`.npz`",
    "tu": "TU",
    "pack": "pack",
    "pairs.py": "`Dataset` of pairs",
}


def source(name: str, count: int) -> str:
    """Written once, and renamed into place, so that an interrupted run leaves no half of a file."""
    path = FOLDER / f"formats_{count}" / name
    if not path.exists():
        print(f"(writing {path})", file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            _WRITERS[name](MOLECULES.times(count).flat(), Path(folder, name))
            Path(folder, name).rename(path)
    return f"{path}:pairs" if path.suffix == ".py" else str(path)


def run() -> None:
    rows = []
    for name, label in _LABELS.items():
        warm_up, *sources = (source(name, count) for count in _SIZES)
        found = []
        for each in sources:
            with probe("load", warm_up, each) as loader:
                found.append(loader.answer())
        small, large = found
        cells = [f"{large['seconds']:.2f} s", f"{large['seconds'] / small['seconds']:.1f}x"]
        rows.append([label, *cells, report.megabytes(large["peak"]), f"{large['peak'] / small['peak']:.1f}x"])
    added_pair = (large["peak"] - small["peak"]) / (_SIZES[2] - _SIZES[1])
    header = ["Format", "Time", "x a tenth's", "Peak growth", "x a tenth's"]
    report.table(f"Loading {_SIZES[2]:,} samples, beside {_SIZES[1]:,}", header, rows)
    codes = 4 * (samples.DRUGS.count * 384 + samples.TARGETS.count * 1280)
    distinct = samples.DRUGS.flat().nbytes + samples.TARGETS.flat().nbytes + codes
    cells = [report.at_most(large["bytes"] / distinct, 1.2, "{:.2f}x"), report.at_most(added_pair, 1000, "{:,.0f} B")]
    report.table("Pairs (target)", ["Store, x the distinct data", "Peak for each added pair"], [cells])
