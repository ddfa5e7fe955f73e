"""Writes made-up drugs, proteins and a table of their pairs into the current folder."""

import csv

import torch
from torch_geometric.data import Data

DRUGS, PROTEINS = 500, 400
SPLITS = ["train"] * 17_000 + ["val"] * 1_000 + ["test"] * 1_000


def graph(fewest_nodes: int, most_nodes: int) -> Data:
    nodes = int(torch.randint(fewest_nodes, most_nodes, ()))
    return Data(x=torch.randn(nodes, 16) + torch.randn(16), edge_index=torch.randint(nodes, (2, 3 * nodes)))


if __name__ == "__main__":
    torch.manual_seed(0)
    drugs = {f"D{number}": graph(10, 40) for number in range(DRUGS)}
    proteins = {f"P{number}": graph(100, 300) for number in range(PROTEINS)}
    entities = {
        "drug_graphs": drugs,
        "protein_graphs": proteins,
        "distance_embeddings": {protein: torch.randn(1024) for protein in proteins},
        "angular_embeddings": {protein: torch.randn(256) for protein in list(proteins)[10:]},  # a few have none
    }
    torch.save(entities, "entities.pt")
    with open("pairs.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["drug", "protein", "affinity", "split"])
        for split, pair in zip(SPLITS, torch.randperm(DRUGS * PROTEINS).tolist()):
            drug, protein = f"D{pair % DRUGS}", f"P{pair // DRUGS}"
            table.writerow([drug, protein, float(drugs[drug].x[:, 0].mean() + proteins[protein].x[:, 0].mean()), split])
