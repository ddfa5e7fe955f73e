"""A small graph isomorphism network in plain torch."""

import torch
from torch import Tensor, nn


class GraphClassifier(nn.Module):
    def __init__(self, features: int, classes: int, width: int = 32, depth: int = 2) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width)) for _ in range(depth)
        )
        self.classify = nn.Sequential(nn.Linear(width + 1, width), nn.ReLU(), nn.Linear(width, classes))

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, ptr: Tensor) -> Tensor:
        sources, targets = edge_index
        nodes = self.embed(x)
        for layer in self.layers:
            neighbours = torch.zeros_like(nodes).index_add_(0, targets, nodes.index_select(0, sources))
            nodes = nodes + layer(torch.cat([nodes, neighbours / 4], 1))
        sizes = ptr.diff().clamp(min=1).unsqueeze(1)
        means = nodes.new_zeros(len(sizes), nodes.shape[1]).index_add_(0, batch, nodes) / sizes
        return self.classify(torch.cat([means, sizes.log() - 3], 1))
