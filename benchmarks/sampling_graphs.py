"""The large graphs of the section `sampling`, and each side's loader for them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .workloads import FOLDER

FAN_OUTS, SEEDS = [15, 10, 5], 1024
_WIDTH = 100


def _edges(random: np.random.Generator, sources: int, targets: int, count: int) -> torch.Tensor:
    """In no order. The degrees at both ends follow a power law."""

    def ends(nodes: int, power: float) -> np.ndarray:
        weights = 1 + random.pareto(power, nodes)
        return random.permutation(np.repeat(np.arange(nodes), random.multinomial(count, weights / weights.sum())))

    return torch.from_numpy(np.stack([ends(sources, 4), ends(targets, 2)]))


def _plain_graph() -> Any:
    from torch_geometric.data import Data

    edges = _edges(np.random.default_rng(0), 10**6, 10**6, 20 * 10**6)
    return Data(x=torch.randn(10**6, _WIDTH), edge_index=edges, y=torch.randint(47, (10**6,)))


def _typed_graph() -> Any:
    from torch_geometric.data import HeteroData

    graph, random, counts = HeteroData(), np.random.default_rng(0), {"paper": 600_000, "author": 400_000}
    for name, count in counts.items():
        graph[name].x = torch.randn(count, _WIDTH)
    graph["paper"].y = torch.randint(47, (counts["paper"],))
    for kind, millions in [("paper cites paper", 10), ("author writes paper", 5), ("paper by author", 5)]:
        source, relation, target = kind.split()
        graph[source, relation, target].edge_index = _edges(random, counts[source], counts[target], millions * 10**6)
    return graph


class Case(NamedTuple):
    make: Callable[[], Any]
    target: float
    nodes: str | None = None
    are_links: bool = False

    def file(self) -> Path:
        """Written once."""
        if not (path := FOLDER / f"large{self.make.__name__}.pt").exists():
            torch.manual_seed(0)
            torch.save(self.make(), unfinished := path.with_suffix(".part"))
            unfinished.rename(path)
        return path

    def ours(self, dataset: Any) -> Any:
        return dataset.links(FAN_OUTS) if self.are_links else dataset.neighbors(FAN_OUTS, self.nodes)

    def pyg(self, graph: Any, workers: int) -> Any:
        from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

        options = {"batch_size": SEEDS, "shuffle": True, "num_workers": workers}
        if self.are_links:
            return LinkNeighborLoader(graph, FAN_OUTS, neg_sampling_ratio=1.0, **options)
        return NeighborLoader(graph, FAN_OUTS, input_nodes=self.nodes, **options)


CASES = {
    "neighbors": Case(_plain_graph, 3),
    "links": Case(_plain_graph, 2, are_links=True),
    "neighbors, with types": Case(_typed_graph, 2, "paper"),
}
