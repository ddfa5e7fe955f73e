"""Compares samples that a store gave back with those that were saved."""

import collections
import struct

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from graphfeed_common.sample_types import Graph, HeteroGraph, OrderedFields, SparseTensor, TensorArray
from graphfeed_common.tensors import to_tensor


def exactly(value):
    """Equal only for the same containers, keys in the same order, types, dtypes, shapes and bits."""
    if isinstance(value, TensorArray):
        value = to_tensor(np.asarray(value))
    if isinstance(value, SparseTensor):
        return "sparse", value.layout, value.shape, value.indices.tolist(), value.values.tolist()
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        coo = value.to_sparse_coo()
        layout = str(value.layout)[-3:]
        return "sparse", layout, tuple(value.shape), coo._indices().tolist(), coo._values().tolist()
    if isinstance(value, torch.Tensor):
        bits = torch.empty(value.numel(), dtype=value.dtype).copy_(value.flatten()).view(torch.uint8)
        return "tensor", str(value.dtype), tuple(value.shape), bits.tolist()
    if isinstance(value, np.ndarray | np.generic):
        content = exactly(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return isinstance(value, np.generic), str(value.dtype), value.shape, content
    if isinstance(value, HeteroData):
        stores = {key: Graph(store) for key, store in [*value.node_items(), *value.edge_items()]}
        value = HeteroGraph(dict(value._global_store) | stores)
    if isinstance(value, Data):
        value = Graph(value._store)
    if isinstance(value, dict):
        kinds = [HeteroGraph, Graph, OrderedFields | collections.OrderedDict, dict]
        return [isinstance(value, kind) for kind in kinds], [(exactly(k), exactly(v)) for k, v in value.items()]
    if isinstance(value, list | tuple):
        return isinstance(value, list), getattr(value, "_fields", None), list(map(exactly, value))
    return type(value), struct.pack("d", value) if type(value) is float else value
