"""Transformed samples give the batch that the server would give for them. The server's kernel is the reference."""

import contextlib
import copy
import random

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from graphfeed import Budget, GraphFeedError
from released import sources
from released.observe import leaves
from released.sources import CASES, each, edges, floats, graphs, hetero, ints
from support.effort import tries
from support.generated import RICH, draw, trees
from support.loads import assert_says, batches, live, saved
from support.servers import load, serve_here, serve_loaded
from support.versions import has

pytestmark = pytest.mark.filterwarnings("ignore")

STATIC = Budget(nodes=1000, graphs=4, static=True)


def leaves_of(batch):
    with contextlib.suppress(IndexError):  # the last, since PyG cannot split a graph that holds a tuple of strings
        yield from leaves(batch)


def outcome(dataset):
    """Every key in order, and every bit, also of `to_data_list`. Or else the refusal."""
    with dataset:
        try:
            return [(step, *leaf) for step, batch in enumerate(dataset) for leaf in leaves_of(batch)]
        except GraphFeedError as error:
            return str(error)


def assert_identity_changes_nothing(served, client=None):
    """Returns how many ways of batching it compared."""
    compared = 0
    for name in [dataset.name for dataset in served.status().datasets]:
        plain = served.dataset(name, 3, **client or {})
        followed = [key for key in plain.info.fields if "." not in key][-2:]
        views = [
            {"batch_size": 1},
            {"batch_size": 3, "shuffle": True, "rank": 1, "world_size": 2, "tail": "pad", "follow_batch": followed},
            {"batch_size": 100, "format": "pyg"},
            {"batch_size": Budget(graphs=4, static=True), "format": "dict"},
            {"batch_size": Budget(nodes=30, static=True), "shuffle": True},
        ]
        for options in views:
            expected = outcome(plain.options(**options))
            assert outcome(plain.options(**options, sample_transform=lambda sample: sample)) == expected, options
            compared += not isinstance(expected, str)
    return compared


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * bool(at % 3)) for at, name in enumerate(CASES)]
)
def test_an_identity_transform_gives_the_compiled_batch(name, tmp_path):
    with serve_here(*CASES[name].write(tmp_path), **CASES[name].options) as served:
        assert assert_identity_changes_nothing(served, CASES[name].client)


def some(at, **fields):
    return fields if at % 3 == 1 else {}


def sparse_hetero(at, n):
    graph = hetero(at, n)
    for key in [*graph.edge_types, *graph.node_types[1:]] if at % 3 else ():
        del graph[key]
    return graph


class Counting(Data):
    def __inc__(self, key, value, *arguments, **options):
        own = {"ring": 10, "reverse": self.num_edges}
        return own[key] if key in own else super().__inc__(key, value, *arguments, **options)


def placed(at, n, kind=dict):
    return kind(pos=floats(at, n, 3), edge_index=edges(at, n), face=ints(at, n, 3, 4 + at), y=floats(at, 1))


MORE = {
    "filled": (
        graphs(lambda at, n: some(at, charge=floats(at, n), w=floats(at, n + 2 + at % 3, 2), t=1.5, tag="a", v=[1, 2])),
        {"fill": "charge=-1,w=0.5,t=nan,tag=none,v=7"},
    ),
    "filled-index-and-category": (
        graphs(
            lambda at, n: (
                some(at, ring_index=ints(at, n, 2, 3 + at), kind="ab"[at % 2], root=at % 3) | {"m": some(at, q=[at])}
            )
        ),
        {"fill": "ring_index=0,kind=none,root=0,m.q=2", "rule": "kind=category,root=index"},
    ),
    "filled-sequences": (
        each(lambda at, n: {"tokens": list(range(n)), "labels": [1] * n if at % 2 else None}),
        {"fill": "labels=-100", "rule": "labels=pad:-100"},
    ),
    "dtypes": (
        graphs(
            lambda at, n: {
                "a": 0.1 * at,
                "b": str(at),
                "c": floats(at, n).double() / 3,
                "d": [at] * n,
                "e": floats(at, 2),
            }
        ),
        {"dtype": "a=float64,b=int16,c=float16,d=uint8,e=bfloat16,edge_index=int32"},
    ),
    "mixed-dtypes": (graphs(lambda at, n: {"w": ints(at, 9, n) if at % 4 else floats(at, n)}, Data), {}),
    "odd-empties": (
        graphs(
            lambda at, n: (
                {"edge_attr": ints(at, 9, n + 2 + at % 3, 2)}
                if at % 2
                else {"edge_index": torch.empty(0), "edge_attr": torch.empty(0, 5)}
            )
        ),
        {},
    ),
    "absent-types": (each(sparse_hetero), {}),
    "numbers-edges": (graphs(lambda at, n: {"reverse": ints(at, n, n + 2 + at % 3)}), {"rule": "reverse=index:edges"}),
    "class-counts": (
        graphs(
            lambda at, n: {"ring": ints(at, 10, 3 + at), "reverse": ints(at, n, 2), "x_batch": ints(at, 3, n)}, Counting
        ),
        {},
    ),
    "positions": (each(placed), {}),
    "positions-and-ends": (
        each(lambda at, n: {"pos": floats(at, n, 2)} | dict(zip(("senders", "receivers"), edges(at, n)))),
        {},
    ),
    "positions-and-pairs": (
        each(lambda at, n: {"pos": floats(at, n, 3).bfloat16(), "edges": edges(at, n).T.int()}),
        {},
    ),
    "dropped-item": (each(lambda at, n: (floats(at, n), "a", ints(at, 5, n))), {"drop": "1", "rule": "2=pad:-1"}),
}


@pytest.mark.parametrize("name", MORE)
def test_an_identity_transform_follows_the_load_options(name):
    with serve_here(live(MORE[name][0]), **MORE[name][1]) as served:
        assert assert_identity_changes_nothing(served)


COMPARED = []


def pads_an_empty_table(served):
    """The server may give one the widths of all other samples, which a client does not see. It keeps its own."""
    with served.dataset(None, 100) as dataset:
        lengths = [value for batch in dataset for key, value in batch.items() if key.endswith("_lengths")]
    return any(each.ndim == 2 and not each.all() for each in lengths)


@settings(max_examples=tries(120))
@given(trees(RICH, ["dict", "tuple", "list", "named"]), st.integers(0, 99), st.booleans())
def check_generated_samples(tree, seed, in_graph):
    rng = random.Random(seed)
    samples = [(graph if in_graph else {}) | {"top": draw(tree, rng)} for graph in graphs()]
    try:
        datasets = load(live(samples), skip_bad=True)
    except GraphFeedError:
        return
    with serve_loaded(*datasets) as served:
        if not pads_an_empty_table(served):
            COMPARED.append(assert_identity_changes_nothing(served))


def test_an_identity_transform_gives_the_compiled_batch_of_generated_samples():
    check_generated_samples()
    assert sum(COMPARED) > tries(150)


def adding(**makers):
    def add(sample):
        nodes = len(sample["x"])
        for key, make in makers.items():
            sample[key] = make(sample, nodes)
        return sample

    return add


def without_last_node(sample):
    kept = (sample["edge_index"] < len(sample["x"]) - 1).all(0)
    return sample | {"x": sample["x"][:-1], "edge_index": sample["edge_index"][:, kept]}


def reverse_edges(graph):
    for source, name, target in graph.edge_types:
        graph[target, f"rev_{name}", source].edge_index = graph[source, name, target].edge_index.flip(0)
    return graph


GRAPHS, PYG = graphs(), graphs(kind=Data)
SENTENCES = each(lambda at, n: {"text": "word " * n, "tokens": ints(at, 9, n), "label": at % 2})
ADDED = {
    "charge": lambda s, n: s["x"][:, 0].double(),
    "edge_weight": lambda s, n: s["edge_index"][0].numpy() / 2,
    "summary": lambda s, n: s["x"].sum(0),
    "size": lambda s, n: n,
    "mean": lambda s, n: float(s["x"].mean()),
    "name": lambda s, n: f"n{n}",
    "more": lambda s, n: {"flag": n > 4, "pair": (n, 0.5), "rows": [s["x"] * 2]},
}
NEW_FIELDS = adding(**ADDED, reversed_edge_index=lambda s, n: s["edge_index"].flip(0))
CHANGES = {
    "new-fields": (GRAPHS, NEW_FIELDS),
    "new-fields-in-pyg": (PYG, NEW_FIELDS),
    "as-pyg-offsets": (
        PYG,
        adding(
            root_index=lambda s, n: n - 1,
            mask_index=lambda s, n: torch.arange(n - 1),
            part_batch=lambda s, n: torch.arange(n) // 2,
        ),
    ),
    "as-the-class-says": (
        graphs(kind=sources.StackingData),
        adding(summary=lambda s, n: s.x.sum(0), anchors=lambda s, n: torch.tensor([0, n - 1])),
    ),
    "other-dtype-and-width": (
        GRAPHS,
        adding(x=lambda s, n: s["x"].repeat(1, 2).double(), y=lambda s, n: s["y"].float()),
    ),
    "other-rank": (GRAPHS, adding(y=lambda s, n: s["y"][0])),
    "fewer-nodes": (GRAPHS, without_last_node),
    "edges-as-pairs": (GRAPHS, adding(edge_index=lambda s, n: s["edge_index"].T[: n - 1])),
    "no-edges-left": (GRAPHS, adding(edge_index=lambda s, n: s["edge_index"][:, : 3 * (n > 5)])),
    "other-count": (GRAPHS, lambda s: {"edge_index": s["edge_index"], "num_nodes": len(s["x"]) + 2}),
    "count-in-place-of-a-guess": (
        each(lambda at, n: Data(edge_index=edges(at, n))),
        lambda g: Data(edge_index=g.edge_index, x=torch.ones(20, 1)),
    ),
    "second-kind-of-node": (
        GRAPHS,
        adding(x_t=lambda s, n: s["x"][1:], edge_index_t=lambda s, n: s["edge_index"] // 2),
    ),
    "sparse": (PYG, adding(adj=lambda s, n: torch.eye(n).to_sparse_csr(), bag=lambda s, n: s.x.to_sparse())),
    "to-pyg": (sources.as_lists(GRAPHS), lambda s: Data(**{key: torch.tensor(value) for key, value in s.items()})),
    "to-dict": (PYG, lambda graph: graph.to_dict()),
    "two-views": (GRAPHS, lambda s: (s, without_last_node(s))),
    "named-views": (PYG, lambda g: {"left": g, "right": NEW_FIELDS(copy.copy(g)), "label": 1}),
    "becomes-a-graph": (
        each(lambda at, n: {"pos": floats(at, 5, 3), "y": at}),
        lambda s: s | {"edge_index": edges(s["y"], 5)},
    ),
    "becomes-a-cloud": (SENTENCES, lambda s: {"x": s["tokens"].float()[:, None]}),
    "tokenised": (
        SENTENCES,
        lambda s: s | {"text": [1] * len(s["text"]), "ids": np.arange(len(s["text"])), "two": torch.ones(2)},
    ),
    "cropped": (each(lambda at, n: {"image": floats(at, 9, 9), "n": n}), lambda s: s | {"image": s["image"][: s["n"]]}),
    "bare": (SENTENCES, lambda s: s["tokens"]),
    "new-edge-types": (each(hetero), reverse_edges),
}


def sorted_outcome(dataset):
    """New keys follow the stored ones, wherever the transform has put them."""
    found = outcome(dataset)
    assert not isinstance(found, str), found
    return {(step, path): (kind.partition(" ['")[0], value) for step, path, kind, value in found}


@pytest.mark.parametrize("name", CHANGES)
def test_a_transform_gives_the_batches_of_samples_that_were_saved_so(name):
    samples, change = CHANGES[name]
    with (
        serve_here(live(samples)) as ours,
        serve_here(live([change(each) for each in copy.deepcopy(samples)])) as theirs,
    ):
        for size in (1, 3):
            assert sorted_outcome(ours.dataset(None, size, sample_transform=change)) == sorted_outcome(
                theirs.dataset(None, size)
            )


@pytest.mark.parametrize("name", ["new-fields", "new-fields-in-pyg", "other-dtype-and-width", "fewer-nodes", "to-pyg"])
def test_so_it_does_in_a_static_batch(name):
    samples, change = CHANGES[name]
    if change is NEW_FIELDS:  # once saved, a second index would count towards Budget(edges=)
        change = adding(**ADDED)
    with (
        serve_here(live(samples)) as ours,
        serve_here(live([change(each) for each in copy.deepcopy(samples)])) as theirs,
    ):
        for count in (2, 4):
            budget = Budget(nodes=40, edges=90, graphs=count, static=True)
            got = sorted_outcome(ours.dataset(None, budget, sample_transform=change))
            assert got == sorted_outcome(theirs.dataset(None, budget))


SPARSE_PRODUCTS = pytest.mark.skipif(
    not (has("torch-geometric", "2.4") and torch.backends.mkl.is_available()), reason="PyG cannot run it here"
)
PYG_TRANSFORMS = [
    T.Center(),
    T.Compose([T.NormalizeScale(), T.Distance(), T.Cartesian()]),
    T.Compose([T.FaceToEdge(), T.ToUndirected(), T.AddSelfLoops(), T.GCNNorm()]),
    T.Compose([T.Constant(), T.OneHotDegree(20), T.LocalDegreeProfile()]),
    pytest.param(T.Compose([T.FaceToEdge(), T.TwoHop()]), marks=SPARSE_PRODUCTS),
    T.Compose([T.FaceToEdge(), T.RemoveIsolatedNodes()]),
    T.Compose([T.FaceToEdge(), T.VirtualNode()]),
    pytest.param(T.AddRandomWalkPE(3), marks=SPARSE_PRODUCTS),
    T.GenerateMeshNormals(),
]


@pytest.fixture(scope="module")
def meshes():
    samples = each(lambda at, n: placed(at, n, Data))
    with serve_here(saved(samples)) as served:
        yield served, samples


@pytest.mark.parametrize("transform", PYG_TRANSFORMS, ids=lambda each: " ".join(str(each).split()))
def test_pygs_transforms_give_the_batches_of_its_own_loader(meshes, transform):
    served, samples = meshes
    theirs = DataLoader([transform(each.clone()) for each in samples], 3, follow_batch=["edge_index"])
    ours = served.dataset(None, 3, sample_transform=transform, follow_batch=["edge_index"])
    for got, expected in zip(ours, theirs, strict=True):
        assert got.to_dict().keys() - expected.to_dict().keys() == {"sample_index", "sample_mask", "batch_size"}
        for key, value in expected.items():
            assert list(leaves(got[key])) == list(leaves(value)), key
        last = expected.num_graphs - 1
        assert sorted(leaves(got[last].to_dict()))[1:] == sorted(leaves(expected[last].to_dict()))[1:]


def test_a_rule_follows_a_graph_into_each_view():
    samples = graphs(lambda at, n: {"root": at % n})
    (batch,) = batches(
        saved(samples[:2]), client={"sample_transform": lambda s: [s, without_last_node(s)]}, rule="root=index"
    )
    assert [view["root"].tolist() for view in batch] == [[0, 5], [0, 4]]


REFUSED = {
    "stale edges": (
        adding(x=lambda s, n: s["x"][:-1]),
        "sample 0, field edge_index",
        "holds 3, but the graph has 3 nodes",
    ),
    "negative": (
        adding(edge_index=lambda s, n: s["edge_index"] - 9 * (n == 3)),
        "sample 2, field edge_index",
        "holds -",
    ),
    "stale rows": (
        adding(pos=lambda s, n: torch.ones(4, 3)),
        "sample 1, field pos",
        "has 4 rows, but the graph has 6 nodes",
    ),
    "widths": (
        adding(w=lambda s, n: torch.ones(n, n)),
        "sample 1, field w",
        "has shape [6, 6], but in sample 0 [4, 4]",
    ),
    "ranks": (adding(w=lambda s, n: torch.ones([2] * (n // 3))), "sample 1, field w", "has shape [2, 2]"),
    "sometimes": (
        lambda s: s | ({"w": 1} if len(s["x"]) == 6 else {}),
        "sample 0, field w",
        "missing, but sample 1 has it",
    ),
    "doubtful": (
        adding(center_idx=lambda s, n: torch.arange(n - 1)),
        "field center_idx",
        "may or may not hold node numbers",
    ),
    "two ends": (adding(src=lambda s, n: s["y"], dst=lambda s, n: s["y"]), "field src", "may or may not"),
    "float index": (adding(edge_index=lambda s, n: s["edge_index"] / 2), "field edge_index", "holds float32"),
    "object": (adding(w=lambda s, n: object()), "sample 0, field w", "it holds a object"),
    "reserved": (adding(ptr=lambda s, n: 0), "adds ptr", "another name"),
    "nothing": (lambda s: None, "sample 0", "returned None"),
}


@pytest.fixture(scope="module")
def served():
    with serve_here(saved(GRAPHS)) as served:
        yield served


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_a_wrong_batch_is_refused(served, name):
    change, *said = REFUSED[name]
    assert_says(outcome(served.dataset(None, 3, sample_transform=change)), *said)
    assert len(list(served.dataset(None, 3, sample_transform=change, collate_fn=list))) == 3
    if name not in ("reserved", "nothing"):
        assert len(list(served.dataset(None, 3, sample_transform=change, fields=["y"]))) == 3


def test_a_new_index_is_offset_under_the_name_that_the_refusal_suggests(served):
    change = adding(center_index=lambda s, n: torch.arange(n - 2)[None])
    assert next(iter(served.dataset(None, 2, sample_transform=change)))["center_index"].tolist() == [[0, 1, 4, 5, 6, 7]]


def test_a_budget_counts_the_stored_sizes_and_a_static_one_refuses_what_outgrows_it(served):
    grow = adding(x=lambda s, n: s["x"].repeat(3, 1))
    plain = served.dataset(None, Budget(nodes=16))
    for grown, batch in zip(plain.options(sample_transform=grow), plain, strict=True):
        assert torch.equal(grown["ptr"], 3 * batch["ptr"])
    refusal = outcome(served.dataset(None, Budget(nodes=25, static=True), sample_transform=grow))
    assert_says(refusal, "samples 0, 1", "nodes, and the static Budget has room for 24", "lower Budget(graphs=")
    assert {
        len(batch["x"])
        for batch in served.dataset(None, Budget(nodes=25, graphs=2, static=True), sample_transform=grow)
    } == {25}


def test_a_static_batch_refuses_rows_that_it_would_pad_out_of_line():
    with serve_here(saved(graphs(lambda at, n: {"edge_attr": floats(at, n + 2 + at % 3)}))) as served:
        drop_edge = adding(edge_index=lambda s, n: s["edge_index"][:, 1:])
        assert_says(outcome(served.dataset(None, STATIC, sample_transform=drop_edge)), "field edge_attr", "has 6 rows")
        new_rows = adding(w=lambda s, n: torch.ones(n * n))
        assert_says(outcome(served.dataset(None, STATIC, sample_transform=new_rows)), "rows of w", "no size for them")


@pytest.mark.parametrize("sample_transform", [None, copy.copy])
def test_a_graph_inside_a_graph_says_how_to_split_the_batch(sample_transform):
    def graph(nodes):
        return {"x": torch.rand(nodes, 2), "edge_index": torch.tensor([[0], [nodes - 1]])}

    samples = [graph(nodes) | {"inner": graph(nodes + 3)} for nodes in (3, 4, 5)]
    with serve_here(saved(samples)) as served:
        dataset = served.dataset(None, 3, format="pyg", sample_transform=sample_transform)
        with pytest.raises(GraphFeedError, match=r"cannot be split.*fields="):
            next(iter(dataset)).to_data_list()
        (batch,) = dataset.options(fields=["x", "edge_index", "inner.x", "inner.edge_index"])
    assert list(leaves([each.inner for each in batch.to_data_list()])) == list(leaves([s["inner"] for s in samples]))
