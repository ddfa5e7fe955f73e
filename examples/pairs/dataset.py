"""An ordinary Dataset that looks the ids of each pair up in one file, which it loads once for each split."""

import csv
from collections.abc import Callable

import torch


class Pairs(torch.utils.data.Dataset):
    def __init__(self, rows: list[dict], file: str, load: Callable) -> None:
        entities = load(file, weights_only=False)
        self.drugs, self.proteins = entities["drug_graphs"], entities["protein_graphs"]
        self.distances, self.angles = entities["distance_embeddings"], entities["angular_embeddings"]
        self.rows = [row for row in rows if row["drug"] in self.drugs and row["protein"] in self.proteins]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple:
        row = self.rows[index]
        drug, protein = row["drug"], row["protein"]
        angles = self.angles.get(protein, torch.zeros(256))
        return self.drugs[drug], self.proteins[protein], self.distances[protein], angles, float(row["affinity"])


def splits(load: Callable = torch.load) -> dict[str, Pairs]:
    with open("pairs.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    names = ("train", "val", "test")
    return {name: Pairs([row for row in rows if row["split"] == name], "entities.pt", load) for name in names}
