"""Test graphs, and a reference collation that shares no code with ours."""

import torch


def graph(nodes, edges, generator, features=3):
    return {
        "x": torch.randn(nodes, features, generator=generator),
        "edge_index": torch.randint(max(nodes, 1), (2, edges), generator=generator),
        "y": torch.randint(5, (nodes,), generator=generator),
    }


def random_graphs(count, seed=0, most_nodes=12):
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.randint(3, most_nodes + 1, (count,), generator=generator).tolist()
    return [graph(nodes, 2 * nodes, generator) for nodes in sizes]


def save(samples, path):
    torch.save(samples, path)
    return path


def collate(graphs):
    counts = torch.tensor([len(each["x"]) for each in graphs])
    ptr = torch.cat([torch.zeros(1, dtype=torch.int64), counts.cumsum(0)])
    batch = {key: torch.cat([each[key] for each in graphs]) for key in graphs[0] if key != "edge_index"}
    batch["edge_index"] = torch.cat([each["edge_index"] + start for each, start in zip(graphs, ptr)], 1)
    return batch | {"batch": torch.repeat_interleave(torch.arange(len(graphs)), counts), "ptr": ptr}


def assert_same(actual, expected, where="batch"):
    """Bit for bit, through dicts, lists and tuples."""
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape, actual.layout) == (expected.dtype, expected.shape, expected.layout), where
        assert torch.equal(_bits(actual), _bits(expected)), where
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key, value in expected.items():
            assert_same(actual[key], value, f"{where}.{key}")
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list if isinstance(expected, list) else tuple), where
        assert len(actual) == len(expected), where
        for at, value in enumerate(expected):
            assert_same(actual[at], value, f"{where}.{at}")
    else:
        assert type(actual) is type(expected) and actual == expected, where


def assert_right(batch, graphs):
    """The batch holds just the graphs that its sample_index names."""
    expected = collate([graphs[index] for index in batch["sample_index"].tolist()])
    assert_same({key: batch[key] for key in expected}, expected)


def indices_of(batches):
    """The samples that count."""
    return [index for batch in batches for index in batch["sample_index"][batch["sample_mask"]].tolist()]


def _bits(tensor):
    dense = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    return torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.flatten()).view(torch.uint8)
