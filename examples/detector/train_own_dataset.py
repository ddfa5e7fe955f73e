"""One word changes: your own Dataset, collate function and DataLoader, over one copy. See also train.py.

python make_data.py data
python train_own_dataset.py data --strategy ddp_spawn --devices 2
torchrun --nproc-per-node 2 train_own_dataset.py data

With --load torch, each rank loads a copy of its own, and the weights come out the same.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from model import fit_and_test, options
from torch.utils.data import DataLoader, Dataset

import graphfeed

LOADS = {"graphfeed": graphfeed.load, "torch": torch.load}


class Events(Dataset):
    def __init__(self, path: Path, load: Callable) -> None:
        self.graphs = load(path, map_location="cpu")

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, index: int) -> dict:
        return self.graphs[index]


def collate(events: list[dict]) -> dict:
    hits = torch.tensor([len(event["labels"]) for event in events])
    starts = (hits.cumsum(0) - hits).tolist()
    return {
        "node_features": torch.cat([event["node_features"] for event in events]),
        "edge_indices": torch.cat([event["edge_indices"] + start for event, start in zip(events, starts)], 1),
        "labels": torch.cat([event["labels"] for event in events]),
    }


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--load", choices=LOADS, default="graphfeed")
    parser.add_argument("--workers", type=int, default=2, help="for training")
    args = parser.parse_args()
    train, val, test = (Events(args.folder / f"{name}.pt", LOADS[args.load]) for name in ("train", "val", "test"))
    loaders = [
        DataLoader(train, args.batch_size, True, collate_fn=collate, num_workers=args.workers),
        *(DataLoader(events, args.batch_size, collate_fn=collate) for events in (val, test)),
    ]
    fit_and_test(args, *loaders, features=train[0]["node_features"].shape[1], events=len(train))
