"""The processes whose memory `peer_memory` adds up. Each imports only what its own way needs.

A process prints a line after its epochs, and then lives until its stdin closes.
"""

import sys
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import Any

import torch

from .peer_shared import SharedTensors
from .peer_stores import STORES, Store
from .peers import KEYS, IndexBatches
from .workloads import ALL_WORKLOADS, Workload

RANKS, EPOCHS = 4, 2


def _train(loader: Iterable[Any]) -> None:
    torch.set_num_threads(1)
    for _ in range(EPOCHS):
        for batch in loader:
            for key in filter(batch.__contains__, KEYS):
                batch[key].numpy().max()  # every page of a batch counts


def _share(store: Store, workload: Workload, rank: int) -> Iterable[Any]:
    return store.loader(IndexBatches(workload.count, workload.batch_size, True, rank, RANKS), 0)


def _be_measured() -> None:
    print("null", flush=True)
    sys.stdin.read()


def served(workload: Workload, address: str, rank: str) -> None:
    from graphfeed import RemoteGraphDataset

    options: dict[str, Any] = {"address": address, "device": "cpu", "rank": int(rank), "world_size": RANKS}
    with RemoteGraphDataset(batch_size=workload.batch_size, shuffle=True, **options) as dataset:
        _train(dataset)
        _be_measured()


def from_files(workload: Workload, peer: str, rank: str) -> None:
    loader = _share(STORES[peer](workload), workload, int(rank))
    _train(loader)
    _be_measured()


def spawning(workload: Workload) -> None:
    """Shares the tensors, and starts every rank."""
    store, context, pipes = SharedTensors(workload), torch.multiprocessing.get_context("spawn"), []
    for rank in range(RANKS):
        ours, theirs = context.Pipe()
        with theirs:
            context.Process(target=_spawned, args=(store, workload, rank, theirs), daemon=True).start()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    _be_measured()
    for pipe in pipes:
        pipe.send(None)


def _spawned(store: Store, workload: Workload, rank: int, parent: Connection) -> None:
    _train(_share(store, workload, rank))
    parent.send(None)
    parent.recv()


if __name__ == "__main__":
    name, workload_name, count, *arguments = sys.argv[1:]
    globals()[name](ALL_WORKLOADS[workload_name].times(int(count)), *arguments)
