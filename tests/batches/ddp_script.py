"""Run by test_ddp.py under torchrun. Each rank saves what it saw."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from graphfeed import RemoteGraphDataset
from support.graphs import collate


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 5)

    def forward(self, batch):
        sources, targets = batch["edge_index"]
        return self.linear(batch["x"].index_add(0, targets, batch["x"][sources]))


def train(loader, start_epoch):
    torch.manual_seed(0)
    model = DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    seen = []
    for epoch in range(3):
        start_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), batch["y"]).backward()
            optimizer.step()
            seen.append(batch)
    return model.state_dict(), seen


def main(folder):
    # Before the process group exists, as in most scripts.
    padded = {
        transport: RemoteGraphDataset("odd", 4, shuffle=True, seed=7, tail="pad", transport=transport, device="cpu")
        for transport in ("shm", "grpc")
    }
    dist.init_process_group("gloo")
    graphs = torch.load(folder / "odd.pt")
    sampler = DistributedSampler(graphs, seed=7)
    found = {"reference": train(DataLoader(graphs, 4, sampler=sampler, collate_fn=collate), sampler.set_epoch)}
    found |= {transport: train(dataset, lambda _: None) for transport, dataset in padded.items()}
    found["nine"] = train(RemoteGraphDataset("nine", 4, device="cpu"), lambda _: None)

    tally = torch.zeros(2, dtype=torch.int64)
    for batch in RemoteGraphDataset("odd", 4, device="cpu"):
        tally += torch.stack([batch["y"].sum(), torch.tensor(batch["batch_size"])])
    dist.all_reduce(tally)
    torch.save(found | {"tally": tally.tolist()}, folder / f"rank{dist.get_rank()}.out")
    dist.barrier()
    dist.destroy_process_group()


main(Path(sys.argv[1]))
