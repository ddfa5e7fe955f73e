"""Generated graphs, as flat arrays, as a list of dicts and as a .pt file."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(os.environ.get("BENCH_DATA") or Path(tempfile.gettempdir(), "graphfeed-bench")).absolute()
Graph = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Flat:
    x: np.ndarray
    edge_index: np.ndarray
    y: np.ndarray
    node_ptr: np.ndarray
    edge_ptr: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.edge_index.nbytes + self.y.nbytes

    def graphs(self) -> list[Graph]:
        """Each tensor has its own storage, as in a file that was made a graph at a time."""
        nodes, edges = self.node_ptr.tolist(), self.edge_ptr.tolist()
        return [
            {
                "x": torch.tensor(self.x[start:end]),
                "edge_index": torch.tensor(self.edge_index[:, first:last]),
                "y": torch.tensor(self.y[start:end]),
            }
            for start, end, first, last in zip(nodes, nodes[1:], edges, edges[1:])
        ]


@dataclass(frozen=True)
class Workload:
    name: str
    count: int
    nodes: tuple[int, int]
    features: int
    edges_per_node: int
    batch_size: int

    def flat(self) -> Flat:
        random = np.random.default_rng(0)
        nodes = random.integers(*self.nodes, self.count, endpoint=True)
        node_ptr = np.append(0, nodes.cumsum())
        bounds = np.repeat(nodes.astype(np.int16), nodes * self.edges_per_node)
        edge_index = random.integers(0, bounds, (2, len(bounds)), np.int16).astype(np.int64)
        x = random.random((node_ptr[-1], self.features), np.float32)
        return Flat(x, edge_index, random.integers(0, 5, node_ptr[-1]), node_ptr, node_ptr * self.edges_per_node)

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name.partition('-')[0]}_{self.count}.pt"

    def file(self) -> Path:
        """Written once, by another process, which gives all its memory back."""
        if not self.path.exists():
            print(f"(writing {self.path})", file=sys.stderr, flush=True)
            subprocess.run([sys.executable, "-m", __name__, self.name, str(self.count)], check=True)
        return self.path

    def times(self, count: int) -> "Workload":
        return replace(self, count=count)


MOLECULES = Workload("molecules", 200_000, (10, 41), 9, 2, 1024)
MOLECULES_128 = replace(MOLECULES, name="molecules-128", batch_size=128)
DETECTOR = Workload("detector", 16_384, (50, 249), 16, 4, 1024)
PROTEINS = Workload("proteins", 1_024, (200, 999), 128, 10, 32)
WORKLOADS = {each.name: each for each in (MOLECULES, MOLECULES_128, DETECTOR, PROTEINS)}

if __name__ == "__main__":
    workload = WORKLOADS[sys.argv[1]].times(int(sys.argv[2]))
    FOLDER.mkdir(parents=True, exist_ok=True)
    draft = workload.path.with_suffix(".tmp")
    torch.save(workload.flat().graphs(), draft)
    draft.rename(workload.path)
