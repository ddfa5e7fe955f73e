"""Each option that a refusal spells out is followed, and must load every sample that it does not say it drops."""

import collections
import os
import re

import numpy as np
import pytest
import torch
from torch import tensor
from torch_geometric.data import Data, HeteroData

from graphfeed import Budget, GraphFeedError
from support.graphs import assert_same, random_graphs
from support.loads import assert_holds, assert_says, batches, live, refusal, saved, whole
from support.servers import data_server, load

GRAPHS = random_graphs(8)
OPTION = re.compile(
    r"--(rule|dtype|fill|rename) ([\w.]+=[a-z][\w:+-]*(?:\.\w+)*|[\w.]+=0)|--(drop) (\w+(?:\.\w+)*)|--(skip-bad)"
)
Tagged = collections.namedtuple("Tagged", "tokens labels")


def each_with(**makers):
    return [graph | {key: make(graph) for key, make in makers.items()} for graph in GRAPHS]


def one_with(**values):
    return [GRAPHS[0] | values, *GRAPHS[1:]]


def nodes(graph):
    return len(graph["x"])


REFUSED = {
    "an extra field": one_with(more=1),
    "a missing field": [*each_with(more=lambda graph: graph["x"]), GRAPHS[0]],
    "a missing x": [*GRAPHS, {key: GRAPHS[0][key] for key in ("edge_index", "y")}],
    "a missing dict": [*each_with(meta=lambda _: {"a": 1}), GRAPHS[0]],
    "other keys in a dict": [*each_with(meta=lambda _: {"a": 1}), GRAPHS[0] | {"meta": {"a": 1, "b": 2}}],
    "no dict": [*each_with(meta=lambda _: {"a": 1}), GRAPHS[0] | {"meta": 5}],
    "lists of tensors": each_with(parts=lambda graph: [graph["x"]] * (1 + (graph is GRAPHS[2]))),
    "another dtype for x": one_with(x=GRAPHS[0]["x"].double()),
    "another dtype": one_with(y=GRAPHS[0]["y"].float()),
    "another rank": one_with(y=GRAPHS[0]["y"][:, None]),
    "another width": each_with(w=lambda graph: torch.ones(1, 2 + (graph is GRAPHS[2]))),
    "many widths": each_with(w=lambda graph: torch.ones(2, nodes(graph))),
    "a short field": one_with(y=GRAPHS[0]["y"][1:]),
    "a fraction": one_with(y=[0.5] * nodes(GRAPHS[0])),
    "a word": one_with(y="word"),
    "an empty among numbers": [{"a": tensor(1)}, {"a": tensor([])}, {"a": tensor(2)}],
    "a huge float": [{"a": 1e300}, {"a": 1.0}, {"a": 2.0}],
    "an object": each_with(thing=lambda graph: object() if graph is GRAPHS[1] else 1),
    "a set": each_with(thing=lambda _: {1}),
    "a set among bare samples": [torch.ones(2), {1}, torch.ones(2)],
    "an object among bare samples": [torch.ones(2), object(), torch.ones(2)],
    "too many dimensions": each_with(deep=lambda _: np.ones([1] * 17)),
    "too many fields": each_with(table=lambda _: dict.fromkeys(range(5000), 0)),
    "a flat index": each_with(ring_index=lambda graph: graph["edge_index"][0, :3]),
    "a table of neighbours": each_with(neighbors=lambda graph: torch.zeros(nodes(graph), 3).long()),
    "an index of floats": each_with(hop_edge_index=lambda graph: graph["edge_index"].float()),
    "an index past the nodes": each_with(pair_index=lambda graph: graph["edge_index"] + 50),
    "square edges": [{"x": torch.ones(3, 1), "edges": tensor([[0, 1], [2, 0]])}] * 2,
    "no nodes": [{"edge_index": graph["edge_index"]} for graph in GRAPHS],
    "likelier nodes": [
        {"z": torch.ones(50), "atoms": graph["x"], "edge_index": graph["edge_index"]} for graph in GRAPHS
    ],
    "labels": [{"labels": [1] * n} for n in (1, 2)],
    "a reserved name": each_with(ptr=lambda _: 1),
    "a wrong adjacency": each_with(adj=lambda graph: torch.eye(nodes(graph) - (graph is GRAPHS[0])).to_sparse()),
    "sparse widths": each_with(bag=lambda graph: torch.eye(nodes(graph)).to_sparse()),
    "codes that PyG would offset": [Data(**graph) for graph in each_with(kind_index=lambda graph: graph["y"] + 50)],
}
# Where a message offers readings, those that do not fit the data end in a message of their own.
ONE_OF = {"codes that PyG would offset": "concat", "a table of neighbours": "", "many widths": "pad"}


@pytest.mark.parametrize("kind", REFUSED)
def test_every_option_in_a_refusal_works(kind):
    source, count = live(REFUSED[kind]), len(REFUSED[kind])
    message = refusal(source)
    remedies = [list(filter(None, found)) for found in OPTION.findall(message.partition("\n")[2])]
    remedies = [each for each in remedies if each[-1].endswith(ONE_OF.get(kind, "")) and "NODES" not in each[-1]]
    assert remedies, message
    for flag, *value in remedies:
        (dataset,) = load(source, **({flag: value[0]} if value else {"skip_bad": True}))
        assert len(dataset) == count - (flag == "skip-bad"), (message, flag)


def test_options_take_the_names_of_a_named_tuple():
    samples = [{"text": Tagged([7] * n, [1] * n)} for n in (1, 2)]
    batch = whole(live(samples), rule="text.labels=pad:-100", dtype="text.tokens=int16")
    assert_same(batch["text"], (tensor([[7, 0], [7, 7]], dtype=torch.int16), tensor([[1, -100], [1, 1]])))
    assert whole(live(samples), drop="text.labels")["text"]._fields == ("tokens",)
    assert "text.labels" in refusal(live(samples), rule="text.label=pad")


def test_nodes_are_counted_in_the_fields_that_agree_with_the_edges():
    graphs = [
        {"cell": torch.eye(3), "coords": graph["x"], "kinds": graph["y"], "edge_index": graph["edge_index"]}
        for graph in GRAPHS
    ]
    expected = whole(saved(GRAPHS))
    assert_holds(whole(saved(graphs)), **{key: expected[key] for key in ("edge_index", "ptr", "batch")})
    for other in (
        lambda graph: torch.ones(len(graph["coords"]) + 2),
        lambda graph: torch.ones(len(graph["coords"]) // 2),
    ):
        assert "index:NODES" in refusal(saved([graph | {"others": other(graph)} for graph in graphs]))


def test_index_edges_is_checked_against_the_edges():
    graphs = each_with(opposite=lambda graph: tensor([0, 2 * nodes(graph) - (graph is not GRAPHS[3])]))
    assert_says(refusal(saved(graphs), rule="opposite=index:edges"), "sample 3", "refers to edge", "edges.")
    assert "no field holds edges" in refusal(saved([{"a": tensor([0])}]), rule="a=index:edges")


def ring(nodes, **fields):
    edges = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    return {"x": torch.ones(nodes, 1), "edge_index": edges} | {key: torch.rand(nodes) + 1 for key in fields}


@pytest.mark.parametrize(
    ("name", "rule", "mask"),
    [
        ("length", "", "edge_mask"),
        ("bond_features", "", "edge_mask"),
        ("atom_weight", "", "node_mask"),
        ("q", "q=concat:edges", "edge_mask"),
        ("q", "q=concat:nodes", "node_mask"),
    ],
)
def test_a_static_batch_aligns_a_field_that_could_be_per_node_or_per_edge(name, rule, mask):
    graphs, budget = [ring(nodes, **{name: 1}) for nodes in (3, 5, 4)], Budget(nodes=20, edges=30, static=True)
    if rule:
        with pytest.raises(GraphFeedError, match=f"--rule {rule}"):
            batches(saved(graphs), budget)
    (batch,) = batches(saved(graphs), budget, rule=rule)
    assert_same(batch[name][batch[mask]], torch.cat([graph[name] for graph in graphs]))


@pytest.mark.slow
def test_the_advice_where_memory_is_short_suits_the_command(tmp_path, monkeypatch):
    source, short = saved(GRAPHS * 3000), {"GRAPHFEED_MEMORY_LIMIT": "1M"}
    assert "data-server pack" not in data_server("pack", source, tmp_path / "no", env=short, check=False).stderr
    data_server("pack", source, tmp_path / "pack")
    monkeypatch.setattr(os, "environ", os.environ | short)
    assert_says(refusal(tmp_path / "pack"), "Serve it with --mmap")
    assert len(load(tmp_path / "pack", mmap=True)[0]) == 24000


def test_inspect_says_why():
    graph = HeteroData({"a": {"x": torch.ones(2, 1)}, ("a", "to", "a"): {"edge_index": tensor([[0], [1]])}})
    source = saved([{"graph": graph, "pair": GRAPHS[n], "ids": [1] * n, "tag": "t", "w": [1.0]} for n in (1, 2)])
    lines = data_server("inspect", source, "--rule", "w=concat").stdout.splitlines()
    why = {line.split()[0]: line[lines[1].index("why") :] for line in lines[2:-1]}
    assert why == {
        "graph.a.x": "PyG joins it so",
        "graph.a__to__a.edge_index": "PyG offsets it; offset by the nodes of graph.a.x",
        "pair.x": "a tensor of a graph",
        "pair.edge_index": "its name says that it numbers nodes; offset by the nodes of pair.x",
        "pair.y": "a tensor of a graph",
        "ids": "its shape varies, outside a graph",
        "tag": "it holds no tensors",
        "w": "--rule says so",
    }
