"""Writes made-up graphs to graphs.pt in the current folder. It stands for a file on a slow shared disk."""

import torch


def graph() -> dict:
    nodes = int(torch.randint(20, 80, ()))
    x = torch.randn(nodes, 64)
    return {"x": x, "edge_index": torch.randint(nodes, (2, 4 * nodes)), "y": (x[:, 0] > 0).long()}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save([graph() for _ in range(2000)], "graphs.pt")
