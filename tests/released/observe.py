"""What a user sees of a server, as plain values. It runs against the release too, so it uses public names only."""

import hashlib
from collections.abc import Mapping

import numpy as np
import torch
from torch_geometric.data import Batch, Data, HeteroData

from graphfeed import Budget, GraphFeedError

VIEWS = {
    "plain": lambda dataset: dataset,
    "in-order": lambda dataset: dataset.options(shuffle=False),
    "pad": lambda dataset: dataset.options(tail="pad"),
    "drop": lambda dataset: dataset.options(tail="drop"),
    "budget": lambda dataset: dataset.options(batch_size=Budget(nodes=20, edges=30)),
    "static": lambda dataset: dataset.options(batch_size=Budget(nodes=24, edges=40, static=True)),
    "static-nodes": lambda dataset: dataset.options(batch_size=Budget(nodes=20, graphs=4, static=True)),
    "subset": lambda dataset: dataset.subset([at * 7 % 41 for at in range(30)]),
    "weighted": lambda dataset: dataset.weighted([at % 5 for at in range(41)], 36),
    "weighted-subset": lambda dataset: dataset.subset(range(5, 35)).weighted(range(30)),
    "grouped": lambda dataset: dataset.split([0.8, 0.2], seed=3, group_by="scaffold")[0],
}
SPLITS = {
    "fractions": {"sizes": [0.8, 0.1, 0.1]},
    "counts": {"sizes": [30, 11], "seed": -4},
    "by-field": {"sizes": [0.8, 0.1, 0.1], "seed": 1, "group_by": "scaffold"},
    "by-field-again": {"sizes": [0.5, 0.25, 0.25], "seed": 2**40, "group_by": "scaffold"},
    "one-large-group": {"sizes": [0.8, 0.1, 0.1], "seed": 2, "group_by": [max(at, 30) for at in range(41)]},
    "few-groups": {"sizes": [0.8, 0.1, 0.1], "seed": 5, "group_by": [at % 4 for at in range(41)]},
}
PICKLED_BATCHES = ("named-tuples", "rule-stack-in-pyg", "pyg-sparse-adjacency", "hetero")


def shuffled(served, **options):
    return served.dataset(None, 3, shuffle=True, seed=5, **options)


def members(split):
    return [part.column("sample_index").tolist() for part in split]


def steps(batches):
    """Each step's samples, and a digest of their data. Filler is left out."""
    seen = []
    for batch in batches:
        real, nodes, edges = batch["sample_mask"], batch.get("node_mask", ...), batch.get("edge_mask", ...)
        data = [batch["pos"][nodes], batch["edge_index"].T[edges], batch["energy"][real]]
        seen.append(f"{batch['sample_index'][real].tolist()} {_hash(list(leaves(data)))}")
    return seen


def resumed(view, state, world_size):
    """For each rank, the rest of the state's epoch, and then the next epoch."""
    ranks = [view.options(rank=rank, world_size=world_size) for rank in range(world_size)]
    for rank in ranks:
        rank.load_state_dict(state)
    return [[steps(rank), steps(rank)] for rank in ranks]


def datasets(served, client):
    return {each.name: _dataset(served, each.name, client) for each in served.status().datasets}


def _dataset(served, name, client):
    with served.dataset(name, **client) as dataset:
        info = dataset.info
        with dataset.options(batch_size=max(3, info.num_samples // 3)) as view:
            batches = digest(view)
        return {
            "fingerprint": info.fingerprint,
            "samples": [info.num_samples, info.dropped],
            "fields": {key: f"{f.rule} {f.dtype} {f.shape} {f.categories}" for key, f in info.fields.items()},
            "batches": batches,
            "columns": dict(_columns(dataset)),
        }


def _columns(dataset):
    for field in [*dataset.info.fields, "sample_index", "num_nodes", "num_edges"]:
        try:
            column = dataset.column(field)
        except GraphFeedError:
            continue
        yield field, f"{column.dtype} {list(column.shape)} {_hash(list(leaves(column.tolist())))}"


def digest(batches):
    """For each part of a batch: what it is in the first batch, and a hash of it in all."""
    found = {}
    for batch in batches:
        for path, kind, value in leaves(batch):
            found.setdefault(path, []).append((kind, value))
    return {path: f"{values[0][0]} {_hash(values)}" for path, values in found.items()}


def leaves(value, path="batch"):
    """(path, kind, exact value) for `value` and all that it holds."""
    if isinstance(value, torch.Tensor):
        dense = value.to_dense().resolve_conj().resolve_neg()
        bits = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.flatten()).view(torch.uint8).numpy().tobytes()
        layout = "" if value.layout == torch.strided else f" {value.layout}"
        yield path, f"{value.dtype} {list(value.shape)}{layout}", bits
    elif isinstance(value, np.ndarray | np.generic):
        yield path, f"numpy {value.dtype} {list(value.shape)}", value.tobytes()
    elif isinstance(value, Data | HeteroData):
        yield path, type(value).__name__, None
        for key, inner in _contents(value).items():
            yield from leaves(inner, f"{path}.{key}")
        if isinstance(value, Batch):
            yield f"{path}.to_data_list()", "graphs", _separated(value)
    elif isinstance(value, Mapping | tuple):
        keys = list(value) if isinstance(value, Mapping) else list(getattr(value, "_fields", range(len(value))))
        yield path, f"{type(value).__name__} {keys}", None
        for key, inner in zip(keys, value.values() if isinstance(value, Mapping) else value):
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, list):
        yield path, f"list of {len(value)}", [list(leaves(inner)) for inner in value]
    else:
        yield path, type(value).__name__, repr(value)


def _contents(graph):
    """As `to_dict` gives them in the PyG that the release ran with. PyG 2.3 lays them out otherwise."""

    def of(store):
        return dict(store) | {key: value for key, value in vars(store).items() if key == "_num_nodes"}

    if isinstance(graph, Data):
        return of(graph._store)
    return {"_global_store" if store._key is None else store._key: of(store) for store in graph.stores}


def _separated(batch):
    try:
        return [sorted(leaves(graph), key=lambda leaf: leaf[0]) for graph in batch.to_data_list()]
    except GraphFeedError:
        return "inseparable"


def _hash(value):
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:8]
