"""Graphs per second at the trainer, beside every peer, and what the trainer itself spends."""

import gc
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from . import peers, report
from .chart import draw
from .peer_stores import ATOMPACK, SHARED, STORES, Store
from .server import Server
from .timing import Contender, best_of_workers, cpu_per_batch, race
from .workloads import WORKLOADS, Workload

# Times collate_fn, times PyG, times flat arrays, the share of memcpy, and the share of collate_fn's CPU.
TARGETS = {
    "molecules": (30, 90, 4, 0.30, 0.01),
    "molecules-128": (18, 50, 3.5, 0.20, 0.05),
    "detector": (8, 20, 4, 0.75, 0.05),
    "proteins": (2, 4, 2, 0.75, 0.05),
}
OURS, PLAIN, PYG, FLAT = "graphfeed", "collate_fn", "PyG", "flat arrays"
MEMCPY = "memcpy from RAM"
_CPU_ROUNDS = 3
_STEP_SECONDS = 0.010


def run(chart: str | None) -> None:
    results, labels, costs = {}, {}, []
    for name, workload in WORKLOADS.items():
        results[name], labels[name], cost = _measure(workload)
        costs.append([name, *cost])
        gc.collect()
    loaders = list(next(iter(results.values())))
    rows = [
        [loader, *(f"{results[name][loader]}{labels[name].get(loader, '')}" for name in results)] for loader in loaders
    ]
    report.table("Graphs per second", ["Loader", *results], rows)
    header = ["Graphs", "x `collate_fn`", "x PyG", "x flat arrays", f"Share of {MEMCPY}"]
    rows = [[name, *_ratios(name, each)] for name, each in results.items()]
    report.table("Ratios in a round: median (least-most; target)", header, rows)
    _beside_other_peers(results, [loader for loader in loaders if loader not in (OURS, PLAIN, PYG, FLAT, MEMCPY)])
    header = ["Graphs", "CPU per batch", "Share of `collate_fn`'s", "Waiting, of a 10 ms step", "All of `next`"]
    report.table("The trainer's cost (target)", header, costs)
    if chart:
        draw({name: {loader: each.rate for loader, each in found.items()} for name, found in results.items()}, chart)


def _ratios(name: str, found: dict[str, Contender]) -> list[str]:
    plain, pyg, flat, share, _ = TARGETS[name]
    ours = found[OURS].rates
    times = [report.ratio(ours, found[peer].rates, goal) for peer, goal in ((PLAIN, plain), (PYG, pyg), (FLAT, flat))]
    return [*times, report.ratio(ours, found[MEMCPY].rates, share, "{:.0%}")]


def _beside_other_peers(results: dict[str, dict[str, Contender]], others: list[str]) -> None:
    rows = [
        [name, *(report.ratio(found[OURS].rates, found[peer].rates) for peer in others)]
        for name, found in results.items()
    ]
    report.table("Ratios without a target", ["Graphs", *(f"x {peer}" for peer in others)], rows)
    wins = []
    for name, found in results.items():
        for peer in (PLAIN, PYG, FLAT, *others):
            won = [theirs > ours for ours, theirs in zip(found[OURS].rates, found[peer].rates)]
            if any(won):
                wins.append(f"{peer} on {name}, in {sum(won)} of {len(won)} rounds")
    report.peer_wins(wins)


def _from_store(store: Store, workload: Workload, shuffle: bool, workers: int) -> Iterable[Any]:
    loader = store.loader(peers.IndexBatches(workload.count, workload.batch_size, shuffle), workers)
    if shuffle:  # it will be timed, and an epoch maps its pages and starts its workers first
        for _ in loader:
            pass
    return loader


def _measure(workload: Workload) -> tuple[dict[str, Contender], dict[str, str], list[str]]:
    print(f"({workload.name})", file=sys.stderr, flush=True)
    flat, size = workload.flat(), workload.batch_size
    graphs = flat.graphs()
    makers: dict[str, Callable[[bool, int], Iterable[Any]]] = {
        PLAIN: partial(peers.plain, graphs, size),
        PYG: partial(peers.pyg, peers.as_pyg(graphs), size),
        FLAT: partial(peers.flat_arrays, flat, size),
        "LitData": partial(peers.litdata, workload, graphs),
        "HF datasets": partial(peers.hugging_face, flat, size),
        **{name: partial(_from_store, store(workload), workload) for name, store in STORES.items()},
    }
    gc.collect()
    gc.freeze()  # or the peers would pay for the collector's walks over each other's graphs
    with Server(workload.file()) as server:
        found, labels = {OURS: server.contender(batch_size=size)}, {}
        for name, make in makers.items():
            peers.check_same_data(name, make(False, 0), server.dataset(batch_size=size, shuffle=False))
            found[name], workers = best_of_workers(
                partial(make, True), whole_epochs=name in (PLAIN, FLAT, SHARED, ATOMPACK)
            )
            labels[name] = " (2 workers)" if workers else ""
        found[MEMCPY] = Contender(peers.Memcpy(workload, flat), int, runs_ahead=True)
        # Those with a target run next to ours, so that the host has the least time to drift between them.
        race(found[name] for name in dict.fromkeys([PYG, PLAIN, OURS, MEMCPY, FLAT, *found]))

        loaders = found[OURS].loader, makers[PLAIN](True, 0)
        ours, theirs = zip(*([cpu_per_batch(loader) for loader in loaders] for _ in range(_CPU_ROUNDS)))
        waiting, in_next = _beside_a_busy_trainer(found[OURS].loader)
    gc.unfreeze()
    for contender in found.values():
        contender.loader = ()  # ends its workers and closes its files, which the next workload may open again
    share = report.ratio(ours, theirs, TARGETS[workload.name][-1], "{:.1%}", less_is_better=True)
    cpu = f"{statistics.median(ours) * 1e6:.0f} µs"
    return found, labels, [cpu, share, report.at_most(waiting, 0.01, "{:.2%}"), f"{in_next:.2%}"]


def _beside_a_busy_trainer(dataset: Any) -> tuple[float, float]:
    """The shares of its time that a trainer spends in `stats().wait_seconds`, and in getting batches at all."""
    batches = itertools.chain.from_iterable(itertools.repeat(dataset))
    waited, in_next, started = dataset.stats().wait_seconds, 0.0, time.perf_counter()
    for step in range(310):
        if step == 10:  # the ring has filled
            waited, in_next, started = dataset.stats().wait_seconds, 0.0, time.perf_counter()
        before = time.perf_counter()
        _batch = next(batches)
        now = time.perf_counter()
        in_next += now - before
        while time.perf_counter() < now + _STEP_SECONDS:
            pass
    total = time.perf_counter() - started
    return (dataset.stats().wait_seconds - waited) / total, in_next / total
