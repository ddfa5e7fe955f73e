"""We fill PyG's graphs and batches from the inside, so first see, once, that this PyG lays out its own that way."""

import functools

import torch

from graphfeed_common.assumptions import PYG_BATCHES, PYG_GRAPHS
from graphfeed_common.pyg_names import BATCH_NOTES, NODE_COUNTS


@functools.cache
def check_graphs() -> None:
    from torch_geometric.data import Data, HeteroData

    graph, typed = Data(), HeteroData()
    with PYG_GRAPHS.relied_on():
        for store in (vars(graph)["_store"], vars(typed)["_global_store"], typed["atom"]):
            vars(store)["_mapping"]["mark"] = 1
        owner = vars(graph._store)["_parent"]()
    if owner is not graph or any(store.to_dict() != {"mark": 1} for store in (*graph.stores, *typed.stores)):
        raise PYG_GRAPHS.broken("a graph does not show what was put there")


@functools.cache
def check_batches() -> None:
    from torch_geometric.data import Batch, Data

    check_graphs()
    graphs = [Data(num_nodes=nodes, edge_index=torch.zeros(2, 1, dtype=torch.long, device="cpu")) for nodes in (2, 3)]
    batch = Batch.from_data_list(graphs)
    with PYG_BATCHES.relied_on():
        slices, increments, count, nodes = (vars(batch._store)[name] for name in (*BATCH_NOTES, NODE_COUNTS))
        found = slices["edge_index"].tolist(), increments["edge_index"].tolist(), count, list(nodes)
    if found != ([0, 1, 2], [0, 2], 2, [2, 3]):
        raise PYG_BATCHES.broken(f"its own notes on two small graphs are {found}")
