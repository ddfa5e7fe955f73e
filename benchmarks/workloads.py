"""Generated graphs, as flat arrays, as a list of dicts and as a .pt file."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(os.environ.get("BENCH_DATA") or Path(tempfile.gettempdir(), "graphfeed-bench")).absolute()
Graph = dict[str, torch.Tensor]
# How many values each of OGB's atom and bond features has.
_ATOM_FEATURES, _BOND_FEATURES = (119, 5, 12, 12, 10, 6, 6, 2, 2), (5, 6, 2)


@dataclass(frozen=True)
class Flat:
    x: np.ndarray
    edge_index: np.ndarray
    y: np.ndarray
    node_ptr: np.ndarray
    edge_ptr: np.ndarray
    edge_attr: np.ndarray | None = None
    y_is_per_graph: bool = False

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.x, self.edge_index, self.y, self.edge_attr) if array is not None)

    @property
    def count(self) -> int:
        return len(self.node_ptr) - 1

    def arrays(self) -> Iterator[dict[str, np.ndarray]]:
        """Each graph, as views."""
        nodes, edges = self.node_ptr.tolist(), self.edge_ptr.tolist()
        for index, (start, end, first, last) in enumerate(zip(nodes, nodes[1:], edges, edges[1:])):
            graph = {"x": self.x[start:end], "edge_index": self.edge_index[:, first:last]}
            if self.edge_attr is not None:
                graph["edge_attr"] = self.edge_attr[first:last]
            graph["y"] = self.y[index : index + 1] if self.y_is_per_graph else self.y[start:end]
            yield graph

    def graphs(self) -> list[Graph]:
        """Each tensor has its own storage, as in a file that was made a graph at a time."""
        return [{key: torch.tensor(array) for key, array in graph.items()} for graph in self.arrays()]


@dataclass(frozen=True)
class Workload:
    name: str
    count: int
    nodes: tuple[int, int]
    features: int
    edges_per_node: float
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
        return FOLDER / f"{self.name.removesuffix('-128')}_{self.count}.pt"

    def file(self) -> Path:
        """Written once, by another process, which gives all its memory back."""
        if not self.path.exists():
            print(f"(writing {self.path})", file=sys.stderr, flush=True)
            subprocess.run([sys.executable, "-m", __name__, self.name, str(self.count)], check=True)
        return self.path

    def times(self, count: int) -> "Workload":
        return replace(self, count=count)


class _LikeOgb(Workload):
    """As ogbg-molhiv: categories as int64, each bond as two edges side by side, and one label in a graph."""

    def flat(self) -> Flat:
        random = np.random.default_rng(0)
        nodes = random.integers(*self.nodes, self.count, endpoint=True)
        bonds = np.rint(nodes * self.edges_per_node / 2).astype(np.int64)
        ends = random.integers(0, np.repeat(nodes, bonds), (2, bonds.sum()))
        return Flat(
            x=random.integers(0, _ATOM_FEATURES, (nodes.sum(), self.features)),
            edge_index=np.stack([ends, ends[::-1]], 2).reshape(2, -1),
            y=random.integers(0, 2, (self.count, 1)),
            node_ptr=np.append(0, nodes.cumsum()),
            edge_ptr=np.append(0, 2 * bonds.cumsum()),
            edge_attr=random.integers(0, _BOND_FEATURES, (bonds.sum(), len(_BOND_FEATURES))).repeat(2, 0),
            y_is_per_graph=True,
        )


class _OneHot(Workload):
    def flat(self) -> Flat:
        flat = super().flat()
        return replace(flat, x=np.eye(self.features, dtype=np.float32)[flat.x.argmax(1)])


MOLECULES = Workload("molecules", 200_000, (10, 41), 9, 2, 1024)
MOLECULES_128 = replace(MOLECULES, name="molecules-128", batch_size=128)
DETECTOR = Workload("detector", 16_384, (50, 249), 16, 4, 1024)
PROTEINS = Workload("proteins", 1_024, (200, 999), 128, 10, 32)
WORKLOADS = {each.name: each for each in (MOLECULES, MOLECULES_128, DETECTOR, PROTEINS)}
OGB = _LikeOgb("ogb", 200_000, (10, 41), len(_ATOM_FEATURES), 2.15, 1024)
ONE_HOT = _OneHot("one-hot", 50_000, (10, 41), 64, 2, 1024)
ALL_WORKLOADS = WORKLOADS | {each.name: each for each in (OGB, ONE_HOT)}

if __name__ == "__main__":
    workload = ALL_WORKLOADS[sys.argv[1]].times(int(sys.argv[2]))
    FOLDER.mkdir(parents=True, exist_ok=True)
    draft = workload.path.with_suffix(".tmp")
    torch.save(workload.flat().graphs(), draft)
    draft.rename(workload.path)
