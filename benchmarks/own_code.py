"""A user's own Dataset, collate function, sampler and transforms, over the one copy."""

import contextlib
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader, Dataset

from . import peers, report
from .probes import Probe, probe
from .server import Server, proportional_memory
from .timing import Contender, race
from .workloads import DETECTOR, FOLDER, MOLECULES, Workload

RANKS, WORKERS, EPOCHS = 4, 2, 3
_ROTATED = 20_000


class Own(Dataset):
    def __init__(self, graphs: Any) -> None:
        self.graphs = graphs

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, index: int) -> Any:
        return self.graphs[index]


class _Apart(Contender):
    """In a process of its own, because a large list beside it would put off Python's garbage collections."""

    def __init__(self, process: Probe) -> None:
        super().__init__(())
        self._process = process
        process.answer()  # it has loaded and warmed up

    def run_round(self) -> float:
        return self._process.ask()


def run() -> None:
    header = ["Graphs", "Store", "Bare processes", "Total", "Over their sum", "With `torch.load`"]
    title = f"Total PSS of {RANKS} ranks with {WORKERS} workers each, after {EPOCHS} epochs (target)"
    report.table(title, header, [_memory(MOLECULES), _memory(DETECTOR)])
    header = ["Case", "graphfeed", "Beside", "Its rate", "Ratio"]
    rows = [row for workload in (MOLECULES, DETECTOR) for row in _rates(workload)]
    report.table("Your own code, in graphs per second (target)", header, rows)


def _row(case: str, ours: Contender, beside: str, theirs: Contender, target: float | None) -> list[object]:
    race([ours, theirs])
    return [case, ours, beside, theirs, report.ratio(ours.rates, theirs.rates, target, "{:.2f}x")]


def _rates(workload: Workload) -> list[list[object]]:
    size, rows = workload.batch_size, []
    for workers in (0, WORKERS):
        arguments = (workload.file(), workload.name, workers)
        with probe("own_rates", "graphfeed", *arguments) as loaded, probe("own_rates", "list", *arguments) as in_ram:
            ours, theirs = _Apart(loaded), _Apart(in_ram)
            rows.append(_row(f"{workload.name}: `load`, {workers} workers", ours, "a list in RAM", theirs, 0.6))
    listed = workload.flat().graphs()
    with Server(workload.file()) as server:
        served = server.dataset(None, size)
        taken = Contender(DataLoader(range(workload.count), size, shuffle=True, collate_fn=served.take))
        theirs, target = Contender(peers.plain(listed, size, True, 0)), 8 if workload is MOLECULES else None
        rows.append(_row(f"{workload.name}: `take`", taken, "`collate_fn`", theirs, target))
    return rows + _rotated(workload, listed[:_ROTATED])


def _rotated(workload: Workload, graphs: list[Any]) -> list[list[object]]:
    from torch_geometric.data import InMemoryDataset
    from torch_geometric.transforms import RandomRotate

    rotate, rows = RandomRotate(180), []
    graphs = peers.as_pyg([graph | {"pos": graph["x"][:, :3].clone()} for graph in graphs])
    if not (path := FOLDER / f"{workload.name}_with_positions.pt").exists():
        torch.save(graphs, path)
    dataset = InMemoryDataset(transform=rotate)
    dataset.data, dataset.slices = InMemoryDataset.collate(graphs)
    dataset._data_list = graphs  # as after its first epoch, when it is at its fastest
    with Server(path) as server:
        for workers in (0, WORKERS):
            ours = Contender(server.dataset(None, 128, sample_transform=rotate, num_workers=workers))
            theirs = Contender(peers.pyg(dataset, 128, True, workers))
            rows.append(_row(f"{workload.name}: `RandomRotate`, {workers} workers", ours, "PyG", theirs, 0.9))
    return rows


def _memory(workload: Workload) -> list[str]:
    """A bare process runs the same loop over a list that holds 64 graphs again and again."""
    totals = {way: _total_memory(way, workload) for way in ("bare", "torch")}
    with Server("--samples-only", workload.file()) as server:
        store = server.store_bytes()
        totals["graphfeed"] = _total_memory("graphfeed", workload, server)
    with Server("--samples-only", workload.times(3).file()) as empty:
        bare = totals["bare"] + proportional_memory(empty.process.pid)
    over = report.at_most(totals["graphfeed"] / (store + bare) - 1, 0.15, "{:+.0%}")
    return [
        workload.name,
        *map(report.megabytes, (store, bare, totals["graphfeed"])),
        over,
        report.megabytes(totals["torch"]),
    ]


def _total_memory(way: str, workload: Workload, server: Server | None = None) -> int:
    arguments = (way, workload.file(), workload.name, server.address if server else "")
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(probe("own_dataset", *arguments, rank)) for rank in range(RANKS)]
        for rank in ranks:
            rank.answer()
        processes = [psutil.Process(each.pid) for each in [*ranks, *([server.process] if server else [])]]
        processes += [worker for each in processes for worker in each.children(recursive=True)]
        return sum(proportional_memory(each.pid) for each in processes)
