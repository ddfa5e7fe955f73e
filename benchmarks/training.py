"""Whole training steps: the demo's GNN on the CPU, and batches that arrive on a GPU."""

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch

from . import peers, report
from .server import Server
from .timing import Contender, best_of_workers, race
from .workloads import FOLDER, WORKLOADS

_DEMO_GRAPHS = 8000
_KEYS = ("x", "edge_index", "y", "batch", "ptr")


def run_end_to_end() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    path = FOLDER / "demo.pt"
    FOLDER.mkdir(parents=True, exist_ok=True)
    importlib.import_module("demo_graphs").write_graphs(path, _DEMO_GRAPHS)
    graphs = peers.as_pyg(torch.load(path))
    model = importlib.import_module("demo_model").GraphClassifier(graphs[0].x.shape[1], 2)
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch: Any) -> int:
        scores = model(batch["x"], batch["edge_index"], batch["batch"], batch["ptr"])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, batch["y"]).backward()
        optimizer.step()
        return len(scores)

    with Server(path) as server:
        ours = server.contender(batch_size=32, consume=step)
        theirs, workers = best_of_workers(partial(peers.pyg, graphs, 32, True), consume=step)
        alone = Contender(list(peers.plain(torch.load(path), 32, True, 0)), step)
        race([ours, theirs, alone])
    labels = ("graphfeed", f"PyG's loader, {workers} workers", "batches made beforehand")
    rows = [
        [label, f"{_DEMO_GRAPHS / each.rate:.2f} s ±{each.spread:.0%}"]
        for label, each in zip(labels, (ours, theirs, alone))
    ]
    report.table(
        f"An epoch of the demo's GNN: {_DEMO_GRAPHS:,} graphs, batch 32, one CPU thread", ["Fed by", "Time"], rows
    )


def run_gpu() -> None:
    if not torch.cuda.is_available():
        print("\n## On a GPU\n\nSkipped: there is no CUDA device.")
        return

    def arrive(batch: Any) -> int:
        on_device = [batch[key].to("cuda", non_blocking=True) for key in _KEYS]
        sum(tensor.flatten()[-1].float() for tensor in on_device).item()
        return 1

    rows = []
    for name, workload in WORKLOADS.items():
        plain = partial(peers.plain, workload.flat().graphs(), workload.batch_size, True, pin_memory=True)
        with Server(workload.file()) as server:
            ours = server.contender(batch_size=workload.batch_size, device="cuda", consume=arrive)
            theirs, workers = best_of_workers(plain, consume=arrive)
            race([ours, theirs])
        rows.append([name, ours, f"{theirs} ({workers} workers)", f"{ours.rate / theirs.rate:.1f}x"])
    header = ["Graphs", "graphfeed", "`pin_memory=True`, `non_blocking`", "Ratio"]
    report.table(f"Batches per second on the device: {torch.cuda.get_device_name()}", header, rows)
