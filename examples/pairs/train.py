"""Drug-protein affinity from a Dataset that joins a table of pairs to graphs and embeddings.

python make_data.py
data-server run dataset.py:Pairs -- torchrun --standalone --nproc-per-node 2 train.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch_geometric.nn import SAGEConv, global_mean_pool

from graphfeed import RemoteGraphDataset


class Affinity(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.graphs = nn.ModuleList([SAGEConv(16, width), SAGEConv(16, width)])
        self.embeddings = nn.Linear(256 + 1024, width)
        self.head = nn.Linear(3 * width, 1)

    def forward(self, drug, protein, drug_embedding, protein_embedding):
        parts = [
            global_mean_pool(layer(graph.x, graph.edge_index), graph.batch, graph.num_graphs)
            for layer, graph in zip(self.graphs, (drug, protein))
        ]
        parts.append(self.embeddings(torch.cat([drug_embedding, protein_embedding], 1)) / 32)
        return self.head(torch.cat(parts, 1)).squeeze(1)


def train() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.parallel.DistributedDataParallel(Affinity().to(device))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)

    pairs = RemoteGraphDataset(batch_size=128, shuffle=True)  # in place of the DataLoader and its sampler
    losses, seen = [], torch.tensor(0)
    for *inputs, affinity in pairs:
        loss = nn.functional.mse_loss(model(*inputs), affinity)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seen += len(affinity)

    dist.all_reduce(seen)
    if dist.get_rank() == 0:
        print(f"{int(seen)} pairs, loss from {losses[0]:.3f} to {losses[-1]:.3f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU
    train()
    dist.destroy_process_group()  # after the model is gone: freeing a gloo group along with it can deadlock
