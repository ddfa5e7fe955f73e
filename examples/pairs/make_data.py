"""Writes made-up drugs, proteins and a table of their pairs into the current folder."""

import csv

import torch
from torch_geometric.data import Data

DRUGS, PROTEINS, PAIRS = 500, 400, 17_000


def entity(fewest_nodes: int, most_nodes: int, width: int) -> dict:
    nodes = int(torch.randint(fewest_nodes, most_nodes, ()))
    graph = Data(x=torch.randn(nodes, 16) + torch.randn(16), edge_index=torch.randint(nodes, (2, 3 * nodes)))
    return {"graph": graph, "embedding": torch.randn(width)}


if __name__ == "__main__":
    torch.manual_seed(0)
    drugs = {f"D{number}": entity(10, 40, 256) for number in range(DRUGS)}
    proteins = {f"P{number}": entity(100, 300, 1024) for number in range(PROTEINS)}
    torch.save({"drugs": drugs, "proteins": proteins}, "entities.pt")
    with open("pairs.csv", "w", newline="") as file:
        table = csv.writer(file)
        for pair in torch.randperm(DRUGS * PROTEINS)[:PAIRS].tolist():
            drug, protein = f"D{pair % DRUGS}", f"P{pair // DRUGS}"
            affinity = drugs[drug]["graph"].x[:, 0].mean() + proteins[protein]["graph"].x[:, 0].mean()
            table.writerow([drug, protein, float(affinity)])
