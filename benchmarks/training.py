"""Whole training steps: the demo's GNN on the CPU, and batches that arrive on a GPU."""

import importlib
import sys
from collections.abc import Callable, Iterable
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

    rows = []
    for name, workload in WORKLOADS.items():
        plain = partial(peers.plain, workload.flat().graphs(), workload.batch_size, True, pin_memory=True)
        with Server(workload.file()) as server:
            ours, theirs, alone, workers = race_to_gpu(
                server.dataset(batch_size=workload.batch_size, device="cuda"), plain
            )
        ratio, share = ours.rate / theirs.rate, ours.rate / alone.rate
        rows.append([name, ours, f"{theirs} ({workers} workers)", f"{ratio:.1f}x", f"{share:.1%}"])
    header = ["Graphs", "graphfeed", "`pin_memory=True`, `non_blocking`", "Ratio", "The consumer's share of our time"]
    report.table(f"Batches per second on the device: {torch.cuda.get_device_name()}", header, rows)


def race_to_gpu(
    dataset: Iterable[Any], make_peer: Callable[[int], Iterable[Any]]
) -> tuple[Contender, Contender, Contender, int]:
    """Ours, the peer's, and batches that are on the device already.

    The consumer starts no kernel and reads nothing back, which would cost more than a batch. The clock stops once
    the device has finished each epoch's copies.
    """

    def arrive(batch: Any) -> int:
        for key in _KEYS:
            batch[key].to("cuda", non_blocking=True)
        return 1

    options: dict[str, Any] = {"consume": arrive, "settle": torch.cuda.synchronize}
    ours = Contender(dataset, runs_ahead=True, **options)
    alone = Contender([next(iter(dataset))] * 1000, **options)
    theirs, workers = best_of_workers(make_peer, **options)
    race([ours, theirs, alone])
    return ours, theirs, alone, workers
