"""A source's outline is what torch.load would give, and a server with rules claims no other."""

import collections
import dataclasses
import json
import pickle
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from graphfeed import GraphFeedError
from graphfeed_common.contents import collections_of, leaves_of
from graphfeed_common.sample_types import TensorArray
from support.effort import tries
from support.exact import exactly
from support.generated import RICH, draw, trees
from support.loads import assert_says, live, refusal, saved, written
from support.outlines import assert_gives, expanded, loaded, outline, sketch
from support.servers import run


def graph(n, width=2):
    return Data(x=torch.arange(n * width).reshape(n, width) / 4, edge_index=torch.zeros(2, n + 1, dtype=torch.long))


def graphs(count, start=1):
    return [graph(n) for n in range(start, start + count)]


def four_dicts(drug, protein, count=5):
    drugs, proteins = map(drug, range(count)), list(map(protein, range(count - 2)))
    return {
        "drug_graphs": {key: graph(at + 1) for at, key in enumerate(drugs)},
        "protein_graphs": {key: graph(at + 5, 7) for at, key in enumerate(proteins)},
        "distance_embeddings": {key: torch.full((at + 1, 4), at / 3) for at, key in enumerate(proteins)},
        "angular_embeddings": {key: torch.full((3,), at / 7) for at, key in enumerate(proteins)},
    }


def hetero(n):
    return HeteroData({"a": {"x": torch.ones(n, 2)}, ("a", "to", "a"): {"edge_index": torch.zeros(2, n).long()}})


X, Y = torch.arange(24.0).reshape(6, 4), torch.arange(6)
LARGE = torch.zeros(2**17, 2, dtype=torch.float32)
TABLES = dict.fromkeys(four_dicts(str, str), "table")
COLLATED = InMemoryDataset.collate(graphs(3))
# What is saved, its sketch, and whether a server with rules has the same.
CASES = {
    "list": (graphs(3), "list", True),
    "long list with None": ([*graphs(12), None], "list", True),
    "strings": (["CCO", "C"], "list", True),
    "empty": ([], "list", None),
    "only None": ([None, None], "list", None),
    "no rule": ([{"x": X}, {"x": "text", "src": Y}, 3], "list", None),
    "integer ids": (dict(zip([7, 3, 5], graphs(3))), "table", True),
    "tuple ids": ({(1, "a"): X, (2, "b"): X[:2], (0, ""): None}, "table", True),
    "like tensors by id": ({f"P{at}": X + at for at in range(3)}, "table", None),
    "many labels by id": ({f"P{at}": at / 2 for at in range(10_001)}, "table", True),
    "one key": ({"graphs": graphs(3)}, {"graphs": "list"}, True),
    "four dicts": (four_dicts("CHEMBL{}".format, "P{}".format), TABLES, True),
    "four dicts by number": (four_dicts(int, int, 40), TABLES, True),
    "four dicts by tuple": (four_dicts(lambda at: ("d", at), lambda at: ("p", at)), TABLES, True),
    "splits": (
        {"train": graphs(3), "val": graphs(2), "test": [], "mean": X[0], "notes": {"seed": 3, "names": ["a"]}},
        {"train": "list", "val": "list", "test": "list", "mean": ".", "notes": "."},
        True,
    ),
    "splits of tables": (
        {"train": {1: X, 2: X}, "test": {3: X}},
        {"train": "table", "test": "table"},
        True,
    ),
    "splits by position": (
        {"graphs": graphs(3), "split": {"train": [0, 2], "test": [1]}},
        {"graphs": "list", "split": "."},
        True,
    ),
    "tuple of lists": ((graphs(3), graphs(2), "v2"), ["list", "list", "."], None),
    "list of long lists": ([graphs(9), graphs(10)], ["list", "list"], None),
    "graphs beside labels": ({"graphs": graphs(6), "y": Y}, {"graphs": "list", "y": "."}, False),
    "one graph": (graph(9), ".", False),
    "one hetero graph": (hetero(3), ".", False),
    "one graph as a dict": ({"x": X, "edge_index": torch.zeros(2, 5).long()}, ".", None),
    "columns": ({"x": X, "y": Y}, ".", False),
    "tuple of columns": ((X, Y), ".", False),
    "list of large columns": ([LARGE, LARGE[:, 0]], ".", None),
    "one tensor": (X.t(), ".", False),
    "sparse": ({"adj": X.to_sparse(), "csr": X.to_sparse_csr()}, ".", None),
    "collated": (COLLATED, ".", False),
    "as InMemoryDataset saves": ((COLLATED[0].to_dict(), COLLATED[1], Data), ".", False),
    "collated splits": ({"train": COLLATED, "test": COLLATED}, ".", False),
    "checkpoint": ({"epoch": 3, "state_dict": torch.nn.Linear(2, 3).state_dict()}, ".", None),
}


def claimed(source, **options):
    """By a server with rules."""
    return outline(source, samples_only=False, **options)


@pytest.mark.parametrize("case", CASES)
def test_a_file_or_an_object_comes_back_in_its_structure(case):
    content, structure, is_claimed = CASES[case]
    for source in (saved(content), live(content)):
        found = outline(source)
        assert sketch(found) == structure
        assert_gives(found, content)
        if is_claimed is not None:
            found = claimed(source)
            assert (found is not None) == is_claimed
        if is_claimed:
            assert sketch(found) == structure
            assert_gives(found, content)


def test_a_server_with_rules_holds_each_collection_once():
    loader = loaded(saved(CASES["four dicts"][0]))
    stores = [each.store for each in collections_of(loader.held[0].outline)]
    assert [dataset.store is store for dataset, store in zip(loader.datasets.values(), stores)] == [True] * 4


def test_loose_tensors_rest_as_they_were_saved():
    found = outline(
        saved({"edge_index": (edges := torch.arange(10).reshape(5, 2).t()), "same": edges, "copy": edges.clone()})
    )
    for leaf in leaves_of(found):
        assert (type(leaf), leaf.dtype, leaf.flags.c_contiguous) == (TensorArray, np.int64, True)
    assert found["same"] is found["edge_index"] and not np.shares_memory(found["copy"], found["same"])


def structures():
    sample = trees(RICH, ["dict", "tuple", "list", "named"])
    count = st.sampled_from([0, 1, 2, 3, 9, 33])
    leaves = st.tuples(st.sampled_from(["list", "list", "strings", "integers", "tuples", "loose"]), sample, count)

    def around(inner):
        return st.tuples(st.sampled_from(["splits", "names", "pair"]), st.lists(inner, min_size=1, max_size=3))

    return st.recursive(leaves, around, max_leaves=4)


def build(structure, rng):
    kind, *details = structure
    if kind in ("splits", "names", "pair"):
        items = [build(each, rng) for each in details[0]]
        keys = ["train", "val", "test"] if kind == "splits" else ["drugs", "more_drugs", "info"]
        return tuple(items) if kind == "pair" else dict(zip(keys, items))
    if kind == "loose":
        return draw(details[0], rng)
    samples = [None if rng.random() < 0.05 else draw(details[0], rng) for _ in range(details[1])]
    key = {"strings": "id{}".format, "integers": lambda at: 7 - at, "tuples": lambda at: ("a", at)}.get(kind)
    return {key(at): sample for at, sample in enumerate(samples)} if key else samples


@settings(max_examples=tries(120))
@given(structures(), st.randoms(use_true_random=True), st.sampled_from(["zip", "legacy", "live"]), st.booleans())
def test_any_structure_equals_what_torch_loads(structure, rng, form, parts):
    if (content := build(structure, rng)) is None:
        return
    path = saved(content, _use_new_zipfile_serialization=form != "legacy")
    source, expected = live(content) if form == "live" else path, torch.load(path, weights_only=False)
    assert_gives(found := outline(source, parts=parts, trust=True), expected)
    try:
        other = claimed(source, parts=parts, trust=True)
    except GraphFeedError:
        return
    if other is not None:
        assert sketch(other) == sketch(found)
        assert_gives(other, expected)


def test_other_formats_give_their_samples_or_their_named_parts(tmp_path):
    rows = [{"a": 1, "b": [0.5]}, None, {"a": 2, "b": []}]
    np.savez(columns := tmp_path / "columns.npz", x=X.numpy(), y=Y.numpy())
    np.savez(lone := tmp_path / "graph.npz", **(arrays := {"x": X.numpy(), "edge_index": np.zeros((2, 5), int)}))
    splits = {"train": rows, "test": rows[:1], "version": 2}
    for source, expected in [
        (written("\n".join(map(json.dumps, rows)), "a.jsonl"), rows),
        (written(json.dumps(splits), "a.json"), splits),
        (written(pickle.dumps(rows) + pickle.dumps(rows), "a.pkl"), rows + rows),
        (columns, [{"x": x, "y": np.array(y)} for x, y in zip(X.numpy(), Y.numpy())]),
    ]:
        assert_gives(outline(source), expected)
        assert_gives(claimed(source), expected)
    assert_gives(outline(lone), arrays)


@pytest.mark.parametrize(
    ("files", "expected", "is_claimed"),
    [
        ([graphs(12), graphs(2)], graphs(12) + graphs(2), True),
        (graphs(3), graphs(3), True),
        ([COLLATED, COLLATED], graphs(3) * 2, True),
        ([{"x": X, "y": Y}, {"x": X, "y": Y}], [{"x": X, "y": Y}] * 2, False),
        ([(X, Y)], [(X, Y)], False),
    ],
)
def test_a_glob_is_one_list(tmp_path, files, expected, is_claimed):
    for number, content in enumerate(files):
        torch.save(content, tmp_path / f"{number}.pt")
    assert_gives(outline(tmp_path / "*.pt"), expected)
    found = claimed(tmp_path / "*.pt")
    assert (found is not None) == is_claimed
    if is_claimed:
        assert_gives(found, expected)


@pytest.mark.parametrize("make", [saved, live])
def test_a_batch_stays_one_and_a_server_that_splits_it_claims_nothing(make):
    batch = Batch.from_data_list(graphs(3))
    for content in (batch, [batch] * 2, [batch] * 9):
        found = expanded(outline(make(content)))
        for each in found if isinstance(content, list) else [found]:
            assert exactly(each["_slice_dict"]) == exactly(dict(batch._slice_dict)) and each["_num_graphs"] == 3
            assert exactly(each["x"]) == exactly(batch.x)
        assert len(found) == len(content) or content is batch
        assert claimed(make(content)) is None


@pytest.mark.parametrize("make", [saved, live])
def test_joined_graphs_keep_their_node_counts(make):
    data, slices = InMemoryDataset.collate([Data(y=Y[:1], num_nodes=count) for count in (2, 5)])
    assert outline(make((data, slices)))[0]["_num_nodes"] == [2, 5]


@dataclasses.dataclass
class Record:
    x: torch.Tensor


class Pairs(Data):
    pass


class Counts(collections.UserDict):
    pass


Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    "sample", [Record(X), Pairs(x=X), Counts(a=1), Point(X, 2)], ids=lambda each: type(each).__name__
)
def test_the_users_own_classes_are_remembered(sample):
    name = f"{__name__}:{type(sample).__name__}"
    store = outline(live([{"a": sample, "b": 1}, {"a": 2, "b": [sample]}])).store
    first, second = store.sample(0), store.sample(1)
    assert type(first["a"]).saved_class == type(second["b"][0]).saved_class == name


@pytest.mark.parametrize(
    ("content", "place", "remedy"),
    [
        ({"train": [{"x": X}, {"x": X, "f": range}], "val": []}, "part train, sample 1, field f", "f"),
        ({"graphs": graphs(2), "scaler": object()}, "field scaler", "scaler"),
    ],
)
def test_what_cannot_be_held_is_named(content, place, remedy):
    assert_says(refusal(live(content), samples_only=True), place, "cannot be held", f"--drop {remedy}")
    assert outline(live(content), drop=remedy) is not None


def test_options_apply_to_samples_and_to_the_structure():
    source = saved({"train": [{"a": 1, "b": 2}], "test": [{"a": 3, "b": 4}], "info": {"a": X, "c": 1}})
    found = outline(source, drop="test/b,info.c", rename="a=z,info=about", rule="unknown=list")
    assert_gives(found, {"train": [{"z": 1, "b": 2}], "test": [{"z": 3}], "about": {"a": X}})
    assert "matches no field" in refusal(source, samples_only=True, drop="q")


def test_preprocess_reaches_every_sample_or_stops_the_load():
    code = written("def count(sample):\n    return len(sample['x'])\n", "counting.py")
    options = {"preprocess": f"{code}:count"}
    assert_gives(
        outline(saved({"train": graphs(2), "test": COLLATED, "k": X}), **options),
        {"train": [1, 2], "test": [1, 2, 3], "k": X},
    )
    assert_gives(outline(saved({"x": X[:2], "y": Y[:2]}), **options), [4, 4])
    message = refusal(saved({"x": X, "edge_index": torch.zeros(2, 5).long()}), samples_only=True, **options)
    assert_says(message, "--preprocess", "FILE.py:NAME")


def test_skipping_keeps_the_positions_and_leaves_out_at_most_half():
    store = outline(live({"a1": {"x": 1}, "a2": {"x": range}, "a3": {"x": 3}}), skip_bad=True).store
    assert (store.count, store.skipped.tolist(), store.sample(2)) == (3, [1], {"x": 3})
    assert "at most half" in refusal(live([{"x": 1}, {"x": range}, {"x": range}]), samples_only=True, skip_bad=True)


_PEAK = """
import sys
from graphfeed_common.load_request import LoadRequest, Source
from graphfeed_server.load import Loader
from graphfeed_server.progress import Progress
for path in sys.argv[1:]:
    Loader(LoadRequest((Source.of(path),), samples_only=True), Progress()).load()
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_tables_are_streamed_like_a_list():
    def big():
        return {f"P{at}": Data(x=torch.full((2**14,), at)) for at in range(400)}

    tables = {"drugs": big(), "proteins": big()}  # 105 MB
    as_list = saved([sample for table in tables.values() for sample in table.values()])
    for_list, for_tables = map(int, run(sys.executable, "-c", _PEAK, as_list, saved(tables)).stdout.split())
    assert for_tables - for_list < 25_000
