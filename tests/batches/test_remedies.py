"""What a stream's refusals and warnings advise does work."""

import contextlib
import re
import warnings

import pytest
import torch
from torch_geometric.data import HeteroData

from graphfeed import Budget, GraphFeedError
from support.graphs import assert_same, indices_of, random_graphs
from support.loads import batches, saved, whole
from support.resume import take
from support.servers import Server, serve_here

GRAPHS = random_graphs(10)
STATIC = Budget(nodes=40, static=True)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "graphfeed")
        yield


def message_of(action, *arguments, **options):
    with pytest.raises(GraphFeedError) as caught:
        action(*arguments, **options)
    return str(caught.value)


@pytest.fixture(scope="module")
def served():
    with serve_here(saved(GRAPHS)) as served:
        yield served


@pytest.mark.parametrize(
    ("options", "advice", "remedy"),
    [
        ({"batch_size": STATIC, "tail": "pad"}, 'tail="exact"', {"tail": "exact"}),
        ({"batch_size": 11, "tail": "drop"}, 'tail="exact"', {"tail": "exact"}),
        ({"batch_size": 11, "tail": "drop"}, "smaller batch_size", {"batch_size": 10}),
        (
            {"batch_size": Budget(graphs=2**23, static=True)},
            "lower Budget(graphs=",
            {"batch_size": Budget(graphs=4, static=True)},
        ),
    ],
)
def test_another_setting_gives_every_sample(served, options, advice, remedy):
    dataset = served.dataset(**options)
    assert advice in message_of(len, dataset)
    assert indices_of(dataset.options(**remedy)) == list(range(10))


def test_data_without_graphs_is_sent_to_a_plain_batch_size_and_format():
    with serve_here(saved([{"y": at} for at in range(3)])) as served:
        assert 'format="auto"' in message_of(len, served.dataset(format="pyg"))
        assert "plain batch_size" in message_of(len, served.dataset(None, Budget(nodes=9)))
        assert take(served.dataset(None, 3, format="auto")) == [[0, 1, 2]]


@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("name", ["nodes", "edges"])
def test_a_budget_that_is_raised_as_told_holds_every_graph(name, positions):
    with serve_here(saved([each | {"pos": each["x"]} if positions else each for each in GRAPHS])) as served, quietly():
        message = message_of(len, served.dataset(None, Budget(**{name: 5}, static=True)))
        least = int(re.search(rf"Raise {name} to at least (\d+)", message)[1])
        assert indices_of(served.dataset(None, Budget(**{name: least}, static=True))) == list(range(10))


def typed(graph):
    data = HeteroData()
    data["a"].x, data["a", "to", "a"].edge_index = graph["x"], graph["edge_index"]
    data["a", "to", "a"].edge_mask = graph["edge_index"][0] > 1
    return data


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (lambda graph: graph | {"node_mask": graph["y"] > 1}, lambda batch: batch),
        (lambda graph: {"drug": graph | {"node_mask": graph["y"] > 1}}, lambda batch: batch["drug"]),
        (typed, lambda batch: batch["a", "to", "a"]),
    ],
)
def test_a_mask_of_the_users_own_is_renamed(make, place):
    path = saved(list(map(make, GRAPHS)))
    flag, key = re.search(r"--rename (\S+=own_(\w+))\.", message_of(batches, path, STATIC)).groups()
    real = [each[f"own_{key}"][each[key]] for each in map(place, batches(path, STATIC, rename=flag))]
    assert_same(torch.cat(real), place(whole(path))[key])


def test_a_sparse_field_is_left_out_of_a_static_batch():
    path = saved([each | {"adj": torch.eye(len(each["x"])).to_sparse()} for each in GRAPHS])
    assert "adj is sparse" in (message := message_of(batches, path, STATIC)) and "fields=" in message
    kept = batches(path, STATIC, {"fields": ["x", "node_mask", "sample_mask"]})
    assert_same(torch.cat([each["x"][each["node_mask"]] for each in kept]), torch.cat([each["x"] for each in GRAPHS]))


def test_a_dtype_that_torch_lacks_is_left_out(monkeypatch):
    with serve_here(saved([{"half": torch.ones(2).bfloat16(), "y": 3}])) as served:
        monkeypatch.delattr(torch, "bfloat16")
        assert re.search("no bfloat16.*fields=", message_of(list, served.dataset()))
        assert_same(list(served.dataset(fields=["y"])), [{"y": torch.tensor([3])}])


def test_filler_is_marked_once_sample_mask_is_among_the_fields(served):
    with pytest.warns(UserWarning, match="no sample_mask.*fields="):
        list(served.dataset(None, STATIC, fields=["x"]))
    with quietly():
        assert (
            sum(each["sample_mask"].sum() for each in served.dataset(None, STATIC, fields=["x", "sample_mask"])) == 10
        )


def test_padding_in_a_tuple_is_marked_by_a_fill_or_by_a_dict():
    samples = [(torch.arange(length), 0) for length in (1, 2)]
    with pytest.warns(UserWarning, match="0 is padded with 0.*dicts.*pad:VALUE"):
        whole(saved(samples))
    with quietly():
        assert whole(saved(samples), rule="0=pad:-1")[0].tolist() == [[0, -1], [0, 1]]
        assert whole(saved([{"ids": ids} for ids, _ in samples]))["ids_lengths"].tolist() == [1, 2]


def test_an_int32_index_that_would_overflow_fits_smaller_batches_or_int64():
    def path(dtype):
        return saved([{"num_nodes": 2**30 + 1, "edge_index": torch.tensor([[0], [2**30]], dtype=dtype)}] * 2)

    client = {"fields": ["edge_index"]}
    assert "smaller batches, or int64" in message_of(whole, path(torch.int32), client)
    assert len(batches(path(torch.int32), 1, client)) == 2
    assert whole(path(torch.int64), client)["edge_index"][1].tolist() == [2**30, 2**31 + 1]


def test_a_dataset_is_split_before_it_is_weighted(served):
    assert "first, and then weighted()" in message_of(served.dataset().weighted([1] * 10).split, [0.5, 0.5])
    part = served.dataset().split([0.5, 0.5])[0]
    assert set(indices_of(part.weighted([1] * 5, 100))) == set(part.column("sample_index").tolist())


def test_after_a_state_is_refused_set_epoch_starts_afresh(served):
    before, after, fresh = served.dataset(None, 2), *(served.dataset(None, 3, shuffle=True) for _ in range(2))
    take(before, 2)
    assert "set_epoch()" in message_of(after.load_state_dict, before.state_dict())
    after.set_epoch(1)
    take(fresh)
    assert take(after) == take(fresh)


def test_a_look_through_whole_leaves_a_resume_alone(served):
    before, after = (served.dataset(None, 2, shuffle=True) for _ in range(2))
    seen = take(before, 2)
    with quietly():
        after.load_state_dict(before.state_dict())
        take(after.whole(), 1)
        assert sorted(index for step in seen + take(after) for index in step) == list(range(10))


@pytest.mark.slow
def test_each_limit_of_the_server_gives_way_to_its_flag():
    def two_streams(dataset):
        with dataset.options() as first, dataset.options() as second:
            return take(first, 1) + take(second, 1)

    def large(view):
        with view:
            return take(view, 1)

    uses = {
        "--max-request-size": lambda dataset: large(dataset.subset([0] * 20_000)),
        "--max-ring-memory": lambda dataset: large(dataset.options(batch_size=20_000).weighted([1] * 10, 20_000)),
        "--max-streams": two_streams,
    }
    path = saved(GRAPHS)
    with Server(path, *map("=".join, zip(uses, ("64K", "2M", "1")))) as server:
        for flag, use in uses.items():
            assert f"raise its {flag}" in message_of(use, server.dataset())
    with Server(path, *map("=".join, zip(uses, ("1M", "1G", "2")))) as server:
        assert [sum(map(len, use(server.dataset()))) for use in uses.values()] == [1, 20_000, 2]
