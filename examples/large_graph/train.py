"""GraphSAGE on the sampled neighbourhoods of one graph, which all ranks share.

pip install torch_geometric
python make_data.py
torchrun --standalone --nproc-per-node 2 train.py

With `--loader pyg`, each rank loads the graph for PyG's NeighborLoader, which needs pyg-lib. Only the loaders differ.
"""

import argparse
import os
from collections.abc import Iterable

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported later, it keeps gloo's threads alive, which can abort the exit
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import graphfeed

FAN_OUTS, BATCH_SIZE = [10, 5], 128
Batches = Iterable[Data]


def graphfeed_loaders(seed: int) -> tuple[Batches, Batches]:
    graph = graphfeed.RemoteGraphDataset(batch_size=BATCH_SIZE, shuffle=True, seed=seed)
    return graph.neighbors(FAN_OUTS, nodes="train_mask"), graph.neighbors(FAN_OUTS, nodes="test_mask").whole()


def pyg_loaders(_seed: int) -> tuple[Batches, Batches]:
    graph, ranks = torch.load("graph.pt", weights_only=False), dist.get_world_size()
    nodes = graph.train_mask.nonzero().flatten()
    share = nodes[dist.get_rank() :: ranks][: len(nodes) // ranks]  # or the ranks' steps could differ
    train = NeighborLoader(graph, FAN_OUTS, input_nodes=share, batch_size=BATCH_SIZE, shuffle=True)
    return train, NeighborLoader(graph, FAN_OUTS, input_nodes=graph.test_mask, batch_size=BATCH_SIZE)


def predict(model: nn.Module, batch: Data) -> tuple[torch.Tensor, torch.Tensor]:
    """For the seeds, with their labels. Given the counts, each layer leaves out the hops that it does not need."""
    hops = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes, "num_sampled_edges_per_hop": batch.num_sampled_edges}
    return model(batch.x, batch.edge_index, **hops)[: batch.batch_size], batch.y[: batch.batch_size].clone()


def score(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """Accuracy, or for two classes the area under the ROC curve."""
    if int(labels.max()) > 1:
        return (logits.argmax(1) == labels).float().mean().item()
    odds = logits[:, 1] - logits[:, 0]
    return (odds[labels == 1, None] > odds[labels == 0]).float().mean().item()


def train_and_test(train: Batches, test: Batches, epochs: int, device: str) -> float:
    width = next(iter(test)).x.shape[1]
    sage = GraphSAGE(width, 64, len(FAN_OUTS), out_channels=8, dropout=0.3).to(device)
    model = nn.parallel.DistributedDataParallel(sage)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(epochs):
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(*predict(model, batch.to(device))).backward()
            optimizer.step()
    with torch.no_grad():
        return score(*map(torch.cat, zip(*(predict(sage.eval(), batch.to(device)) for batch in test))))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--loader", choices=["graphfeed", "pyg"], default="graphfeed")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    if arguments.loader == "graphfeed":
        graphfeed.launch("graph.pt")
    for seed in range(arguments.seeds):
        torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())
        loaders = (graphfeed_loaders if arguments.loader == "graphfeed" else pyg_loaders)(seed)
        found = train_and_test(*loaders, arguments.epochs, device)
        if dist.get_rank() == 0:
            print(f"seed {seed}: test score {found:.4f}")


if __name__ == "__main__":
    dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU
    main()
    dist.destroy_process_group()  # after the model is gone: freeing a gloo group along with it can deadlock
