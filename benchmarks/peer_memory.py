"""The memory of all of a job's processes, beside the peers that also keep one copy for all ranks."""

import contextlib
import gc
import sys
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from . import peers, report
from .peer_ranks import EPOCHS, RANKS
from .peer_stores import SHARED, STORES
from .probes import probe
from .server import Server, memory_without_files, proportional_memory
from .workloads import MOLECULES, OGB, Workload

_OURS = "graphfeed"


class _Memory(NamedTuple):
    total: int
    without_files: int


def run(workloads: Sequence[Workload] = (MOLECULES, OGB)) -> None:
    rows, wins = [], []
    for workload in workloads:
        found = _measure(workload)
        for name, memory in found.items():
            row = [workload.name, name]
            for measure, size, ours in zip(("total", "not file-backed"), memory, found[_OURS]):
                row += [report.megabytes(size), "" if name == _OURS else f"{size / ours:.2f}x"]
                if size < ours:
                    row[-1] += ", **less**"
                    wins.append(f"{name} on {workload.name}, {measure}, by {report.megabytes(ours - size)}")
            rows.append(row)
    header = ["Graphs", "Loader", "Total", "x graphfeed's", "Not file-backed", "x graphfeed's"]
    report.table(f"PSS of all processes, with {RANKS} ranks and no workers, after {EPOCHS} epochs", header, rows)
    report.peer_wins(wins)


def _measure(workload: Workload) -> dict[str, _Memory]:
    """No peer gets workers, because they could only add to its memory."""
    print(f"({workload.name})", file=sys.stderr, flush=True)
    with Server(workload.file()) as server:  # also has numba compile here, and not in the server that is measured
        _check_peers(workload, server)
    gc.collect()  # a file that is still mapped here would take a share of its pages out of the ranks' PSS
    with Server(workload.file()) as server:
        found = {_OURS: _job(workload, [("served", server.address, rank) for rank in range(RANKS)], server)}
    for name in STORES:
        commands = [("spawning",)] if name == SHARED else [("from_files", name, rank) for rank in range(RANKS)]
        found[name] = _job(workload, commands)
    return found


def _check_peers(workload: Workload, server: Server) -> None:
    batches = peers.IndexBatches(workload.count, workload.batch_size, False)
    for name, store in STORES.items():
        with server.dataset(batch_size=workload.batch_size, shuffle=False) as ours:
            peers.check_same_data(name, store(workload).loader(batches, 0), ours)


def _job(workload: Workload, commands: Sequence[tuple[object, ...]], server: Server | None = None) -> _Memory:
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(probe(str(name), workload.name, workload.count, *arguments, module="peer_ranks"))
            for name, *arguments in commands
        ]
        for each in started:
            each.answer()
        processes = [psutil.Process(each.pid) for each in [*started, *([server.process] if server else [])]]
        processes += [child for each in processes for child in each.children(recursive=True)]
        return _Memory(
            *(sum(size(each.pid) for each in processes) for size in (proportional_memory, memory_without_files))
        )
