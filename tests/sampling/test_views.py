"""Seeds are samples: ranks, tails, states, views, transports and restarts mean what they always do."""

import json
import pickle
import re
import sys

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import to_undirected

import graphfeed
from graphfeed import GraphFeedError
from support.loads import saved
from support.sampling import assert_real, citations, plain
from support.servers import ROOT, Server, run, serve_here
from support.versions import needs

GRAPH = citations()
TRAIN = GRAPH.train_mask.nonzero().flatten().tolist()
VIEWS = {
    "neighbors": (lambda graph: graph.neighbors([2, 2], "train_mask"), TRAIN),
    "links": (lambda graph: graph.links([2]), list(range(150))),
}


def real_seeds(batches):
    return [seed for batch in batches for seed in batch.input_id[batch.sample_mask].tolist()]


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize(("world_size", "tail"), [(1, "exact"), (3, "exact"), (11, "pad")])
def test_each_seed_comes_once_in_equal_steps(served, name, world_size, tail):
    make, seeds = VIEWS[name]
    options = {"shuffle": True, "tail": tail, "world_size": world_size}
    views = [make(served.dataset("cited", 4, rank=rank, **options)) for rank in range(world_size)]
    orders = []
    for _ in range(2):
        ranks = list(map(list, views))
        assert set(map(len, ranks)) == set(map(len, views)) == {len(ranks[0])}
        orders.append([seed for batches in ranks for seed in real_seeds(batches)])
    assert sorted(orders[0]) == sorted(orders[1]) == seeds and orders[0] != orders[1]


@pytest.mark.parametrize("name", VIEWS)
def test_a_state_resumes_on_any_world_size(served, name):
    make, seeds = VIEWS[name]

    def ranks(count):
        return [make(served.dataset("cited", 2, shuffle=True, rank=rank, world_size=count)) for rank in range(count)]

    passes = list(map(iter, before := ranks(2)))
    taken = [next(each) for each in passes for _ in range(2)]
    state = json.loads(json.dumps(before[0].state_dict()))
    for view in (same := ranks(2)[0], *(after := ranks(3))):
        view.load_state_dict(state)
    assert list(map(plain, same)) == list(map(plain, passes[0]))
    assert sorted(real_seeds([*taken, *(batch for view in after for batch in view)])) == seeds


def test_a_state_holds_only_for_its_own_view(served):
    graph = served.dataset("cited", 4)
    views = [graph, graph.neighbors([2]), graph.neighbors([3]), graph.neighbors([2], [1, 2]), graph.links([2])]
    views += [graph.links([2], negatives=2), graph.options(seed=1).neighbors([2])]
    for saver in views:
        for other in (view for view in views if view is not saver):
            with pytest.raises(GraphFeedError, match="saved under other settings"):
                other.load_state_dict(saver.state_dict())


def test_seeds_can_be_divided_weighted_and_pickled(served):
    view = served.dataset("cited", 8, shuffle=True).neighbors([2], "train_mask")
    assert (view.info.num_samples, view.column("input_id").tolist()) == (20, TRAIN)
    assert real_seeds(view.subset([5, 0]).whole()) == [TRAIN[5], TRAIN[0]]
    assert sorted(seed for part in view.split([0.5, 0.5], group_by="y") for seed in real_seeds(part)) == TRAIN
    assert set(GRAPH.y[real_seeds(view.weighted(view.column("y") == 2))].tolist()) == {2}
    assert list(map(plain, pickle.loads(pickle.dumps(view)))) == list(map(plain, view))


def test_fields_format_and_transform(served):
    def first(name, nodes=None, **options):
        return next(iter(served.dataset(name, 3, **options).neighbors([2], nodes)))

    assert plain(first("cited", format="dict")) == plain(first("cited").to_dict())
    assert list(first("cited", fields=["x", "batch_size"], format="dict")) == ["x", "batch_size"]
    assert first("cited", transform=lambda batch: batch.batch_size) == 3
    batch = first("academy", "paper", fields=["paper.y", "paper__cites__paper"], format="dict")
    assert list(batch) == ["paper", ("paper", "cites", "paper")] and list(batch["paper"]) == ["y"]
    assert first("cited", device="meta").x.is_meta


@needs("torch", "2.4")
def test_all_views_share_one_index_and_large_batches_get_a_short_ring_that_widens():
    def is_in_ring(batch):
        return not batch.x.untyped_storage().resizable()

    def slots():
        return round(served.status().streams[0].ring_bytes / 1.25 / (view.stats().bytes / view.stats().batches))

    torch.manual_seed(0)
    graph = Data(x=torch.randn(8000, 600), edge_index=torch.randint(8000, (2, 90_000)))
    with serve_here(saved(graph)) as served:
        assert len(served.dataset(None, 500).neighbors([9, 9])) == 16 and served.status().index_bytes == 0
        view = served.dataset(None, 500).neighbors([9, 9], range(3000))
        labels = [batch.n_id[:500] for batch in view if is_in_ring(batch)]
        assert torch.cat(labels).tolist() == list(range(3000)) and slots() == 3
        first = next(iter(view))
        for batch in view:
            assert_real(batch, graph)
        del batch
        assert all(is_in_ring(batch) for batch in view) and slots() == 4
        kept = [first, *view, *view]
        assert not is_in_ring(kept[-1])
        for batch in kept:
            assert_real(batch, graph)
        next(iter(served.dataset(None, 5, rank=1, world_size=2).links([1])))
        assert served.status().index_bytes == 4 * (90_000 + 8001)


def test_both_transports_and_a_restart_give_the_same_batches(served):
    def views(server, **options):
        return [make(server.dataset("cited", 3, shuffle=True, **options)) for make, _ in VIEWS.values()]

    expected = [list(map(plain, view)) for view in views(served)]
    with Server(saved(GRAPH, "cited.pt")) as server:
        passes = [iter(view) for transport in ("shm", "grpc") for view in views(server, transport=transport)]
        firsts = list(map(next, passes))
        server.kill()
        server.start()
        for first, rest, batches in zip(firsts, passes, expected * 2):
            assert list(map(plain, [first, *rest])) == batches


@pytest.mark.slow
def test_a_dict_needs_no_pyg():
    script = (
        "import sys; sys.modules['torch_geometric'] = None; import graphfeed\n"
        "graphfeed.launch(sys.argv[1], single=True)\n"
        "print(next(iter(graphfeed.RemoteGraphDataset(None, 2).neighbors([-1])))['num_sampled_nodes'])"
    )
    path = saved({"x": torch.ones(4, 1), "edge_index": torch.tensor([[2, 3, 0], [0, 0, 3]])})
    assert run(sys.executable, "-c", script, path).stdout == "[2, 2]\n"


@pytest.mark.slow
def test_the_guides_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHFEED_ADDRESS", "")
    data = Data(x=GRAPH.x, edge_index=to_undirected(GRAPH.edge_index), train_mask=GRAPH.train_mask)
    torch.save(data, "graph.pt")
    servers, launch, names = [], graphfeed.launch, {"data": data, "model": GraphSAGE(5, 4, 3)}
    monkeypatch.setattr(graphfeed, "launch", lambda source: servers.append(launch(source)))
    try:
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/one-graph.md").read_text(), re.S):
            exec(code, names)
        (batch,), (train,) = names["valid"], names["train"]
    finally:
        for server in reversed(servers):
            server.close()
    held_out = set(map(tuple, batch.n_id[batch.edge_label_index[:, batch.edge_label == 1]].T.tolist()))
    passed = {tuple(pair) for each in (batch, train) for pair in each.n_id[each.edge_index].T.tolist()}
    assert names["out"].shape == (20, 4) and held_out and passed and not held_out & passed
