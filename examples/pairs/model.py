"""Drug-protein affinity from two graphs and two embeddings. Both training scripts use it."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import nn
from torch_geometric.nn import SAGEConv, global_mean_pool

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Affinity(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.graphs = nn.ModuleList([SAGEConv(16, width), SAGEConv(16, width)])
        self.embeddings = nn.Linear(1024 + 256, width)
        self.head = nn.Linear(3 * width, 1)

    def forward(self, drug, protein, distances, angles):
        parts = [
            global_mean_pool(layer(graph.x, graph.edge_index), graph.batch, graph.num_graphs)
            for layer, graph in zip(self.graphs, (drug, protein))
        ]
        parts.append(self.embeddings(torch.cat([distances, angles], 1)) / 32)
        return self.head(torch.cat(parts, 1)).squeeze(1)


def errors_of(model: nn.Module, batch: Iterable) -> torch.Tensor:
    *inputs, affinity = (part.to(DEVICE) for part in batch)
    return (model(*inputs) - affinity).square()


def fit_and_test(train: Iterable, val: Iterable, test: Iterable) -> None:
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Affinity().to(DEVICE))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    losses = []
    for batch in train:
        loss = errors_of(model, batch).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    said = [f"loss from {losses[0]:.3f} to {losses[-1]:.3f}"]
    for name, batches in (("val", val), ("test", test)):
        with torch.no_grad():
            errors = torch.cat([errors_of(model.module, batch) for batch in batches])
        totals = torch.tensor([errors.sum().item(), len(errors)])
        dist.all_reduce(totals)
        said.append(f"{name} error {totals[0] / totals[1]:.6f} on {totals[1]:.0f} pairs")
    if dist.get_rank() == 0:
        print(", ".join(said))
        torch.save(model.module.state_dict(), "weights.pt")
