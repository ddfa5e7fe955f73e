"""Neither the server nor a trainer of dicts needs PyG, and files need no torch on the server."""

import sys

import pytest
import torch
from torch_geometric.data import Data

from support.graphs import assert_right, random_graphs
from support.loads import saved
from support.servers import Server, run

GRAPHS = random_graphs(12)
NAMES = {"x": "node_features", "edge_index": "edge_indices", "y": "labels"}
TRAINER = """
import sys, torch, graphfeed
try:
    next(iter(graphfeed.RemoteGraphDataset("pyg")))
except graphfeed.GraphFeedError as error:
    print(error)
datasets = [graphfeed.RemoteGraphDataset(name, 5) for name in ("train", "val", "test")]
torch.save([*map(list, datasets), list(graphfeed.RemoteGraphDataset("pyg", 5, format="dict"))], sys.argv[1])
"""


def hiding(folder, *modules):
    folder.mkdir()
    for module in modules:
        (folder / f"{module}.py").write_text("raise ImportError('not installed')")
    return str(folder)


@pytest.mark.slow
def test_three_files_of_detector_graphs_and_a_pyg_file_are_served_with_no_flags(tmp_path, monkeypatch):
    renamed = [{NAMES[key]: value for key, value in graph.items()} for graph in GRAPHS]
    files = [saved(renamed, f"{name}.pt") for name in ("train", "val", "test")]
    monkeypatch.setenv("PYTHONPATH", hiding(tmp_path / "server", "torch", "torch_geometric"))
    with Server(*files, saved([Data(**graph) for graph in GRAPHS], "pyg.pt")) as server:
        env = server.env | {"PYTHONPATH": hiding(tmp_path / "client", "torch_geometric")}
        assert 'format="dict"' in run(sys.executable, "-c", TRAINER, tmp_path / "out.pt", env=env).stdout
    for epoch in torch.load(tmp_path / "out.pt", map_location="cpu"):
        assert len(epoch) == 3
        for batch in epoch:
            assert_right(batch | {key: batch[name] for key, name in NAMES.items() if name in batch}, GRAPHS)
