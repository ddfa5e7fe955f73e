"""Classifies graphs that have `x`, `edge_index` and one label `y` each.

data-server run graphs.pt -- torchrun --nproc-per-node 2 demo_train.py
"""

import argparse
import os
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from demo_model import GraphClassifier
from torch.nn.parallel import DistributedDataParallel

from graphfeed import GraphFeedError, RemoteGraphDataset


def train(epochs: int, device: torch.device) -> None:
    graphs = RemoteGraphDataset(batch_size=32, format="dict")
    if not {"x", "edge_index", "y"} <= graphs.info.fields.keys() or graphs.info.fields["y"].shape not in [(), (1,)]:
        raise GraphFeedError("The demo needs graphs with x, edge_index and one label y each.")
    training, held_out = graphs.split([0.8, 0.2], seed=0)
    training = training.options(shuffle=True)

    names, counts = np.unique(training.column("y"), return_counts=True)
    majority = (held_out.column("y") == names[counts.argmax()]).mean()
    classes = torch.from_numpy(np.unique(graphs.column("y"))).to(device)
    x = next(iter(training.whole().options(batch_size=4096)))["x"].float()
    mean, deviation = x.mean(0), x.std(0) + 1e-6

    torch.manual_seed(0)
    model = DistributedDataParallel(GraphClassifier(x.shape[1], len(classes)).to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))

    def predict(batch: dict) -> tuple[torch.Tensor, torch.Tensor]:
        scores = model((batch["x"].float() - mean) / deviation, batch["edge_index"], batch["batch"], batch["ptr"])
        return scores, torch.searchsorted(classes, batch["y"])

    for epoch in range(epochs):
        for batch in training:
            loss = torch.nn.functional.cross_entropy(*predict(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        report(f"epoch {epoch + 1}/{epochs}: loss {loss.item():.3f}")

    tally = torch.zeros(2, dtype=torch.int64, device=device)
    with torch.no_grad():
        for batch in held_out:
            scores, labels = predict(batch)
            is_right = (scores.argmax(1) == labels)[batch["sample_mask"]]
            tally += torch.stack([is_right.sum(), batch["sample_mask"].sum()])
    dist.all_reduce(tally)
    right, seen = tally.tolist()
    report(f"held-out accuracy {right / seen:.1%} on {seen} graphs; the majority class gives {majority:.1%}")


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args().epochs
    gpus = torch.cuda.device_count()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    # NCCL refuses two ranks on one GPU.
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    try:
        train(epochs, device)
    except GraphFeedError as error:
        sys.exit(str(error))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
