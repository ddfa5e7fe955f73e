"""Samples other than plain graphs. The server builds these by name, and the peers in their own process."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from .workloads import MOLECULES, Workload

DRUGS = MOLECULES.times(500)
TARGETS = Workload("targets", 400, (200, 599), 32, 8, 0)


class Pairs(Dataset):
    """Drug graphs joined to protein graphs and embeddings."""

    def __init__(self, count: int = 17_000) -> None:
        from torch_geometric.data import Data

        random = np.random.default_rng(0)
        self.drugs, self.proteins = ([Data(**graph) for graph in each.flat().graphs()] for each in (DRUGS, TARGETS))
        self.drug_codes = torch.from_numpy(random.random((DRUGS.count, 384), np.float32))
        self.protein_codes = torch.from_numpy(random.random((TARGETS.count, 1280), np.float32))
        self.pairs = random.integers(0, (DRUGS.count, TARGETS.count), (count, 2))

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        drug, protein = self.pairs[index].tolist()
        return self.drugs[drug], self.proteins[protein], self.drug_codes[drug], self.protein_codes[protein], index / 2


def sentences(count: int = 50_000) -> list[dict[str, torch.Tensor]]:
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(16, 257, (count,), generator=generator).tolist()
    return [
        {key: torch.randint(30_000, (length,), generator=generator) for key in ("ids", "labels")} for length in lengths
    ]


def hetero_graphs() -> list[Any]:
    from torch_geometric.data import HeteroData

    graphs, made = MOLECULES.times(20_000).flat().graphs(), []
    for atoms, rings in zip(graphs[::2], graphs[1::2]):
        data = HeteroData()
        data["atom"].x, data["atom"].y, data["ring"].x = atoms["x"], atoms["y"], rings["x"]
        data["atom", "bond", "atom"].edge_index = atoms["edge_index"]
        data["atom", "in", "ring"].edge_index = torch.stack([atoms["edge_index"][0, :20], rings["edge_index"][0, :20]])
        made.append(data)
    return made
