"""Energies from an extxyz file. Two workers find the neighbours once, and each epoch sees new rotations.

pip install ase vesin
python make_data.py
torchrun --standalone --nproc-per-node 2 train.py

A second run takes the neighbours from the cache. On the command line, the same load is
`data-server run structures.extxyz --preprocess features.py:add_neighbors --workers 2 --cache -- ...`.
"""

import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from features import CUTOFF, add_neighbors
from torch import nn

import graphfeed


def rotate(atoms: dict) -> dict:
    """The cell turns with the atoms, so the edges and their shifts still hold."""
    skew = torch.randn(3, 3, dtype=torch.float64)
    rotation = torch.linalg.matrix_exp(2 * (skew - skew.T))
    return atoms | {"pos": atoms["pos"] @ rotation, "cell": atoms["cell"] @ rotation}


class PairEnergy(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.elements, self.radial = nn.Embedding(119, width), nn.Linear(width, width, bias=False)
        nn.init.normal_(self.elements.weight, 0.25, 0.1)
        self.register_buffer("centres", torch.linspace(0.5, CUTOFF, width))

    def forward(self, batch: dict) -> torch.Tensor:
        i, j = batch["edge_index"]
        owner, pos = batch["batch"][i], batch["pos"]
        vectors = pos[j] - pos[i] + torch.einsum("ea,eab->eb", batch["shifts"].double(), batch["cell"][owner])
        basis = torch.exp(-8 * (vectors.float().norm(dim=1, keepdim=True) - self.centres) ** 2)
        atoms = self.elements(batch["z"])
        pairs = (atoms[i] * atoms[j] * self.radial(basis)).sum(1)
        return pairs.new_zeros(len(batch["cell"])).index_add(0, owner, pairs)


def train() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(PairEnergy().to(device))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)

    graphfeed.launch("structures.extxyz", preprocess=add_neighbors, workers=2, cache=True)
    structures = graphfeed.RemoteGraphDataset(batch_size=20, shuffle=True, sample_transform=rotate)
    for epoch in range(5):
        totals = torch.zeros(2)
        for batch in structures:
            errors = model(batch) - batch["energy"].float()
            optimizer.zero_grad()
            errors.square().mean().backward()
            optimizer.step()
            totals += torch.tensor([batch["batch_size"], errors.abs().sum().item()])
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {totals[0]:.0f} structures, mean error {totals[1] / totals[0]:.3f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU
    train()
    dist.destroy_process_group()  # after the model is gone: freeing a gloo group along with it can deadlock
