"""What is drawn is real, uniform, and follows from the seed, the epoch and the step's seeds alone."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from graphfeed_server.sampling import index
from support.loads import saved
from support.sampling import WRITES, academy, assert_real, citations, plain
from support.servers import serve_here

GRAPH = citations()


def assert_uniform(counts, cells):
    """By a chi-squared test, on both sides. Seeded, so it does not fail now and then."""
    assert len(counts) == cells
    seen = np.array(list(counts.values()))
    assert abs(((seen - seen.mean()) ** 2 / seen.mean()).sum() - (cells - 1)) < 4 * (2 * (cells - 1)) ** 0.5


@pytest.mark.parametrize(("nodes", "edges"), [(60, 400), (3000, 40_000), (200_000, 30_000), (10**6, 900)])
def test_each_node_gets_its_fan_out_of_real_edges(nodes, edges):
    torch.manual_seed(0)
    ends = torch.randint(min(nodes, edges // 6), (2, edges)) * (nodes // min(nodes, edges // 6))
    graph = Data(x=torch.arange(nodes)[:, None] / 3, edge_index=ends)
    degrees = torch.bincount(ends[1], minlength=nodes)
    with serve_here(saved(graph)) as served:
        for batch in served.dataset(None, 37, shuffle=True).neighbors([4, 3, 9], ends[1].unique()[:150]):
            assert_real(batch, graph)
            fan_outs = torch.tensor([4, 3, 9, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
            got = torch.bincount(batch.edge_index[1], minlength=len(batch.n_id))
            assert torch.equal(got, degrees[batch.n_id].minimum(fan_outs))
            first_seen = list(dict.fromkeys([*range(batch.batch_size), *batch.edge_index[0].tolist()]))
            assert first_seen == list(range(len(batch.n_id)))


def test_every_set_of_neighbours_is_equally_likely_also_for_a_repeated_seed():
    graph = Data(edge_index=torch.tensor([[1, 2, 3, 4, 5, 6, 6], [0] * 7]), num_nodes=8)
    with serve_here(saved(graph), rule="edge_index=index") as served:
        (batch,) = served.dataset(None, 20_000).neighbors([3], [0] * 20_000)
    assert batch.n_id[:20_000].eq(0).all() and batch.edge_index[1].tolist() == [at // 3 for at in range(60_000)]
    assert torch.equal(batch.n_id[batch.edge_index], graph.edge_index[:, batch.e_id])
    sets = Counter(tuple(sorted(each)) for each in batch.e_id.view(-1, 3).tolist())
    assert set(sets) == set(combinations(range(7), 3))
    assert_uniform(sets, 35)


def test_a_hub_with_a_million_neighbours():
    leaves = torch.arange(1, 10**6 + 1)
    graph = Data(edge_index=torch.stack([leaves, 0 * leaves]), x=torch.arange(10**6 + 1)[:, None] / 7)
    with serve_here(saved(graph)) as served:
        view = served.dataset(None, 1).neighbors([100], [0])
        assert_uniform(
            Counter(torch.cat([batch.e_id for _ in range(200) for batch in view]).div(10**4).long().tolist()), 100
        )
        for fan_out, count in [(600_000, 600_000), (-1, 10**6)]:
            # The ring is sized by the leaves' batches, and grows for the hub's.
            batches = list(served.dataset(None, 1).neighbors([fan_out], [*range(5, 25), 0, 3]))
            assert [batch.num_sampled_edges for batch in batches] == [[0]] * 20 + [[count], [0]]
            assert_real(batches[20], graph)


def test_negatives_are_uniform_over_both_types(served):
    (batch,) = served.dataset("academy", 70).links([0], WRITES, negatives=400)
    sources, targets = batch[WRITES].edge_label_index[:, 70:]
    pairs = zip(batch["author"].n_id[sources].tolist(), batch["paper"].n_id[targets].tolist())
    assert_uniform(Counter(pairs), 25 * 40)


def test_typed_edges_are_real(served):
    graph = academy()
    for batch in served.dataset("academy", 5, shuffle=True).neighbors([2, 2], "paper"):
        for (source, _, target), store in batch.edge_items():
            ends = torch.stack([batch[source].n_id[store.edge_index[0]], batch[target].n_id[store.edge_index[1]]])
            assert torch.equal(ends, graph[store._key].edge_index[:, store.e_id])
            assert store.edge_index[1].bincount(minlength=1).max() <= 2


@pytest.mark.parametrize("links", [False, True])
def test_a_draw_depends_only_on_the_seed_the_epoch_and_the_steps_seeds(served, links):
    def last(ids, epoch=0, **options):
        dataset = served.dataset("cited", 4, **options)
        view = dataset.links([2, 2], [ids, ids]) if links else dataset.neighbors([2, 2], ids)
        view.set_epoch(epoch)
        batch = list(view)[-1]
        return batch.n_id.tolist(), batch.e_id.tolist()

    same = last([7, 9, 11, 13])
    assert same == last([1, 2, 3, 4, 7, 9, 11, 13]) == last([0, 7, 0, 9, 0, 11, 0, 13], rank=1, world_size=2)
    assert same not in (last([7, 9, 11, 13], epoch=1), last([7, 9, 11, 13], seed=1))


def test_an_index_of_wide_ids_gives_the_same_batches(served, monkeypatch):
    expected = list(map(plain, served.dataset("cited", 9).neighbors([2, 3])))
    monkeypatch.setattr(index, "WIDE_FROM", 1)
    with serve_here(saved(GRAPH)) as wide:
        assert list(map(plain, wide.dataset(None, 9).neighbors([2, 3]))) == expected
        assert wide.status().index_bytes == 8 * (150 + 61)


def test_edges_that_are_sorted_need_only_their_bounds():
    graph = Data(x=GRAPH.x, edge_index=GRAPH.edge_index[:, GRAPH.edge_index[1].argsort()])
    with serve_here(saved(graph)) as served:
        for batch in served.dataset(None, 9).neighbors([2, 3]):
            assert_real(batch, graph)
        assert served.status().index_bytes == 4 * 61


def test_nodes_past_two_to_the_31():
    far = 2**32 - 2
    graph = Data(edge_index=torch.tensor([[2**31, 5, far, 2**31 + 1], [far, 2**31, 5, far]]), num_nodes=far + 1)
    with serve_here(saved(graph)) as served:
        (batch,) = served.dataset(None, 2).neighbors([-1, -1], [far, 2**31 + 7])
        assert batch.n_id.tolist() == [far, 2**31 + 7, 2**31, 2**31 + 1, 5]
        assert_real(batch, graph)
        (batch,) = served.dataset(None, 4).links([-1], negatives=50)
        assert torch.equal(batch.n_id[batch.edge_label_index[:, :4]], graph.edge_index)
        assert 0.4 < (batch.n_id > 2**31).float().mean() < 0.6


def test_large_batches_of_every_form_are_written_by_two_threads():
    graph = citations(30_000, 200_000)
    with serve_here(saved(graph)) as served:
        for batch in served.dataset(None, 1001).neighbors([5, 5], range(2002)):
            assert len(batch.n_id) > 2 * 8192
            assert_real(batch, graph)
            assert all(torch.equal(batch[key], graph[key][batch.n_id]) for key in ("y", "train_mask", "bag", "wide"))
            assert all(torch.equal(batch[key], graph[key][batch.e_id]) for key in ("edge_attr", "level"))
            assert torch.equal(batch.ring_index, graph.ring_index[:, batch.e_id])
