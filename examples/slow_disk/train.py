"""Training on data that can be read only once. `pack` reads it front to back, onto a local disk.

python make_data.py
data-server pack graphs.pt local.pack
data-server run local.pack --mmap -- torchrun --standalone --nproc-per-node 4 train.py

Data that fits in RAM needs no pack: `data-server run graphs.pt -- ...` also reads it once, for all ranks and epochs.
"""

import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from torch import nn

from graphfeed import RemoteGraphDataset


class NodeClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.own, self.neighbours = nn.Linear(64, 2), nn.Linear(64, 2)

    def forward(self, x, edge_index):
        return self.own(x).index_add(0, edge_index[1], self.neighbours(x)[edge_index[0]])


def train() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(NodeClassifier().to(device))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)

    graphs = RemoteGraphDataset(batch_size=32, shuffle=True)  # in place of torch.load and a DataLoader
    for epoch in range(2):
        totals = torch.zeros(3)
        for batch in graphs:
            scores = model(batch["x"], batch["edge_index"])
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, batch["y"]).backward()
            optimizer.step()
            totals += torch.tensor([batch["batch_size"], int((scores.argmax(1) == batch["y"]).sum()), len(scores)])
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {totals[0]:.0f} graphs, accuracy {totals[1] / totals[2]:.3f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU
    train()
    dist.destroy_process_group()  # after the model is gone: freeing a gloo group along with it can deadlock
