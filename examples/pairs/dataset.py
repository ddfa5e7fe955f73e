"""An ordinary Dataset that knows nothing of graphfeed. The server runs it once, and holds each entity once."""

import csv

import torch


class Pairs(torch.utils.data.Dataset):
    def __init__(self) -> None:
        self.entities = torch.load("entities.pt", weights_only=False)
        with open("pairs.csv", newline="") as file:
            self.pairs = list(csv.reader(file))

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple:
        drug_id, protein_id, affinity = self.pairs[index]
        drug, protein = self.entities["drugs"][drug_id], self.entities["proteins"][protein_id]
        return drug["graph"], protein["graph"], drug["embedding"], protein["embedding"], float(affinity)
