"""OGB's and PyG's folders, written and read by those libraries."""

import contextlib
import io
import sys
import types
from pathlib import Path

import numpy as np
import torch

from .workloads import OGB, Flat

_SPLITS = ("train", "valid", "test")


def _import_ogb() -> None:
    """Without `outdated`, with which it would ask PyPI for a newer version."""
    sys.modules["outdated"] = types.SimpleNamespace(check_outdated=lambda _name, version: (False, version))
    import ogb  # noqa: F401


def _splits(count: int) -> dict[str, np.ndarray]:
    shuffled = np.random.default_rng(0).permutation(count)
    return dict(zip(_SPLITS, np.split(shuffled, [count * 8 // 10, count * 9 // 10])))


def write_ogb_csv(path: Path, count: int) -> Path:
    """ogb has no writer for these. Its datasets' are pandas', with each bond once."""
    import pandas as pd

    flat, folder = OGB.times(count).flat(), path / "ogbg_molhiv"
    tables = {
        "raw/edge": flat.edge_index[:, ::2].T,
        "raw/edge-feat": flat.edge_attr[::2],
        "raw/node-feat": flat.x,
        "raw/num-node-list": np.diff(flat.node_ptr),
        "raw/num-edge-list": np.diff(flat.edge_ptr) // 2,
        "raw/graph-label": flat.y,
    } | {f"split/scaffold/{name}": positions for name, positions in _splits(count).items()}
    for name, rows in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        packing = {"method": "gzip", "compresslevel": 1}
        pd.DataFrame(rows).to_csv(folder / f"{name}.csv.gz", header=False, index=False, compression=packing)
    return folder


def read_ogb_csv(source: Path) -> None:
    """As GraphPropPredDataset does the first time, without the copy that it then saves."""
    _import_ogb()
    import pandas as pd
    from ogb.io.read_graph_raw import read_csv_graph_raw

    with _quiet():
        graphs = read_csv_graph_raw(str(source / "raw"), add_inverse_edge=True)
    labels = pd.read_csv(source / "raw/graph-label.csv.gz", header=None).values
    for name in _SPLITS:
        for at in pd.read_csv(source / f"split/scaffold/{name}.csv.gz", header=None).values[:, 0]:
            graphs[at], labels[at]


def write_ogb_binary(path: Path, count: int) -> Path:
    _import_ogb()
    from ogb.io import DatasetSaver

    flat = OGB.times(count).flat()
    graphs = [
        {
            "edge_index": each["edge_index"],
            "edge_feat": each["edge_attr"],
            "node_feat": each["x"],
            "num_nodes": len(each["x"]),
        }
        for each in flat.arrays()
    ]
    with _quiet():
        saver = DatasetSaver("ogbg-bench", is_hetero=False, version=1, root=str(path / "saved"))
        saver.save_graph_list(graphs)
        saver.save_target_labels(flat.y)
        saver.save_split(_splits(count), "random")
    return Path(saver.dataset_dir)


def read_ogb_binary(source: Path) -> None:
    _import_ogb()
    from ogb.io.read_graph_raw import read_binary_graph_raw

    with _quiet():
        graphs = read_binary_graph_raw(str(source / "raw"))
    labels = np.load(source / "raw/graph-label.npz")["graph_label"]
    for positions in torch.load(source / "split/random/split_dict.pt", weights_only=False).values():
        for at in positions:
            graphs[at], labels[at]


def _processed_folder(path: Path) -> Path:
    (folder := path / "processed").mkdir(parents=True, exist_ok=True)
    for name in ("pre_transform.pt", "pre_filter.pt"):
        torch.save("None", folder / name)
    return folder


def _pyg_graphs(flat: Flat) -> list:
    from torch_geometric.data import Data

    return [Data(**graph) for graph in flat.graphs()]


def write_pyg_joined(path: Path, count: int) -> Path:
    from torch_geometric.data import InMemoryDataset

    InMemoryDataset.save(_pyg_graphs(OGB.times(count).flat()), str(_processed_folder(path) / "data.pt"))
    return path


def read_pyg_joined(source: Path) -> None:
    from torch_geometric.data import InMemoryDataset

    dataset = InMemoryDataset()
    dataset.load(str(source / "processed/data.pt"))
    for _ in dataset:
        pass


def write_pyg_files(path: Path, count: int) -> Path:
    folder = _processed_folder(path)
    for at, graph in enumerate(_pyg_graphs(OGB.times(count).flat())):
        torch.save(graph, folder / f"data_{at}.pt")
    return path


def read_pyg_files(source: Path) -> None:
    for at in range(sum(1 for _ in source.glob("processed/data_*.pt"))):
        torch.load(source / f"processed/data_{at}.pt", weights_only=False)


@contextlib.contextmanager
def _quiet():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


CASES = {
    "OGB, CSV": (write_ogb_csv, read_ogb_csv),
    "OGB, binary": (write_ogb_binary, read_ogb_binary),
    "PyG, one file": (write_pyg_joined, read_pyg_joined),
    "PyG, a file for each graph": (write_pyg_files, read_pyg_files),
}
