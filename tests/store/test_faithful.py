"""Whatever goes through a reader into the store, and into a pack, comes back as it was saved."""

import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.datasets import TUDataset

from graphfeed import GraphFeedError
from graphfeed_common.store import Arrays
from graphfeed_common.store_json import store_from_json, store_to_json
from graphfeed_server.progress import Progress
from graphfeed_server.store.pack import read_arrays, write_arrays
from support.data import shared_file
from support.effort import tries
from support.exact import exactly
from support.generated import DTYPES, PLAIN, RICH, SHAPES, draw_samples, random_bits, trees
from support.graphs import random_graphs
from support.loads import live, saved, stored, written
from support.servers import load


def through_a_pack(store):
    folder = Path(tempfile.mkdtemp())
    write_arrays(folder, lambda save: store_to_json(store, save), Progress())
    _, content, arrays = read_arrays(folder, Progress(), mapped=False, checked=True)
    return store_from_json(content, arrays)


def assert_comes_back(source, samples, **options):
    store = stored(source, **options)
    for each in (store, through_a_pack(store)):
        assert each.count == len(samples)
        for position, sample in enumerate(samples):
            assert exactly(each.sample(position)) == exactly(sample), position


def in_two_files(samples):
    folder = Path(tempfile.mkdtemp())
    for at, part in enumerate([samples[:3], samples[3:]]):
        torch.save(part, folder / f"part{at}.pt")
    return folder / "part*.pt"


PICKLING_WRITERS = [
    saved,
    in_two_files,
    lambda samples: saved(samples, _use_new_zipfile_serialization=False),
    lambda samples: written(pickle.dumps(samples), "data.pkl"),
]
RANDOMS = st.randoms(use_true_random=True)
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@settings(max_examples=tries(150))
@given(trees(RICH, ["dict", "ordered", "tuple", "list"]), st.sampled_from(PICKLING_WRITERS), RANDOMS)
def test_pickled_samples_come_back(tree, write, rng):
    samples = draw_samples(tree, rng)
    assert_comes_back(write(samples), samples)


@pytest.mark.slow
@settings(max_examples=tries(100))
@given(trees(RICH, ["dict", "ordered", "tuple", "list", "named"]), RANDOMS)
def test_a_python_sources_samples_come_back(tree, rng):
    samples = draw_samples(tree, rng)
    assert_comes_back(live(samples), samples)


@settings(max_examples=tries(100))
@given(trees(PLAIN, ["dict", "list"]), st.booleans(), RANDOMS)
def test_json_samples_come_back(tree, as_lines, rng):
    samples = [{"first": 0}, *draw_samples(tree, rng)]
    text = "\n".join(map(json.dumps, samples)) if as_lines else json.dumps(samples)
    assert_comes_back(written(text, "data.json"), samples)


@settings(max_examples=tries(30))
@given(st.lists(st.tuples(st.sampled_from(DTYPES), SHAPES), min_size=1, max_size=3), RANDOMS)
def test_the_rows_of_an_npz_come_back(kinds, rng):
    columns = {
        key: random_bits(dtype, [5, *(2 if size is None else size for size in shape)], rng).numpy()
        for key, (dtype, shape) in zip(["label", "data", "mask"], kinds)
    }
    np.savez(path := written(b"", "data.npz"), **columns)
    assert_comes_back(path, [{key: column[row, ...] for key, column in columns.items()} for row in range(5)])


def test_tu_graphs_come_back_as_pyg_reads_them(tmp_path):
    (tmp_path / "MUTAG").mkdir()
    (tmp_path / "MUTAG/raw").symlink_to(shared_file("tu/MUTAG"))
    graphs = TUDataset(str(tmp_path), "MUTAG", use_node_attr=True, use_edge_attr=True)
    assert_comes_back(
        shared_file("tu/MUTAG"), [{key: each[key] for key in ("x", "edge_index", "edge_attr", "y")} for each in graphs]
    )


def test_what_changes_after_the_first_chunks_comes_back():
    samples = [{"n": at % 7, "f": [at / 4], "t": torch.tensor([at % 3])} for at in range(2500)]
    samples += [
        {"f": [0.1, 2, True], "n": -(2**63), "t": torch.tensor([-1])},
        {"late": {"deep": (1, 2.0)}},
        5,
        [1, "a"],
    ]
    assert_comes_back(saved(samples), samples)


@pytest.mark.slow
def test_samples_with_keys_of_their_own_come_back_past_the_limit_on_fields():
    samples = [{f"key {at} {each}": each for each in range(50)} for at in range(100)]
    assert_comes_back(live(samples), samples)


@pytest.mark.parametrize(
    ("values", "rests_as"),
    [
        ([torch.tensor([0, 255])], "uint8"),
        ([torch.tensor([0, 256], dtype=torch.int32)], "uint16"),
        ([torch.tensor([1]), torch.tensor([-1])], "int8"),
        ([[1, 2], [70000]], "uint32"),
        ([0.5, float(np.float32(0.1))], "float32"),
        ([0.1, 123.456], "float32"),
        ([0.1, 1 / 3], "float64"),
    ],
)
def test_how_a_field_rests_depends_on_its_values_and_not_its_name(values, rests_as):
    samples = [dict.fromkeys(["edge_index", "x", "anything"], value) for value in values]
    forms = [form for node in stored(live(samples)).root.children.values() for form in node.forms]
    assert [(type(form), form.data.dtype) for form in forms] == [(Arrays, np.dtype(rests_as))] * 3
    assert_comes_back(live(samples), samples)


def test_batches_are_made_of_the_stores_own_arrays():
    samples = [graph | {"edge_index": graph["edge_index"].T, "w": [1 / 3], "s": "text"} for graph in random_graphs(50)]
    (dataset,) = load(saved(samples))
    assert dataset.nbytes == dataset.table.nbytes + sum(field.data.nbytes for field in dataset.fields)
    assert [exactly(dataset.store.sample(at)) for at in range(50)] == list(map(exactly, samples))


def test_a_sample_is_a_fresh_copy_and_a_skipped_one_is_never_given_in_part():
    store = stored(
        live([{"a": torch.zeros(2)}, {"a": torch.zeros(2), "b": object()}, {"a": torch.ones(1)}]), skip_bad=True
    )
    store.sample(0)["a"][:] = 7
    assert store.sample(0)["a"].tolist() == [0, 0]
    with pytest.raises(GraphFeedError, match="Sample 1 was skipped"):
        store.sample(1)
