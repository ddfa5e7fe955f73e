"""Budgets as a trainer sees them, and batches of static shapes."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from graphfeed import Budget, GraphFeedError
from support.graphs import assert_right, assert_same, collate, graph, indices_of, random_graphs, save
from support.servers import serve_here

GRAPHS = random_graphs(90, most_nodes=30)
BUDGETS = [{"nodes": 100}, {"edges": 150}, {"graphs": 7}, {"nodes": 100, "edges": 170, "graphs": 6}]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serve_here(save(GRAPHS, tmp_path_factory.mktemp("data") / "graphs.pt")) as served:
        yield served


def static_batches(served, count, limits, **options):
    """Two epochs on two ranks, which all have the same shapes and each hold every sample."""
    budget = Budget(**limits, static=True)
    ranks = [served.dataset(None, budget, shuffle=True, rank=rank, world_size=2, **options) for rank in range(2)]
    epochs = [[batch for dataset in ranks for batch in dataset] for _ in range(2)]
    for batches in epochs:
        marked = [batch[0] if isinstance(batch, tuple) else batch for batch in batches]
        assert sorted(indices_of(marked)) == list(range(count))
    shapes = {
        tuple(getattr(leaf, "shape", leaf) for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor | int))
        for batch in epochs[0] + epochs[1]
    }
    assert len(shapes) == 1 and shapes.pop()
    return epochs[0] + epochs[1]


def assert_padded(batch, graphs):
    """The real graphs come first and unchanged. Filler nodes are in filler graphs, and filler edges among them."""
    nodes, edges, expected = batch["node_mask"], batch["edge_mask"], collate(graphs)
    assert_same(batch["x"][nodes], expected["x"])
    assert_same(batch["y"][nodes], expected["y"])
    assert_same(batch["edge_index"][:, edges], expected["edge_index"])
    assert_same(batch["batch"][nodes], expected["batch"])
    assert not nodes[batch["edge_index"][:, ~edges]].any()
    assert (batch["batch"][~nodes] >= len(graphs)).all()
    assert_same(torch.bincount(batch["batch"], minlength=len(batch["ptr"]) - 1), batch["ptr"].diff())


@pytest.mark.parametrize("limits", BUDGETS, ids=str)
def test_batches_keep_within_the_budget(served, limits):
    ranks = [list(served.dataset(None, Budget(**limits), shuffle=True, rank=rank, world_size=3)) for rank in range(3)]
    batches = [batch for steps in ranks for batch in steps]
    assert sorted(indices_of(batches)) == list(range(90))
    for batch in batches:
        assert_right(batch, GRAPHS)
        sizes = {"nodes": len(batch["x"]), "edges": batch["edge_index"].shape[1], "graphs": batch["batch_size"]}
        assert all(sizes[name] <= limit for name, limit in limits.items())


@pytest.mark.parametrize("limits", BUDGETS, ids=str)
def test_static_batches_have_the_shapes_of_the_budget(served, limits):
    for batch in static_batches(served, 90, limits):
        assert_padded(batch, [GRAPHS[index] for index in indices_of([batch])])
        assert (batch["sample_index"][~batch["sample_mask"]] == -1).all()
        sizes = {"nodes": len(batch["x"]), "edges": batch["edge_index"].shape[1], "graphs": batch["batch_size"]}
        assert all(sizes[name] == limit for name, limit in limits.items())


def test_a_repeat_that_fills_a_step_is_masked_in_a_static_batch(served):
    batch = next(iter(served.dataset(None, Budget(nodes=99, static=True), rank=1, world_size=2).subset([4])))
    assert not (batch["sample_mask"].any() or batch["node_mask"].any() or batch["edge_mask"].any())


def test_a_graph_over_the_budget_is_named(served):
    sizes = [len(each["x"]) for each in GRAPHS]
    largest = f"graphs, sample {sizes.index(30)}: has 30 nodes"
    with pytest.raises(GraphFeedError, match=f"{largest}, and the Budget allows 29.*at least 30"):
        len(served.dataset(None, Budget(nodes=29)))
    with pytest.raises(GraphFeedError, match=f"{largest}.*filler.*at least 31"):
        len(served.dataset(None, Budget(nodes=30, static=True)).subset(range(90)[::-1]).subset(range(90)))
    small = [index for index, size in enumerate(sizes) if size < 30]
    assert indices_of(served.dataset(None, Budget(nodes=29, graphs=1)).subset(small)) == small
    assert set(indices_of(served.dataset(None, Budget(nodes=29)).weighted([size < 30 for size in sizes]))) < {*small}


def test_a_budget_counts_both_graphs_of_a_pair(tmp_path):
    pairs = [(GRAPHS[at], GRAPHS[-at], float(at)) for at in range(40)]
    with serve_here(save(pairs, tmp_path / "pairs.pt")) as served:
        assert all(len(a["x"]) + len(b["x"]) <= 150 for a, b, _ in served.dataset(None, Budget(nodes=150)))
        for first, second, number in static_batches(served, 40, {"nodes": 150}):
            real = indices_of([first])
            assert_padded(first, [pairs[index][0] for index in real])
            assert_padded(second, [pairs[index][1] for index in real])
            assert number[first["sample_mask"]].tolist() == real


def test_padded_listed_and_odd_fields_are_static_too(tmp_path):
    samples = [
        each | {"tokens": torch.arange(1 + at % 7), "name": f"g{at}", "marks": torch.full((at % 4, 2), at / 2)}
        for at, each in enumerate(GRAPHS[:40])
    ]
    with serve_here(save(samples, tmp_path / "odd.pt"), rule="tokens=pad:-1") as served:
        for batch in static_batches(served, 40, {"nodes": 120}):
            real = indices_of([batch])
            assert len(batch["name"]) == batch["batch_size"]
            assert batch["name"][: len(real)] == [f"g{index}" for index in real]
            marks = torch.cat([samples[index]["marks"] for index in real])
            assert_same(batch["marks"][: len(marks)], marks)
            assert batch["tokens_lengths"][: len(real)].tolist() == [1 + index % 7 for index in real]
            assert_same(batch["tokens"] >= 0, torch.arange(7) < batch["tokens_lengths"][:, None])


def test_each_type_of_a_hetero_graph_is_static(tmp_path):
    from torch_geometric.data import Batch, HeteroData

    generator, samples, edge = torch.Generator().manual_seed(0), [], ("a", "to", "b")
    for at in range(40):
        data = HeteroData()
        data["a"].x, data["b"].x = (graph(count, 0, generator)["x"] for count in (1 + at % 5, 2 + at % 9))
        data[edge].edge_index = torch.stack([torch.arange(at % 6) % len(data[kind].x) for kind in "ab"])
        samples.append(data)
    with serve_here(save(samples, tmp_path / "hetero.pt")) as served:
        for batch in static_batches(served, 40, {"nodes": 50}, format="dict"):
            expected = Batch.from_data_list([samples[index] for index in indices_of([batch])])
            assert expected.num_nodes <= 50
            index, edges = batch[edge]["edge_index"], batch[edge]["edge_mask"]
            assert_same(index[:, edges], expected[edge].edge_index)
            for row, kind in enumerate("ab"):
                assert_same(batch[kind]["x"][batch[kind]["node_mask"]], expected[kind].x)
                assert not batch[kind]["node_mask"][index[row, ~edges]].any()


def test_a_gnn_compiles_once_and_its_masked_loss_is_the_unpadded_one(served):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([torch.nn.Linear(3, 8), torch.nn.Linear(8, 5)])

    def loss_of(batch):
        source, target = batch["edge_index"]
        hidden = layers[0](batch["x"])
        hidden = hidden.index_add(0, target, hidden[source]).relu()
        pooled = hidden.new_zeros(len(batch["ptr"]) - 1, 8).index_add(0, batch["batch"], hidden)
        losses = torch.nn.functional.cross_entropy(
            layers[1](hidden + pooled[batch["batch"]]), batch["y"], reduction="none"
        )
        mask = batch.get("node_mask", torch.ones_like(losses))
        return (losses * mask).sum() / mask.sum()

    compilations = []

    def backend(module, _):
        compilations.append(module)
        return module.forward

    compiled = torch.compile(loss_of, backend=backend, fullgraph=True, dynamic=False)
    for batch in static_batches(served, 90, {"nodes": 128}):
        losses = compiled(batch), loss_of(collate([GRAPHS[index] for index in indices_of([batch])]))
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(*(torch.autograd.grad(loss, layers.parameters()) for loss in losses))
    assert len(compilations) == 1
