"""Graphs to sample from, and PyG's loaders as the reference for their batches."""

import warnings
from contextlib import nullcontext
from unittest.mock import patch

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.sampler import HeteroSamplerOutput, NeighborSampler, SamplerOutput
from torch_geometric.typing import WITH_PYG_LIB

WRITES, WRITTEN, CITES, LIKES = (
    ("author", "writes", "paper"),
    ("paper", "by", "author"),
    ("paper", "cites", "paper"),
    ("author", "likes", "venue"),
)


def citations(nodes=60, edges=150, seed=0):
    """With isolated nodes, self-loops and repeated edges, and fields that rest in every form."""
    torch.manual_seed(seed)
    pairs = torch.randint(nodes - 5, (2, edges - 6))
    pairs = torch.cat([pairs, pairs[:, :3], pairs[0, :3].expand(2, 3)], 1)
    return Data(
        x=torch.randn(nodes, 5),
        edge_index=pairs,
        edge_attr=torch.randn(edges, 2, 3).half().float(),
        y=torch.randint(7, (nodes,)),
        train_mask=torch.arange(nodes) % 3 == 1,
        bag=(torch.rand(nodes, 37) < 0.2).float(),
        level=torch.tensor([0.1, 0.25, 1e9], dtype=torch.float64)[torch.randint(3, (edges,))],
        wide=torch.randn(nodes, 700).bfloat16(),
        ring_index=torch.randint(nodes, (3, edges)),
        class_weights=torch.rand(7),
        scale=torch.tensor(0.5),
        num_classes=7,
        rate=0.1,
        title="cited",
        num_nodes=nodes,
    )


def academy(seed=0):
    """One type has no edges, and one is never reached."""
    torch.manual_seed(seed)
    graph, counts = HeteroData(), {"paper": 40, "author": 25, "venue": 4}
    graph["paper"].update({"x": torch.randn(40, 3), "y": torch.randint(4, (40,)), "train_mask": torch.arange(40) < 13})
    graph["author"].num_nodes = 25
    graph["venue"].x = torch.randn(4, 2)
    for kind, count in {WRITES: 70, CITES: 40, WRITTEN: 50, LIKES: 0}.items():
        graph[kind].edge_index = torch.stack([torch.randint(counts[end], (count,)) for end in kind[::2]])
    graph[CITES].weight = torch.rand(40)
    graph.year = 2020
    return graph


def all_neighbours(self, seed, seed_time=None, **_):
    """In place of pyg-lib's kernel, for fan-outs of -1 and 0. The rest of the loader is PyG's own."""
    has_types = isinstance(seed, dict)
    kinds = self.edge_types if has_types else [(None, None, None)]
    fan_outs = self.num_neighbors.get_values(kinds) if has_types else {kinds[0]: self.num_neighbors.get_values()}
    seeds = seed if has_types else {None: seed}
    nodes = {kind: seeds[kind].tolist() if kind in seeds else [] for kind in (self.node_types if has_types else [None])}
    found, counts = {kind: [] for kind in kinds}, {kind: [] for kind in kinds}
    sizes = {kind: [len(each)] for kind, each in nodes.items()}
    for hop in range(self.num_neighbors.num_hops):
        for kind in kinds:
            name, before = "__".join(kind) if has_types else "", len(found[kind])
            bounds, rows = (self.colptr_dict[name], self.row_dict[name]) if has_types else (self.colptr, self.row)
            for target in range(sum(sizes[kind[2]][:-1]), sum(sizes[kind[2]])) if fan_outs[kind][hop] else ():
                node = nodes[kind[2]][target]
                for place in range(bounds[node], bounds[node + 1]):
                    if (source := int(rows[place])) not in nodes[kind[0]]:
                        nodes[kind[0]].append(source)
                    found[kind].append((nodes[kind[0]].index(source), target, place))
            counts[kind].append(len(found[kind]) - before)
        for kind, each in nodes.items():
            sizes[kind].append(len(each) - sum(sizes[kind]))
    columns = {kind: torch.tensor(each, dtype=torch.long).reshape(-1, 3).T for kind, each in found.items()}
    parts = {"node": {kind: torch.tensor(each, dtype=torch.long) for kind, each in nodes.items()}}
    parts |= {name: {kind: columns[kind][at] for kind in kinds} for at, name in enumerate(["row", "col", "edge"])}
    parts |= {"num_sampled_nodes": sizes, "num_sampled_edges": counts}
    if has_types:
        return HeteroSamplerOutput(**parts)
    return SamplerOutput(**{name: each.popitem()[1] for name, each in parts.items()})


class PlainSampler(NeighborSampler):
    _sample = all_neighbours


def pyg_batches(graph, fanouts, *, links=False, **options):
    """Below 2^15 edges, PyG's sort leaves the order of one node's edges to chance. So there it gets a stable one."""
    is_small = graph.num_edges < 2**15
    stable = patch("torch_geometric.sampler.utils.index_sort", lambda ends, *_, **__: ends.sort(stable=True))
    with warnings.catch_warnings(), stable if is_small else nullcontext():
        warnings.simplefilter("ignore")
        sampler = None if WITH_PYG_LIB else PlainSampler(graph, fanouts)
        return list(
            (LinkNeighborLoader if links else NeighborLoader)(graph, fanouts, neighbor_sampler=sampler, **options)
        )


def plain(value):
    """A form that is equal only for the same types, keys, dtypes, shapes and values."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, Data | HeteroData):
        return type(value), {store._key: plain(dict(store)) for store in value.stores}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return type(value), list(map(plain, value)) if isinstance(value, list) else value


def without_mask(batch):
    (store,) = [store for store in batch.stores if "sample_mask" in store]
    assert store.pop("sample_mask").tolist() == [True] * len(store.input_id)
    return batch


def assert_real(batch, graph):
    """Of a graph without types: its edges are the graph's, none is there twice, and each row is its own."""
    assert torch.equal(batch.n_id[batch.edge_index], graph.edge_index[:, batch.e_id])
    assert len(batch.n_id.unique()) == len(batch.n_id) == sum(batch.num_sampled_nodes)
    assert len(batch.e_id.unique()) == len(batch.e_id) == sum(batch.num_sampled_edges)
    if graph.x is not None:
        assert torch.equal(batch.x, graph.x[batch.n_id])
