"""Random trees of samples, from every kind of source, against a plain torch collation."""

import pickle
import tempfile
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed_server.progress import Progress
from graphfeed_server.rules.packed import Packed, write_pack
from support.effort import tries
from support.graphs import assert_same, collate
from support.loads import GAINED, batches, live, saved, written
from support.servers import load

DTYPES = st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int16, torch.uint8])
SIZES = st.lists(st.sampled_from([None, 1, 2, 9]), min_size=1, max_size=3)
LEAVES = st.one_of(
    st.tuples(st.just("stack"), DTYPES, st.lists(st.integers(0, 3), max_size=3)),
    st.tuples(st.just("pad"), DTYPES, SIZES),
    st.tuples(st.just("concat"), DTYPES, st.lists(st.integers(1, 9), max_size=2).map(lambda rest: [None, *rest])),
    st.tuples(st.just("list"), DTYPES, SIZES),
    st.tuples(st.sampled_from(["graph", "int", "float", "text"])),
)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(st.just("dict"), st.lists(inner, min_size=1, max_size=3))
        | st.tuples(st.just("tuple"), st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=6,
)


def keys_of(tree):
    return range(len(tree[1])) if tree[0] == "tuple" else "abc"


def draw_tensor(dtype, sizes, rng):
    shape = [rng.randrange(5) if size is None else size for size in sizes]
    generator = torch.Generator().manual_seed(rng.randrange(3))  # few seeds, so that samples share values
    flipped = torch.randint(100, shape[::-1], generator=generator).to(dtype)
    return flipped.permute(list(range(len(shape)))[::-1])


def draw_sample(tree, rng):
    match tree:
        case ("dict", children):
            return {key: draw_sample(child, rng) for key, child in zip("abc", children)}
        case ("tuple", children):
            return tuple(draw_sample(child, rng) for child in children)
        case ("graph",):
            nodes = rng.choice([0, 1, 3, 300])
            edges = draw_tensor(torch.int64, [2, rng.choice([0, 1, 5]) * bool(nodes)], rng) * 3 % max(nodes, 1)
            return {"x": draw_tensor(torch.float32, [nodes, 2], rng), "edge_index": edges}
        case (kind,):
            return {"int": rng.randrange(-9, 9), "float": rng.random(), "text": "é" * rng.randrange(3)}[kind]
    return draw_tensor(*tree[1:], rng)


def rules_of(tree, name):
    if tree[0] in ("dict", "tuple"):
        return [rule for key, child in zip(keys_of(tree), tree[1]) for rule in rules_of(child, f"{name}.{key}")]
    return {"pad": [f"{name}=pad:7"], "concat": [f"{name}=concat"], "list": [f"{name}=list"]}.get(tree[0], [])


def reference(tree, values):
    kind = tree[0]
    if kind in ("dict", "tuple"):
        parts = {key: reference(child, [each[key] for each in values]) for key, child in zip(keys_of(tree), tree[1])}
        return parts if kind == "dict" else tuple(parts.values())
    if kind == "pad":
        padded = torch.full([len(values), *map(max, zip(*(value.shape for value in values)))], 7, dtype=tree[1])
        for row, value in zip(padded, values):
            row[tuple(map(slice, value.shape))] = value
        return padded
    joins = {"graph": collate, "stack": torch.stack, "concat": torch.cat, "int": torch.tensor, "float": torch.tensor}
    return joins.get(kind, list)(values)


def in_three_files(samples):
    folder = Path(tempfile.mkdtemp())
    for at, part in enumerate([samples[:1], samples[1:4], samples[4:]]):
        torch.save(part, folder / f"part{at}.pt")
    return folder / "part*.pt"


SOURCES = [saved, live, in_three_files, lambda samples: written(pickle.dumps(samples), "data.pkl")]


@pytest.mark.slow
@settings(max_examples=tries(100))
@given(
    TREES,
    st.lists(st.booleans(), max_size=8),
    st.sampled_from(SOURCES),
    st.booleans(),
    st.randoms(use_true_random=True),
)
def test_any_tree_is_collated_as_torch_would(tree, gaps, write, as_pack, rng):
    samples = [None if is_gap else {"top": draw_sample(tree, rng)} for is_gap in [*gaps, False]]
    source, options = write(samples), {"rule": ",".join(rules_of(tree, "top"))}
    if as_pack:
        write_pack(Packed({"": load(source, **options)[0]}, None, []), source := Path(tempfile.mkdtemp()), Progress())
        options = {"mmap": True}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*is made anew")  # the same samples may be drawn several times
        served = batches(source, 3, {"shuffle": True}, **options)
    for batch in served:
        assert_same(batch["top"], reference(tree, [samples[at]["top"] for at in batch["sample_index"]]))
        assert all(key in (*GAINED, "top") or key.endswith("_lengths") for key in batch)
    positions = torch.cat([batch["sample_index"] for batch in served]).tolist()
    assert sorted(positions) == [at for at, sample in enumerate(samples) if sample]
