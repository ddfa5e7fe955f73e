"""Everything but plain graphs over the ring, each beside what its users have today."""

import gc
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from graphfeed import Budget

from . import peers, report, samples
from .server import Server, pack_of
from .timing import ROUNDS, Contender, best_of_workers, race, read_graphs
from .workloads import MOLECULES

_BATCH = 128
_NODES = _BATCH * 26
_GRPC_TARGET = 4  # times collate_fn


def run() -> None:
    workload = MOLECULES.times(50_000)
    graphs = workload.flat().graphs()
    as_pyg, path = peers.as_pyg(graphs), workload.file()
    plain = partial(peers.plain, graphs, _BATCH, True)
    rows = []

    def compare(
        label: str, ours: Contender, peer: str, make: Callable[[int], Iterable[Any]], target: float | None = None
    ) -> None:
        gc.collect()
        gc.freeze()
        theirs, workers = best_of_workers(make, consume=ours.consume, whole_epochs=False)
        race([ours, theirs], ROUNDS if target else 3)
        peer += ", 2 workers" if workers else ""
        rows.append([label, ours, peer, theirs, report.ratio(ours.rates, theirs.rates, target)])

    sources = [f"{name}=benchmarks.samples:{name}" for name in ("Pairs", "sentences", "hetero_graphs")]
    with Server(f"graphs={path}", *sources, "--rule", "sentences/labels=pad:-100") as server:
        pairs = server.contender("Pairs", 32, consume=_read_pairs)
        compare("Pair joins, batch 32", pairs, "PyG", partial(peers.pyg, samples.Pairs(), 32, True))
        text = server.contender("sentences", _BATCH, consume=_read_text)
        compare("Padded text", text, "`pad_sequence`", partial(_padded, samples.sentences()))
        hetero = server.contender("hetero_graphs", _BATCH, consume=_read_hetero)
        compare("`HeteroData`", hetero, "PyG", partial(peers.pyg, samples.hetero_graphs(), _BATCH, True))
        as_batch = server.contender("graphs", _BATCH, format="pyg")
        compare("`Batch` output", as_batch, "PyG", partial(peers.pyg, as_pyg, _BATCH, True))
        by_nodes = server.contender("graphs", Budget(nodes=_NODES), format="pyg")
        compare("`Budget`", by_nodes, "PyG's `DynamicBatchSampler`", partial(_dynamic, as_pyg))
        compare("gRPC", server.contender("graphs", _BATCH, transport="grpc"), "`collate_fn`", plain, _GRPC_TARGET)
    with Server(pack_of(path), "--mmap") as server:
        compare("`--mmap`, in the page cache", server.contender(None, _BATCH), "`collate_fn`", plain)
    gc.unfreeze()
    report.table("Samples per second, at batch 128 (target)", ["Case", "graphfeed", "Peer", "Its rate", "Ratio"], rows)


def _touch(*tensors: torch.Tensor) -> int:
    for tensor in tensors:
        tensor.numpy().item(-1)
    return len(tensors[-1])


def _read_pairs(batch: Any) -> int:
    read_graphs(batch[0])
    read_graphs(batch[1])
    return _touch(*batch[2:])


def _read_text(batch: Any) -> int:
    return _touch(batch["ids"], batch["labels"], batch["ids_lengths"])


def _read_hetero(batch: Any) -> int:
    atoms = batch["atom"]
    edges = [store.edge_index for store in batch.edge_stores]
    return _touch(atoms.x, atoms.y, batch["ring"].x, *edges, atoms.ptr) - 1


def _pad(sentences: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {
        "ids": pad_sequence([each["ids"] for each in sentences], batch_first=True),
        "labels": pad_sequence([each["labels"] for each in sentences], batch_first=True, padding_value=-100),
        "ids_lengths": torch.tensor([each["ids"].shape[0] for each in sentences]),
    }


def _padded(sentences: Any, workers: int) -> Iterable[Any]:
    return DataLoader(sentences, _BATCH, shuffle=True, collate_fn=_pad, **peers.worker_options(workers))


def _dynamic(graphs: Any, workers: int) -> Iterable[Any]:
    from torch_geometric.loader import DataLoader, DynamicBatchSampler

    sampler = DynamicBatchSampler(graphs, _NODES, shuffle=True)
    return DataLoader(graphs, batch_sampler=sampler, **peers.worker_options(workers))
