"""Datasets with every kind of field, and every way to make a batch, for the tests of a device."""

import dataclasses
from collections import namedtuple

import torch
from torch_geometric.data import Batch, Data, HeteroData

from support.graphs import assert_same, random_graphs, save

Pair = namedtuple("Pair", "first second")
RULES = "names=list,pieces=list,adj=index,rows=list"


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


def sources(folder):
    """plain, hetero and odd, as `serve` takes them. They need RULES."""
    plain, hetero, odd = random_graphs(24), [], []
    for number, graph in enumerate(plain):
        x, edges, size = graph["x"], graph["edge_index"], len(graph["x"])
        hetero.append(data := HeteroData())
        data["paper"].x, data["paper"].y, data["author"].x = x, graph["y"], x.double()
        data["author", "writes", "paper"].edge_index, data["paper", "cites", "paper"].edge_index = edges, edges.flip(0)
        adjacency = torch.sparse_coo_tensor(edges, torch.ones(2 * size), (size, size), check_invariants=True).coalesce()
        odd.append(
            graph
            | {"flag": x[:, 0] > 0, "half": x.bfloat16(), "wave": x.to(torch.complex128), "none": torch.ones(size, 0)}
            | {"names": f"graph {number}", "pieces": [x[0].half(), (graph["y"].byte(), "text")]}
            | {"adj": adjacency, "rows": adjacency.to_sparse_csr()}
        )
    return [
        f"{name}={save(data, folder / f'{name}.pt')}"
        for name, data in {"plain": plain, "hetero": hetero, "odd": odd}.items()
    ]


def own_collation(samples):
    """What users' functions return: containers, graphs, views, odd strides, and sparse tensors as they come."""
    x = torch.cat([sample["x"] for sample in samples])
    repeated = torch.sparse_coo_tensor([[0, 0, 1]], x[:3, 0], (2,), check_invariants=True)
    return {
        "graphs": Batch.from_data_list([Data(x=each["x"], edge_index=each["edge_index"]) for each in samples]),
        "pair": Pair(x.t(), Box([x[1:, ::2], x[0].expand(2, 3), x[0, 0], "text"])),
        "wave": torch.complex(x, x).conj(),
        "sparse": (repeated, x.to_sparse_csc()),
    }


def shift(sample):
    sample["shift"] = torch.rand(1)
    return sample


def passing(dataset):
    return iter(dataset)


def taking(dataset):
    return (dataset.take([(5 * step + at) % 24 for at in range(4)]) for step in range(6))


# Each is a dataset's name, its options, and how its batches are got.
WAYS = {
    "plain": ("plain", {}, passing),
    "pyg": ("plain", {"format": "pyg"}, passing),
    "hetero": ("hetero", {}, passing),
    "strings": ("odd", {"fields": ["x", "flag", "half", "wave", "none", "names"]}, passing),
    "lists and sparse": ("odd", {}, passing),
    "grpc": ("odd", {"transport": "grpc"}, passing),
    "take": ("hetero", {}, taking),
    "take over grpc": ("plain", {"transport": "grpc"}, taking),
    "take lists": ("odd", {}, taking),
    "sample_transform": ("odd", {"sample_transform": shift}, passing),
    "collate_fn": ("plain", {"collate_fn": own_collation}, passing),
    "take with collate_fn": ("plain", {"collate_fn": own_collation}, taking),
}


def batches_by(way, server, device):
    name, options, get = WAYS[way]
    return get(server.dataset(name, 4, shuffle=True, device=device, **options))


def leaves(value):
    """With the type of each container on the way."""
    if isinstance(value, Data | HeteroData):
        inner = [value.to_dict()]
    elif isinstance(value, dict):
        inner = list(value.items())
    else:
        inner = [value.content] if isinstance(value, Box) else value if isinstance(value, list | tuple) else None
    return [value] if inner is None else [type(value).__name__, *(leaf for each in inner for leaf in leaves(each))]


def tensors_of(batch):
    return [leaf for leaf in leaves(batch) if isinstance(leaf, torch.Tensor)]


def assert_same_batch(actual, expected):
    assert_same(leaves(actual), leaves(expected))
    for ours, theirs in zip(tensors_of(actual), tensors_of(expected)):
        assert not ours.is_sparse or ours.is_coalesced() == theirs.is_coalesced()
        if ours.layout == torch.strided and ours.numel():
            assert torch.empty_like(ours).stride() == torch.empty_like(theirs).stride()
