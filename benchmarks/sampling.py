"""Neighbour and link sampling, beside PyG with pyg-lib. It runs in the environment `sampling`, which has that."""

import contextlib
import subprocess
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch

from . import report
from .probes import probe
from .sampling_graphs import CASES, FAN_OUTS, SEEDS, Case
from .server import Server, peak_memory, proportional_memory
from .timing import wait_for_quiet

_ENVIRONMENT = ".venv-versions/sampling"
_ROUNDS, _RANKS = 3, 4
_PREPARED = 5  # batches that a loader may have ready before its turn


def run() -> None:
    subprocess.run(["make", "-s", f"{_ENVIRONMENT}/.installed"], check=True, stdout=sys.stderr)
    subprocess.run([f"{_ENVIRONMENT}/bin/python", "-m", __name__], check=True)


def _rate(batches: Iterator[Any]) -> float:
    """With a consumer that reads the last element of each tensor, as in the other sections."""
    deque(islice(batches, _PREPARED), 0)
    count, started = 0, time.perf_counter()
    while count < 8 or time.perf_counter() - started < 2:
        batch, count = next(batches), count + 1
        for tensor in (value for store in batch.stores for value in store.values() if torch.is_tensor(value)):
            tensor.numpy().item(-1) if tensor.numel() else None
    rate = count / (time.perf_counter() - started)
    wait_for_quiet()
    return rate


def _speed(name: str, case: Case) -> list[object]:
    graph = torch.load(case.file(), weights_only=False)
    rates = {workers: _rate(iter(case.pyg(graph, workers))) for workers in (0, 1, 2)}
    theirs = iter(case.pyg(graph, workers := max(rates, key=rates.__getitem__)))
    with Server(case.file()) as server:
        view = case.ours(server.dataset(batch_size=SEEDS))
        ours = chain.from_iterable(repeat(view))
        own, peer = zip(*((_rate(ours), _rate(theirs)) for _ in range(_ROUNDS)))
        size = report.megabytes(view.stats().bytes / view.stats().batches)
    median = _ROUNDS // 2
    speeds = [f"{sorted(own)[median]:.1f}", f"{sorted(peer)[median]:.1f} ({workers} workers)"]
    return [name, size, *speeds, report.ratio(own, peer, case.target)]


def _memory(server: Server | None) -> int:
    with contextlib.ExitStack() as stack:
        address = server.address if server else ""
        ranks = [stack.enter_context(probe("rank", rank, address, module="sampling")) for rank in range(_RANKS)]
        for each in ranks:
            each.answer()
        wait_for_quiet()
        return sum(proportional_memory(each.pid) for each in [*ranks, *([server.process] if server else [])])


def _rank(rank: str, address: str) -> None:
    """It stays in the middle of an epoch, with one batch in hand, until its stdin closes."""
    from graphfeed import RemoteGraphDataset

    case = CASES["neighbors"]
    if address:
        options = {"address": address, "device": "cpu", "rank": int(rank), "world_size": _RANKS}
        batches = iter(case.ours(RemoteGraphDataset(None, SEEDS, shuffle=True, **options)))
    else:
        batches = iter(case.pyg(torch.load(case.file(), weights_only=False), 0))
    for batch in islice(batches, 8):
        batch.x.numpy().max(), batch.edge_index.numpy().max()
    print("null", flush=True)
    sys.stdin.read()


def _index() -> list[object]:
    from torch_geometric.sampler import NeighborSampler

    from graphfeed_server.memory import resident_bytes
    from graphfeed_server.sampling.index import build_index

    graph = torch.load(CASES["neighbors"].file(), weights_only=False)
    targets = graph.edge_index[1].numpy().astype("u4")  # as it rests in the store
    build_index(targets[:9].copy(), 10)
    Path("/proc/self/clear_refs").write_text("5")
    before, size = resident_bytes(), build_index(targets, graph.num_nodes).nbytes
    peak, seconds = peak_memory("self") - before, []
    for _ in range(_ROUNDS):
        for build in (lambda: build_index(targets, graph.num_nodes), lambda: NeighborSampler(graph, FAN_OUTS)):
            started = time.perf_counter()
            built = build()
            seconds.append(time.perf_counter() - started)
    own, peer, peers_size = seconds[::2], seconds[1::2], built.colptr.nbytes + built.row.nbytes + built.perm.nbytes
    sizes = [*map(report.megabytes, (size, peers_size)), report.at_most(peak / size, 2, "{:.2f}x")]
    return [f"{min(own):.2f} s", f"{min(peer):.2f} s", report.ratio(peer, own, 1), *sizes]


def _main() -> None:
    import pyg_lib
    import torch_geometric

    print(f"\nPyG {torch_geometric.__version__} with pyg-lib {pyg_lib.__version__}, on torch {torch.__version__}")
    rows = [_speed(name, case) for name, case in CASES.items()]
    report.table("Sampled batches per second (target)", ["Case", "A batch", "graphfeed", "PyG", "Ratio"], rows)
    with Server(CASES["neighbors"].file()) as server:
        ours = _memory(server)
    theirs = _memory(None)
    row = [report.megabytes(ours), report.megabytes(theirs), report.at_most(ours / theirs, 0.75, "{:.2f}x")]
    report.table(f"PSS of all processes, with {_RANKS} ranks and no workers", ["graphfeed", "PyG", "Ratio"], [row])
    header = ["Built in", "PyG's", "Times as fast", "Size", "PyG's", "Peak, in sizes"]
    report.table("The index", header, [_index()])


if __name__ == "__main__":
    torch.set_num_threads(1)  # as torchrun sets it
    warnings.simplefilter("ignore")
    _rank(*sys.argv[2:]) if sys.argv[1:] else _main()
