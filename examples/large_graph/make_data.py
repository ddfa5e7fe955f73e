"""Writes graph.pt in the current folder: one `Data` with x, y, edge_index and three masks.

python make_data.py                  # a made-up graph of communities
python make_data.py tolokers.npz     # from yandex-research/heterophilous-graphs (Platonov et al. 2023), its first split
python make_data.py planetoid        # a root with Cora/raw in it (Sen et al. 2008), as PyG's Planetoid takes
"""

import sys

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import to_undirected

SPLITS = ("train", "val", "test")


def made_up(nodes: int = 20_000, classes: int = 5) -> Data:
    """A node's own features say little of its class, and its neighbours' together say much."""
    torch.manual_seed(0)
    y, sources = torch.arange(nodes) % classes, torch.randint(nodes, (5 * nodes,))
    targets = (sources + classes * torch.randint_like(sources, nodes) + (torch.rand(len(sources)) < 0.2)) % nodes
    x = torch.randn(classes, 16)[y] + 5 * torch.randn(nodes, 16)
    split = torch.randint(len(SPLITS), (nodes,))
    masks = {f"{name}_mask": split == at for at, name in enumerate(SPLITS)}
    return Data(x=x, y=y, edge_index=to_undirected(torch.stack([sources, targets])), **masks)


def heterophilous(path: str) -> Data:
    """The file has each undirected edge once."""
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    masks = {f"{name}_mask": arrays[f"{name}_masks"][0].clone() for name in SPLITS}
    return Data(
        x=arrays["node_features"], y=arrays["node_labels"], edge_index=to_undirected(arrays["edges"].T), **masks
    )


def graph_from(source: str | None = None) -> Data:
    if not source:
        return made_up()
    return heterophilous(source) if source.endswith(".npz") else Planetoid(source, "Cora")[0]


if __name__ == "__main__":
    torch.save(graph_from(*sys.argv[1:]), "graph.pt")
