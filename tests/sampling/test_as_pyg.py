"""With fan-outs of -1, each batch is PyG's, key for key. In the environment `sampling`, pyg-lib draws PyG's."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import RandomLinkSplit

from support.loads import saved
from support.sampling import CITES, LIKES, WRITES, WRITTEN, academy, citations, plain, pyg_batches, without_mask
from support.servers import serve_here
from support.versions import needs

pytestmark = needs("torch_geometric", "2.6")  # the e_id of 2.3 counts the edges in its own order
GRAPH, ACADEMY = citations(), academy()
IDS = torch.tensor([59, 3, 17, 0, 41, 8, 22, 5, 30])
PAIRS = torch.stack([IDS % 25, IDS.flip(0) % 40])


def assert_equal(view, expected):
    assert len(view) == len(expected)
    assert [plain(without_mask(batch)) for batch in view] == list(map(plain, expected))


@pytest.mark.parametrize("fanouts", [[-1], [-1, -1, -1], [-1, 0, -1], [999, 999], []])
@pytest.mark.parametrize("nodes", [None, "train_mask", GRAPH.train_mask, IDS], ids=["all", "name", "mask", "ids"])
def test_neighbors(served, fanouts, nodes):
    seeds = GRAPH[nodes] if isinstance(nodes, str) else nodes
    expected = pyg_batches(GRAPH, fanouts, input_nodes=seeds, batch_size=7)
    assert_equal(served.dataset("cited", 7).neighbors(fanouts, nodes=nodes), expected)


@pytest.mark.parametrize(
    "fanouts", [[-1, -1, -1], {WRITES: [-1, 0], CITES: [0, -1], WRITTEN: [-1, -1], LIKES: [-1, -1]}], ids=str
)
@pytest.mark.parametrize("nodes", ["author", "venue", ("paper", None), ("paper", "train_mask"), ("author", IDS[1:4])])
def test_neighbors_with_types(served, fanouts, nodes):
    seeds = ("paper", ACADEMY["paper"].train_mask) if nodes[1] == "train_mask" else nodes
    expected = pyg_batches(ACADEMY, fanouts, input_nodes=seeds, batch_size=6)
    assert_equal(served.dataset("academy", 6).neighbors(fanouts, nodes=nodes), expected)


@pytest.mark.parametrize("labels", [None, IDS % 3, torch.rand(9, 2)], ids=["none", "classes", "floats"])
def test_links(served, labels):
    expected = pyg_batches(GRAPH, [-1, -1], links=True, edge_label_index=PAIRS, edge_label=labels, batch_size=4)
    assert_equal(served.dataset("cited", 4).links([-1, -1], PAIRS, labels, negatives=0), expected)


@pytest.mark.parametrize("edges", [CITES, WRITES, (WRITES, PAIRS), (("writes",), None)], ids=range(4))
def test_links_with_types(served, edges):
    expected = pyg_batches(ACADEMY, [-1, -1], links=True, edge_label_index=edges, batch_size=16)
    assert_equal(served.dataset("academy", 16).links([-1, -1], edges, negatives=0), expected)


@pytest.mark.parametrize("name", ["cited", "academy"])
@pytest.mark.parametrize("labels", [None, IDS % 3, IDS % 3 + 1, (IDS % 3).float()], ids=range(4))
def test_links_with_negatives(served, monkeypatch, name, labels):
    """PyG is handed the pairs that we drew."""
    graph, edges = (GRAPH, PAIRS) if name == "cited" else (ACADEMY, (WRITES, PAIRS))
    (ours,) = served.dataset(name, 9).links([-1, -1], edges, labels, negatives=1.5)
    stores = [ours, ours, ours] if name == "cited" else [ours[WRITES], ours["author"], ours["paper"]]
    drawn = [store.n_id[ends[9:]] for store, ends in zip(stores[1:], stores[0].edge_label_index)]
    assert len(drawn[0]) == 14
    monkeypatch.setattr("torch_geometric.sampler.neighbor_sampler.neg_sample", lambda *_, **__: drawn.pop(0))
    options = {"edge_label_index": edges, "edge_label": labels, "neg_sampling_ratio": 1.5, "batch_size": 9}
    assert [plain(without_mask(ours))] == list(map(plain, pyg_batches(graph, [-1, -1], links=True, **options)))


def test_a_graph_that_pyg_itself_sorts_stably():
    graph = citations(9000, 40_000)
    del graph.wide
    with serve_here(saved(graph)) as served:
        expected = pyg_batches(graph, [-1, -1], input_nodes=IDS, batch_size=5)
        assert_equal(served.dataset(None, 5).neighbors([-1, -1], IDS), expected)


def test_the_parts_of_a_random_link_split():
    splits = RandomLinkSplit(add_negative_train_samples=False)(Data(x=GRAPH.x, edge_index=GRAPH.edge_index))
    with serve_here(saved(list(splits))) as served:
        for at, graph in enumerate(splits):
            options = {"edge_label_index": graph.edge_label_index, "edge_label": graph.edge_label, "batch_size": 15}
            view = served.dataset(None, 15).subset([at]).links([-1], "edge_label_index", "edge_label", negatives=0)
            assert_equal(view, pyg_batches(graph, [-1], links=True, **options))


def test_a_model_that_trims_its_layers_gives_the_outputs_of_the_whole_graph(served):
    model = GraphSAGE(5, 8, 3)
    expected = model(GRAPH.x, GRAPH.edge_index)
    for batch in served.dataset("cited", 16, shuffle=True).neighbors([-1] * 3):
        hops = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        found = model(batch.x, batch.edge_index, **hops)[: batch.batch_size]
        torch.testing.assert_close(found, expected[batch.input_id])
