"""Writes graphs for the demo: python demo_graphs.py OUT.pt [COUNT]

Each node has one of four colours. In class 1, most edges join nodes of one colour; in class 0 they fall at random.
Only a model that sees the right edges can tell the two apart.
"""

import sys

import torch

COLOURS = 4


def make_graph(generator: torch.Generator) -> dict[str, torch.Tensor]:
    nodes = int(torch.randint(12, 40, (), generator=generator))
    label = torch.randint(2, (1,), generator=generator)
    colour = torch.randint(COLOURS, (nodes,), generator=generator)
    affinity = 1 + 5.0 * label * (colour[:, None] == colour[None, :])
    sources = torch.arange(nodes).repeat_interleave(2)
    targets = torch.multinomial(affinity.fill_diagonal_(0), 2, generator=generator).flatten()
    edges = torch.stack([sources, targets])
    return {"x": torch.eye(COLOURS)[colour], "edge_index": torch.cat([edges, edges.flip(0)], 1), "y": label}


def write_graphs(path: str, count: int = 2000) -> None:
    generator = torch.Generator().manual_seed(0)
    torch.save([make_graph(generator) for _ in range(count)], path)


if __name__ == "__main__":
    write_graphs(sys.argv[1], *map(int, sys.argv[2:]))
