"""Each kind of source gives the batches of the same graph, and what cannot be sampled is refused with a remedy."""

import json
import re
import warnings

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset

import graphfeed
from graphfeed import Budget, GraphFeedError
from graphfeed_server.progress import Progress
from graphfeed_server.rules.packed import Packed, write_pack
from support.data import shared_file
from support.loads import assert_says, refusal, saved, written
from support.sampling import CITES, WRITES, academy, citations, plain
from support.servers import load, serve_here

CITED = citations()
ARRAYS = {key: CITED[key] for key in ("x", "edge_index", "y", "train_mask", "level")}
RING = torch.stack([torch.arange(6), torch.arange(1, 7) % 6])


def sampled(source, nodes="train_mask", client=None, **options):
    with serve_here(source, **options) as served:
        return list(served.dataset(None, 7, **{"format": "dict"} | (client or {})).neighbors([2, 2], nodes))


def as_npz(path):
    np.savez(path / "a.npz", **{key: value.numpy() for key, value in ARRAYS.items()})
    return path / "a.npz", {"single": True}


def as_hdf5(path):
    with pytest.importorskip("h5py").File(path / "a.h5", "w") as file:
        file.update({key: value.numpy() for key, value in ARRAYS.items()})
    return path / "a.h5", {"single": True}


def as_json(_):
    text = json.dumps({key: value.tolist() for key, value in ARRAYS.items()})
    return written(text, "a.json"), {"single": True, "dtype": "level=float64"}


def as_processed(path):
    (path / "processed").mkdir()
    torch.save(InMemoryDataset.collate([Data(**ARRAYS)]), path / "processed/data.pt")
    return path, {}


def as_pack(path):
    write_pack(Packed({"": load(saved(ARRAYS), single=True)[0]}, None, []), path, Progress())
    return path, {"mmap": True}


def as_dict(_):
    return saved(ARRAYS), {"single": True}


@pytest.mark.parametrize("write", [as_dict, as_npz, as_hdf5, as_json, as_processed, as_pack])
def test_every_source_gives_the_same_batches(tmp_path, write):
    source, options = write(tmp_path)
    assert plain(sampled(source, **options)) == plain(sampled(saved(Data(**ARRAYS))))
    if options.get("single"):
        assert "--single" in refusal(source)


def test_a_mapped_pack_that_changes_is_an_error(tmp_path):
    source, options = as_pack(tmp_path)
    with serve_here(source, **options) as served:
        list(served.dataset(None, 7).neighbors([2]))
        for path in source.glob("*.npy"):
            with path.open("r+b") as file:
                file.write(b"\xff" * path.stat().st_size)
        with pytest.raises(GraphFeedError, match="was overwritten"):
            list(served.dataset(None, 7).neighbors([2]))


def test_a_dict_with_types_stays_one():
    graph = academy()
    as_saved = {key: value for key, value in graph.to_dict().items() if key != "_global_store"} | {"year": 2020}
    found = sampled(saved(as_saved), ("paper", "train_mask"), {"format": "auto"}, single=True)
    assert plain(found) == plain(sampled(saved(graph), ("paper", "train_mask")))
    assert type(sampled(saved(as_saved), "paper", {"format": "pyg"}, single=True)[0]) is HeteroData


def test_load_gives_a_single_graph_as_it_was_saved(tmp_path, monkeypatch):
    source, options = as_npz(tmp_path)
    with serve_here(source, samples_only=True, **options) as served:
        monkeypatch.setenv("GRAPHFEED_ADDRESS", served.address)
        assert graphfeed.load(source, **options)["edge_index"].tolist() == CITED.edge_index.tolist()


@pytest.mark.parametrize("keys", [("edges",), ("receivers", "senders")])
def test_edges_under_another_name_keep_it(keys):
    others = {key: value for key, value in ARRAYS.items() if key != "edge_index"}
    edges = {"edges": CITED.edge_index.T, "senders": CITED.edge_index[0], "receivers": CITED.edge_index[1]}
    found = sampled(saved(others | {key: edges[key] for key in keys}), single=True)
    for batch, expected in zip(found, sampled(saved(Data(**ARRAYS)))):
        local = expected["edge_index"]
        own = {"edges": local.T, "senders": local[0], "receivers": local[1]}
        assert plain(batch) == plain(expected | {key: own[key] for key in keys})


def test_lists_inner_dicts_and_own_ids_follow_their_nodes():
    extra = {"names": [f"n{at}" for at in range(60)], "tags": ["a", "b"], "more": {"z": CITED.y}, "n_id": CITED.y + 100}
    for batch, usual in zip(sampled(saved(ARRAYS | extra), single=True), sampled(saved(Data(**ARRAYS)))):
        assert (batch["names"], batch["tags"]) == ([f"n{at}" for at in usual["n_id"].tolist()], ["a", "b"])
        assert torch.equal(batch["more"]["z"], usual["y"]) and torch.equal(batch["n_id"], usual["y"] + 100)


def test_tolokers_as_it_is_published():
    arrays = np.load(path := shared_file("npz/tolokers.npz"))
    with pytest.warns(match=r"_masks has the shape \[10, 11758\]"):
        batch = sampled(path, np.flatnonzero(arrays["train_masks"][0])[:7], single=True)[0]
    assert np.array_equal(batch["n_id"][batch["edges"]], arrays["edges"][batch["e_id"]])
    assert np.array_equal(batch["node_features"], arrays["node_features"][batch["n_id"]])


@pytest.mark.parametrize("key", ["weight", "knowledge_emb", "h"])
@pytest.mark.parametrize("kind", [dict, Data])
def test_a_field_that_could_be_per_node_or_per_edge_is_a_question(kind, key):
    values = torch.arange(6.0)
    path = saved(kind(x=values[:, None], y=values, edge_index=RING, edge_weight=values, **{key: values}))
    with pytest.raises(GraphFeedError, match="per node or per edge") as caught:
        sampled(path, [2], single=True)
    for rule, ids in zip(re.findall(r"--rule ([\w=:]+)", str(caught.value)), ["n_id", "e_id"], strict=True):
        (batch,) = sampled(path, [2], single=True, rule=rule)
        assert batch[key].tolist() == batch[ids].tolist()
        assert (batch["y"].tolist(), batch["edge_weight"].tolist()) == ([2, 1, 0], [1, 0])
    assert sampled(path, [2], single=True, rule=f"{key}=stack")[0][key].tolist() == values.tolist()
    assert list(sampled(path, [2], {"fields": ["y"]}, single=True)[0]) == ["y"]


@pytest.mark.parametrize(
    ("name", "make", "says"),
    [
        ("cited", lambda graph: graph.neighbors([2], [3, 60]), "seed 1 is node 60, but cited has 60 nodes"),
        ("cited", lambda graph: graph.neighbors([2], [-1]), "seed 0 is node -1"),
        ("cited", lambda graph: graph.neighbors([2], torch.ones(59).bool()), "the mask has 59 entries"),
        ("cited", lambda graph: graph.neighbors([2], torch.zeros(0).bool()), "the mask has 0 entries"),
        ("cited", lambda graph: graph.neighbors([2], CITED.train_mask.long()), "may be a mask or ids"),
        ("cited", lambda graph: graph.neighbors([2], torch.zeros(60).bool()), "no seed"),
        ("cited", lambda graph: graph.neighbors([2], []), "no seed"),
        ("cited", lambda graph: graph.neighbors([2], [0.5]), "float32"),
        ("cited", lambda graph: graph.neighbors([2], [[1, 2]]), "shape [1, 2]"),
        ("cited", lambda graph: graph.neighbors([2], "train_msk"), "train_mask"),
        ("cited", lambda graph: graph.neighbors([2], ("paper", [1])), "It has no types"),
        ("cited", lambda graph: graph.neighbors([-2]), "at least -1"),
        ("cited", lambda graph: graph.neighbors(5), "a number for each hop"),
        ("cited", lambda graph: graph.neighbors({CITES: [2]}), "It has no types"),
        ("cited", lambda graph: graph.links([2], [[0, 1, 2]] * 3), "node ids as [2, K]"),
        ("cited", lambda graph: graph.links([2], [[0], [60]]), "node 60"),
        ("cited", lambda graph: graph.links([2], labels=[1, 2]), "each of the 150 edges"),
        ("cited", lambda graph: graph.links([2], negatives=-1), "negatives"),
        ("cited", lambda graph: graph.links([2], [[0, 1]] * 2, np.uint8([0, 255])), "Pass int64"),
        ("cited", lambda graph: graph.options(batch_size=Budget(nodes=9)).neighbors([2]), "a Budget cannot apply"),
        ("cited", lambda graph: graph.neighbors([2]).options(collate_fn=list), "collate_fn= cannot apply"),
        ("cited", lambda graph: graph.neighbors([2]).take([0]), "no take()"),
        ("cited", lambda graph: graph.neighbors([2]).links([2]), "samples are seeds"),
        ("cited", lambda graph: len(graph.options(fields=["ptr"]).neighbors([2])), "no field ptr"),
        ("academy", lambda graph: graph.neighbors([2]), "pass nodes=(TYPE, IDS)"),
        ("academy", lambda graph: graph.neighbors([2], "train_mask"), "nodes=(TYPE, 'train_mask')"),
        ("academy", lambda graph: graph.neighbors([2], ("papers", [0])), "no node type papers"),
        ("academy", lambda graph: graph.neighbors([2], ("author", [25])), "25 nodes of the type author"),
        ("academy", lambda graph: graph.neighbors({CITES: [2]}, "paper"), "lack the edge type author__writes__paper"),
        ("academy", lambda graph: graph.neighbors({"cites": [2], (): [1, 1]}, "paper"), "the same number of hops"),
        ("academy", lambda graph: graph.links([2]), "pass edges=(TYPE, PAIRS)"),
        ("academy", lambda graph: graph.links([2], "edge_index"), "edges=(TYPE, 'edge_index')"),
        ("academy", lambda graph: graph.links([2], ("a", "b", "c")), "no edge type a__b__c"),
        ("academy", lambda graph: graph.links([2], (WRITES, [[30], [0]])), "25 nodes of the type author"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_any_batch(served, name, make, says):
    with pytest.raises(GraphFeedError) as caught:
        make(served.dataset(name, 4))
    assert_says(str(caught.value), says)


@pytest.mark.parametrize(
    ("samples", "says"),
    [
        ([Data(**ARRAYS)] * 2, "has 2 samples"),
        ([{"x": CITED.x}], "no edge_index"),
        ([CITED.x], "holds no graph"),
        (Data(**ARRAYS, bag=CITED.bag.to_sparse()), "field bag: it is sparse"),
    ],
    ids=range(4),
)
def test_what_is_not_one_graph_is_refused(samples, says):
    with pytest.raises(GraphFeedError, match=says):
        sampled(saved(samples), None)


def test_labels_that_already_mark_negatives_draw_a_warning(served):
    with pytest.warns(match="pass negatives=0"):
        (batch,) = served.dataset("cited", 2).links([1], [[0, 1], [2, 3]], [1.0, 0.0])
    assert batch.edge_label.tolist() == [2, 1, 0, 0]


def test_stored_negatives_without_their_labels_draw_a_warning():
    graph = Data(**ARRAYS, edge_label_index=RING, edge_label=torch.arange(6.0) % 2)
    with serve_here(saved(graph)) as served, pytest.warns(match="pass labels='edge_label' and negatives=0"):
        list(served.dataset(None, 6).links([1], "edge_label_index"))


def test_held_out_edges_are_never_taken_for_the_graphs():
    nodes, (senders, receivers) = {"x": CITED.x, "test_edge_index": RING}, CITED.edge_index
    (batch,) = sampled(saved(nodes | {"senders": senders, "receivers": receivers}), [3, 4], single=True)
    assert len(batch["e_id"]) and torch.equal(batch["n_id"][batch["edge_index"]], CITED.edge_index[:, batch["e_id"]])
    for others, says in [
        ({}, "no edge_index"),
        ({"other_edge_index": RING, "senders": senders, "receivers": receivers}, "could be"),
    ]:
        with pytest.raises(GraphFeedError, match=says):
            sampled(saved(nodes | others), None, single=True)


@pytest.mark.parametrize("edges", [{"links": RING}, {"src": RING[0], "dst": RING[1]}, RING.float()], ids=range(3))
def test_a_type_whose_edges_are_not_found_is_refused(edges):
    graph = {"a": {"x": CITED.x}, ("a", "to", "a"): {"edge_index": RING}, ("a", "by", "a"): edges}
    with pytest.raises(GraphFeedError, match="no edge_index in a__by__a"):
        sampled(saved(graph), "a", single=True)


def test_what_has_an_item_for_each_node_never_comes_whole():
    path = saved(Data(**ARRAYS | {"y": CITED.y.numpy()}, parts=list(CITED.x)))
    for rule, says in [("", "--rule parts=list"), ("parts=list,y=list", "field y: .* with no --rule")]:
        with pytest.raises(GraphFeedError, match=says):
            sampled(path, rule=rule)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batch = sampled(path, rule="parts=list")[0]
    assert torch.equal(torch.stack(batch["parts"]), batch["x"]) and torch.equal(batch["y"], CITED.y[batch["n_id"]])
    with pytest.warns(match="not a row for each of the 150 edges"):
        sampled(saved(Data(**ARRAYS, edge_weight=torch.ones(75))))


def test_int32_edges_come_as_from_pyg_unless_they_are_asked_for():
    path = saved(Data(**ARRAYS | {"edge_index": CITED.edge_index.int()}))
    found = [sampled(path, dtype=dtype)[0]["edge_index"].dtype for dtype in ("", "edge_index=int32")]
    assert found == [torch.int64, torch.int32]
