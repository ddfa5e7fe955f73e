"""Writes three files of made-up detector events: python make_data.py FOLDER

An event is a cloud of hits, each joined to its nearest neighbours. A hit's label says whether it is on the track.
"""

import argparse
from pathlib import Path

import torch

NEIGHBOURS = 4


def make_event() -> dict[str, torch.Tensor]:
    on_track, noise = torch.randint(5, 30, (2,)).tolist()
    track = torch.linspace(-1, 1, on_track)[:, None] * torch.randn(3) + 0.02 * torch.randn(on_track, 3)
    positions = torch.cat([track, torch.randn(noise, 3)])
    labels = (torch.arange(len(positions)) < on_track).long()
    energies = labels + torch.randn(len(labels))
    nearest = torch.cdist(positions, positions).topk(NEIGHBOURS + 1, largest=False).indices[:, 1:]
    targets = torch.arange(len(positions)).repeat_interleave(NEIGHBOURS)
    return {
        "node_features": torch.column_stack([positions, energies]),
        "edge_indices": torch.stack([nearest.flatten(), targets]),
        "labels": labels,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=20_000, help="for training; the other two files get a tenth")
    args = parser.parse_args()
    torch.manual_seed(0)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, count in [("train", args.events), ("val", args.events // 10), ("test", args.events // 10)]:
        torch.save([make_event() for _ in range(count)], args.folder / f"{name}.pt")
