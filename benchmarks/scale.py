"""From 10,000 to 2 million molecules; the server's GIL; and planning for 10 million samples."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch

from graphfeed import RemoteGraphDataset

from . import peers, report
from .probes import probe
from .server import Server
from .sizes import FEW, bare_footprint, footprint
from .timing import Contender, race
from .workloads import FOLDER, MOLECULES, MOLECULES_128

_PLANNED = 10_000_000


def run_sizes() -> None:
    rows, costs, bare = [], [], bare_footprint(MOLECULES.times(FEW).file())
    for count in (10_000, 200_000, 2_000_000):
        workload = MOLECULES.times(count)
        path, flat = workload.file(), workload.flat()
        with Server(path) as server:
            cells = [
                report.megabytes(path.stat().st_size),
                f"{server.ready_seconds:.1f} s",
                footprint(server, bare).peak_cell(count),
            ]
            ours = server.contender(batch_size=workload.batch_size)
            theirs = Contender(peers.flat_arrays(flat, workload.batch_size, True, 0), whole_epochs=False)
            race([ours, theirs], 3)
        costs.append([1e6 * workload.batch_size / each.rate for each in (ours, theirs)])
        rows.append([f"{count:,}", *cells, *(f"{cost:,.0f} µs" for cost in costs[-1])])
    ours, theirs = (last / first for first, last in zip(costs[0], costs[-1]))
    rows.append(["Growth", "", "", "", report.at_most(ours, theirs, "{:.2f}x"), f"{theirs:.2f}x"])
    header = ["Molecules", "File", "Ready after", f"Peak, above {FEW}", "Per batch", "Flat arrays"]
    report.table("Scale (target)", header, rows)


def run_gil() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        probe("outside_the_kernel", MOLECULES.file(), f"{folder}/s") as server,
    ):
        options = {"address": f"{folder}/s", "device": "cpu", "transport": "shm"}
        dataset = RemoteGraphDataset(batch_size=MOLECULES_128.batch_size, shuffle=True, **options)
        rows = []
        for label, pause in (("as fast as it can", 0.0), ("2,000 batches a second", 0.0005)):
            sum(1 for _ in dataset)
            before, batches = server.ask(), 0
            for _ in itertools.chain(dataset, dataset, dataset):
                batches, until = batches + 1, time.perf_counter() + pause
                while time.perf_counter() < until:
                    pass
            after = server.ask()
            outside, inside = (1e6 * (after[key] - before[key]) / batches for key in ("outside", "inside"))
            rows.append([label, f"{inside:.0f} µs", report.at_most(outside, 60, "{:.0f} µs")])
    report.table("The server's CPU per molecules-128 batch (target)", ["Trainer", "Kernel, no GIL", "All else"], rows)


def run_planning() -> None:
    from graphfeed_server.plan import budget, planner

    sampling = planner.Sampling(_PLANNED, shuffle=True)
    nodes = np.random.default_rng(0).integers(10, 42, (_PLANNED, 1))
    weighted = planner.Sampling(_PLANNED, cumulative_weights=np.cumsum(nodes, dtype=np.float64), draws=_PLANNED)
    by_budget = planner.BudgetPlanner(sampling, budget.Limits(nodes, np.array([128 * 26]), 1), 8)
    reference = _median_seconds(lambda: torch.randperm(_PLANNED))
    rows = [["`torch.randperm`", f"{reference:.2f} s", ""]]
    for label, plan in (
        ("A batch size", planner.FixedPlanner(sampling, 1024, "exact", 8)),
        ("`weighted`", planner.FixedPlanner(weighted, 1024, "exact", 8)),
        ("A `Budget`", by_budget),
    ):
        seconds = _median_seconds(lambda plan=plan: plan.share(0, 1))
        rows.append([label, f"{seconds:.2f} s", report.at_most(seconds / reference, 3)])
    report.table("Planning an epoch of 10 million samples (target)", ["Plan", "Time", "x `randperm`"], rows)

    path = FOLDER / "numbers.npz"
    np.savez(path, value=np.zeros(_PLANNED, np.int8), label=np.ones(_PLANNED, np.int8))
    with Server(path) as server:
        dataset = server.dataset(batch_size=8192, rank=0, world_size=8)
        waits = np.array([_waits_in_an_epoch(dataset) for _ in range(5)][1:])
    cells = [f"{1e6 * wait:,.0f} µs" for wait in (np.median(waits[:, 1:]), np.median(waits[:, 0]), waits[:, 0].max())]
    header = ["Median batch", "An epoch's first: median", "Its longest"]
    report.table("Time in `next` between 10 ms steps, over 10 million samples", header, [cells])


def _waits_in_an_epoch(dataset: RemoteGraphDataset) -> list[float]:
    waits, before = [], time.perf_counter()
    for _ in dataset:
        waits.append(time.perf_counter() - before)
        time.sleep(0.01)
        before = time.perf_counter()
    return waits


def _median_seconds(work: Callable[[], object]) -> float:
    work()
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)
