"""graphfeed.load gives what torch.load would, and reads whatever else the server reads."""

import collections
import dataclasses
import json
import pickle
import sys
import types

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset, TemporalData
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader

import graphfeed
from graphfeed import GraphFeedError, Samples, SampleTable
from graphfeed._samples.reader import compile_reader
from support.data import shared_file
from support.effort import tries
from support.exact import exactly
from support.generated import RICH, draw_samples, trees
from support.graphs import assert_same, random_graphs
from support.loads import assert_says, batches, live, saved, stored, written
from support.servers import ROOT, data_server
from support.sharing import file_behind, stores_mapped
from support.versions import needs

pytestmark = [pytest.mark.filterwarnings("ignore:Sparse"), pytest.mark.filterwarnings("ignore:graphfeed.*keeps most")]


def types_in(value):
    """`exactly` takes the store's stand-ins for what they stand for. A user must get the real thing."""
    if isinstance(value, dict | list | tuple):
        return type(value), [types_in(item) for item in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, Data | HeteroData):
        return type(value), [types_in(dict(store)) for store in value.stores]
    return type(value)


def assert_as_saved(found, expected):
    assert (exactly(found), types_in(found)) == (exactly(expected), types_in(expected))


def own_copy(value):
    if isinstance(value, Samples | SampleTable):
        return list(value) if isinstance(value, Samples) else dict(value)
    if type(value) in (dict, tuple):
        return (
            {key: own_copy(item) for key, item in value.items()} if type(value) is dict else tuple(map(own_copy, value))
        )
    return value


@settings(max_examples=tries(200))
@given(trees(RICH, ["dict", "ordered", "tuple", "list", "named"]), st.randoms(use_true_random=True))
def test_generated_samples_come_back_as_they_were(tree, rng):
    samples = draw_samples(tree, rng)
    read = compile_reader(stored(live(samples)), trusts=False)
    for position, sample in enumerate(samples):
        assert_as_saved(read(position), sample)


def pyg_graphs(count, seed=0):
    return [Data(**graph, name=f"graph {at}") for at, graph in enumerate(random_graphs(count, seed))]


def hetero(nodes):
    edges = {"edge_index": torch.randint(nodes, (2, 5))}
    return HeteroData(
        {"a": {"x": torch.rand(nodes, 2)}, "b": {"num_nodes": 3, "y": torch.ones(3)}, ("a", "to", "b"): edges}, y=0.1
    )


EVERYTHING = {
    "dicts": random_graphs(30),
    "pyg": pyg_graphs(30),
    "hetero": [hetero(nodes) for nodes in range(1, 9)],
    "no rule fits": [{"src": torch.arange(at), "dst": torch.arange(at), "batch": at} for at in range(9)],
    "all different": [{"a": torch.ones(2)}, None, {"a": np.ones(3, np.int8), "b": "text"}, (1, [2.5]), {"a": None}],
    "by name": {f"P{at}": graph for at, graph in enumerate(pyg_graphs(30, seed=1))},
    "by number": {7 * at - 50: torch.rand(4) for at in range(30)},
    "by tuple": {(f"d{at}", at): graph for at, graph in enumerate(random_graphs(30, seed=2))},
    "one graph": Data(x=torch.rand(50, 3), edge_index=torch.randint(50, (2, 99)), train_mask=torch.rand(50) < 0.5),
    "mean": torch.zeros(3, dtype=torch.float64),
    "also the mean": torch.zeros(3, dtype=torch.float64),
    "settings": {"cutoff": 4.5, "names": ["a", "b"], "version": (1, 2)},
}


@pytest.fixture(scope="module")
def everything():
    path = saved(EVERYTHING)
    return path, graphfeed.load(path)


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_file_of_many_parts_comes_back_whole(everything, transport):
    loaded = graphfeed.load(everything[0], map_location="cpu", transport=transport)
    assert [type(loaded[key]) for key in ("dicts", "by name", "by number")] == [Samples, SampleTable, SampleTable]
    assert_as_saved(own_copy(loaded), EVERYTHING)


def test_a_sample_is_the_users_own(everything):
    graphs = everything[1]["pyg"]
    first = graphs[0]
    first.x.zero_()
    first.edge_index.resize_(0)
    first.extra = 1
    assert_as_saved(graphs[0], EVERYTHING["pyg"][0])
    assert first.y.untyped_storage().nbytes() == first.y.numpy().nbytes


def test_a_write_to_a_loose_tensor_reaches_nothing_else(everything):
    mine = graphfeed.load(everything[0])
    assert file_behind(mine["one graph"].x) in stores_mapped()
    mine["one graph"].x.zero_()
    mine["mean"] += 1
    assert not mine["also the mean"].any()
    assert_as_saved(own_copy(everything[1]), EVERYTHING)
    assert_as_saved(graphfeed.load(everything[0])["one graph"], EVERYTHING["one graph"])


def test_pygs_loader_gives_the_same_batches(everything):
    for key in ("pyg", "hetero"):
        for ours, theirs in zip(DataLoader(everything[1][key], 4), DataLoader(EVERYTHING[key], 4), strict=True):
            assert exactly(ours) == exactly(theirs)


class Molecules(InMemoryDataset):
    def __init__(self, loaded):
        super().__init__()
        self.data, self.slices = loaded[:2]


@pytest.mark.parametrize("make", [pyg_graphs, lambda count: [hetero(2 + at) for at in range(count)]])
def test_an_in_memory_dataset_reads_the_one_copy(make):
    originals = make(12)
    path = saved(InMemoryDataset.collate(originals))
    dataset, expected = (Molecules(load(path, weights_only=False)) for load in (graphfeed.load, torch.load))
    assert {file_behind(store.x) for store in dataset._data.node_stores if "x" in store} <= set(stores_mapped())
    assert exactly(list(dataset)) == exactly(list(expected))


@needs("torch-geometric", "2.4")
def test_what_in_memory_dataset_save_writes_comes_back_with_its_class(tmp_path):
    InMemoryDataset.save(pyg_graphs(12), path := str(tmp_path / "data.pt"))
    assert_as_saved(graphfeed.load(path), torch.load(path, weights_only=False))


@pytest.mark.slow
@pytest.mark.parametrize(("factory", "weights_only"), [(list, True), (int, True), (float, False)])
def test_a_defaultdict_keeps_its_default(factory, weights_only):
    counts = collections.defaultdict(factory, a=factory())
    loaded = graphfeed.load(saved({"counts": counts, "rows": [{"counts": counts}] * 30}), weights_only=weights_only)
    for found in (loaded["counts"], loaded["rows"][3]["counts"]):
        assert found == counts and found.default_factory is factory


OWN_CLASSES = """
import collections, dataclasses
from torch_geometric.data import Data

class Pair(Data):
    def __inc__(self, key, value, *_):
        return len(self.x_s) if key == "edge_index_s" else 0

Row = collections.namedtuple("Row", "graph label")

@dataclasses.dataclass(frozen=True)
class Event:
    hits: object
    energy: float

    def __post_init__(self):
        object.__setattr__(self, "norm", self.hits.sum())

class Tagged(dict):
    split = "train"
"""


@pytest.mark.slow
def test_the_users_own_classes_come_back(tmp_path, monkeypatch):
    (tmp_path / "own_classes.py").write_text(OWN_CLASSES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "own_classes", own := __import__("own_classes"))
    pair = own.Pair(x_s=torch.rand(3), edge_index_s=torch.tensor([[0], [2]]), num_nodes=1)
    events = TemporalData(src=torch.arange(3), dst=torch.arange(3), t=torch.arange(3))
    parts = {"rows": [own.Row(pair, 1)] * 3, "events": [own.Event(torch.ones(2), 0.1)] * 3, "times": [events] * 3}
    (tagged := own.Tagged(x=torch.ones(1))).split = "test"
    loaded = graphfeed.load(saved(parts | {"tagged": [tagged] * 3}), weights_only=False)
    assert (loaded["events"][1].norm, loaded["tagged"][1].split, list(loaded["tagged"][1])) == (2, "test", ["x"])
    assert_as_saved(loaded["rows"][2], parts["rows"][2])
    assert Batch.from_data_list([row.graph for row in loaded["rows"]]).edge_index_s.tolist() == [[0, 3, 6], [2, 5, 8]]
    assert type(loaded["events"][0]) is own.Event
    assert_same(dataclasses.asdict(loaded["events"][0]), dataclasses.asdict(parts["events"][0]))
    assert type(loaded["times"][0]) is TemporalData
    assert_same(loaded["times"][0].to_dict(), events.to_dict())


@pytest.mark.slow
def test_the_other_formats_give_samples(tmp_path):
    rows = [{"tokens": list(range(at)), "score": at / 7, "text": "é" * at} for at in range(12)]
    for at in (1, 2, 10):
        (tmp_path / f"chunk{at}.pkl").write_bytes(pickle.dumps(rows[at : at + 2]))
    np.savez(tmp_path / "columns.npz", image=(images := np.random.default_rng(0).random((5, 2, 2))))
    data_server("pack", lines := written("\n".join(map(json.dumps, rows)), "rows.jsonl"), tmp_path / "pack")
    (tmp_path / "made.py").write_text("def squares(count):\n    return [{'n': n * n} for n in range(count)]")
    assert_as_saved(list(graphfeed.load(lines)), rows)
    assert_as_saved(list(graphfeed.load(tmp_path / "pack", mmap=True)), rows)
    assert_as_saved(list(graphfeed.load(tmp_path / "chunk*.pkl")), [*rows[1:3], *rows[2:4], *rows[10:]])
    assert_as_saved(list(graphfeed.load(tmp_path / "columns.npz")), [{"image": image} for image in images])
    assert list(graphfeed.load(f"{tmp_path}/made.py:squares", args={"count": 3})) == [{"n": 0}, {"n": 1}, {"n": 4}]


def test_a_version_1_pack_gives_the_samples_of_its_batches_and_says_so(capfd):
    samples = graphfeed.load(pack := ROOT / "tests/fixtures/pack_v1")
    assert_says(capfd.readouterr().err, "version 1", "pack their source again")
    present = [position for position, sample in enumerate(samples) if sample is not None]
    assert 0 < len(present) < len(samples)  # the source's None keeps its place
    for position, batch in zip(present, batches(pack, 1), strict=True):
        sample = samples[position]
        assert batch["sample_index"].tolist() == [position]
        assert sample["tokens"] == batch["tokens"][0].tolist()
        assert_same(sample["graph"]["drug"].x, batch["graph"]["drug"].x)


def test_tu_graphs_are_pygs(tmp_path):
    (tmp_path / "MUTAG").mkdir()
    (tmp_path / "MUTAG/raw").symlink_to(shared_file("tu/MUTAG"))
    for ours, theirs in zip(graphfeed.load(shared_file("tu/MUTAG")), TUDataset(str(tmp_path), "MUTAG"), strict=True):
        assert_same(ours, theirs.to_dict())


@pytest.mark.slow
def test_an_object_that_cannot_be_held_is_named_and_can_be_dropped_or_skipped():
    path = saved([{"x": torch.ones(1)}, {"x": torch.ones(2), "tool": types.SimpleNamespace}, {"x": torch.ones(3)}])
    with pytest.raises(GraphFeedError) as caught:
        graphfeed.load(path, weights_only=False)
    assert_says(str(caught.value), path.name, "sample 1", "tool")
    assert [len(each["x"]) for each in graphfeed.load(path, weights_only=False, drop="tool")] == [1, 2, 3]
    with pytest.warns(match="left out 1 bad samples of 3. The first was at position 1"):
        assert [len(each["x"]) for each in graphfeed.load(path, weights_only=False, skip_bad=True)] == [1, 3]


def test_no_code_runs_unless_weights_only_is_false(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(GraphFeedError, match="weights_only=False"):
        graphfeed.load(saved([collections.OrderedDict(x=Touches())]))
    assert not (tmp_path / "ran").exists()


def graphs_with_more_than_attributes():
    plain = Data(x=torch.rand(2, 1), edge_index=torch.tensor([[0], [1]]))
    weighted, typed = plain.clone(), HeteroData(a={"x": torch.rand(2, 1)})
    batches = [Batch.from_data_list([each, each]) for each in (plain, typed)]
    weighted._weight, weighted.__dict__["origin"], typed["a"]._note = torch.tensor(2.5), "lab", "kept"
    typed.get_node_store("empty"), typed.get_edge_store("a", "to", "empty")
    return [weighted, typed, *batches]


@pytest.mark.slow
@pytest.mark.parametrize("is_from_code", [False, True])
def test_pyg_graphs_keep_private_attributes_empty_types_and_being_a_batch(is_from_code):
    path = saved(originals := graphs_with_more_than_attributes())
    code = f"import torch\ndef graphs(): return torch.load({str(path)!r}, weights_only=False)"
    weighted, typed, *joined = graphfeed.load(f"{written(code, 'mine.py')}:graphs" if is_from_code else path)
    assert (weighted._weight, vars(weighted)["origin"], typed["a"]._note) == (2.5, "lab", "kept")
    assert_same(weighted.to_dict(), originals[0].to_dict())
    assert typed.metadata() == (["a", "empty"], [("a", "to", "empty")])
    for batch, original in zip(joined, originals[2:], strict=True):
        assert type(batch) is type(original) and len(batch) == 2
        assert_same(batch.to_dict(), original.to_dict())
        assert_same(batch[1].to_dict(), original[1].to_dict())


def test_a_server_of_batches_is_not_asked_for_samples_that_it_has_trimmed():
    path = saved(graphs_with_more_than_attributes()[:1] * 3)
    with graphfeed.launch(path):
        assert next(iter(graphfeed.RemoteGraphDataset(batch_size=3))).num_graphs == 3
        assert graphfeed.load(path)[0]._weight == 2.5


@pytest.mark.slow
def test_a_masked_array_is_refused_by_name_and_preprocess_can_fill_it():
    path = saved([{"a": np.ma.array([at, 99], mask=[False, True])} for at in range(3)])
    with pytest.raises(GraphFeedError) as caught:
        graphfeed.load(path, weights_only=False)
    assert_says(str(caught.value), "sample 0", "field a", "masked array", "preprocess")
    fill = written("def fill(sample): return {'a': sample['a'].filled(-1)}", "mine.py")
    assert graphfeed.load(path, weights_only=False, preprocess=f"{fill}:fill")[2]["a"].tolist() == [2, -1]
