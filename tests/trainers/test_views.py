"""Other datasets over the same copy, and what is refused."""

from collections import Counter

import numpy as np
import pytest
import torch

from graphfeed import Budget, GraphFeedError, RemoteGraphDataset
from support.graphs import assert_right, indices_of, random_graphs, save
from support.resume import check_resume, take
from support.servers import serve_here

GRAPHS = random_graphs(60)
KEPT = [index for index in range(60) if index % 10 != 3]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The load drops samples 3, 13 and so on."""
    folder = tmp_path_factory.mktemp("views")
    samples = [
        each | {"id": at, "family": f"f{at % 11}", "pair": torch.ones(1, 2) * at} for at, each in enumerate(GRAPHS)
    ]
    (folder / "keep.py").write_text("def keep(sample):\n    return None if sample['id'] % 10 == 3 else sample\n")
    with serve_here(save(samples, folder / "graphs.pt"), preprocess=f"{folder}/keep.py:keep") as served:
        yield served.dataset(None, 4)


def test_a_subset_is_named_by_places_in_the_source(dataset):
    with pytest.warns(UserWarning, match="skips 2 samples that the load dropped"):
        view = dataset.subset([59, 3, 4, 13, 0, 4])
    assert indices_of(view) == view.column("id").tolist() == view.column("sample_index").tolist() == [59, 4, 0, 4]
    assert (view.info.num_samples, view.info.dropped, dataset.info.dropped) == (4, 2, 6)
    assert_right(next(iter(view)), GRAPHS)
    assert indices_of(view.subset([0, 59])) == [0, 59]


@pytest.mark.parametrize("kind", [list, tuple, set, iter, np.array, torch.tensor, lambda values: np.uint8(values)])
def test_indices_come_in_any_container(dataset, kind):
    assert indices_of(dataset.subset(kind([1, 5, 8]))) == [1, 5, 8]


def test_changing_the_callers_arrays_does_not_change_a_view(dataset):
    indices, weights = np.array([1, 2]), np.array([1.0, 0.0])
    view = dataset.subset(indices).weighted(weights)
    indices[:], weights[:] = 7, (0, 1)
    view.column("sample_index")[:] = 8
    assert indices_of(view) == [1, 1]


@pytest.mark.parametrize(
    ("sizes", "counts"), [([0.8, 0.2], [43, 11]), ([1 / 3] * 3, [18] * 3), ([50, 3, 1], [50, 3, 1])]
)
def test_a_split_gives_each_sample_to_one_part(dataset, sizes, counts):
    parts = [indices_of(part) for part in dataset.split(sizes)]
    assert list(map(len, parts)) == counts
    assert sorted(index for part in parts for index in part) == KEPT
    assert parts == [indices_of(part) for part in dataset.split(sizes)]
    assert parts != [indices_of(part) for part in dataset.split(sizes, seed=1)]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_never_divides_a_group_or_leaves_a_part_empty(dataset, seed):
    for group_by in ("family", np.array(KEPT) % 11):
        parts = dataset.split([0.7, 0.29, 0.01], seed, group_by)
        families = Counter(name for part in parts for name in set(part.column("family")))
        assert list(families.values()) == [1] * 11
        assert sorted(index for part in parts for index in indices_of(part)) == KEPT
        assert abs(parts[0].info.num_samples - 38) <= 5 and parts[2].info.num_samples


def test_weighted_draws_are_shared_out_among_the_ranks_and_new_in_each_epoch(dataset):
    view = dataset.subset([1, 2, 4]).weighted([1, 0, 3], 4000).options(batch_size=500)
    first, second = indices_of(view), indices_of(view)
    assert first != second and len(first) == len(second) == 4000
    assert Counter(first) == pytest.approx({1: 1000, 4: 3000}, abs=100)
    check_resume(view.options, second, (3, 2), [1])
    assert indices_of(view.whole()) == [1, 2, 4]


def test_whole_is_every_sample_in_order_with_no_transform(dataset):
    part = dataset.options(shuffle=True, tail="drop", rank=1, world_size=3, transform=lambda batch: None)
    assert list(part) == [None] * 4
    assert indices_of(part.whole()) == KEPT


def test_columns_have_one_value_for_each_sample(dataset):
    view = dataset.subset([9, 2])
    assert view.column("num_nodes").tolist() == [len(GRAPHS[9]["x"]), len(GRAPHS[2]["x"])]
    assert view.column("num_edges").tolist() == (2 * view.column("num_nodes")).tolist()
    assert view.column("family").tolist() == ["f9", "f2"]
    assert view.column("pair").tolist() == [[9, 9], [2, 2]]
    assert dataset.column("id").tolist() == KEPT


def test_a_view_keeps_the_settings_and_leaves_its_parent_alone(dataset):
    parent = dataset.options(batch_size=5, shuffle=True, seed=3, fields=["x", "sample_index", "sample_mask"])
    take(parent)
    view = parent.subset(KEPT)
    assert (view.epoch, view.stats().batches) == (0, 0)
    assert take(view) == take(dataset.options(batch_size=5, shuffle=True, seed=3))
    assert next(iter(view)).keys() == {"x", "sample_index", "sample_mask"}
    assert (parent.epoch, parent.step) == (1, 0)


def test_stats_count_what_was_handed_out(dataset):
    view = dataset.options(fields="x")
    sizes, stats = [batch["x"].numpy().nbytes for batch in view], view.stats()
    assert stats.batches == 14 and stats.wait_seconds > 0
    assert sum(sizes) <= stats.bytes <= sum(sizes) + 14 * 256


@pytest.mark.slow
def test_ten_million_indices_and_weights_work(dataset):
    indices, weights = np.resize(KEPT, 10_000_000), np.zeros(10_000_000)
    weights[[5, -1]] = 1
    view = dataset.options(batch_size=1000).subset(indices)
    assert len(view) == 10_000
    assert take(view, 1) == [indices[:1000].tolist()]
    assert set(take(view.weighted(weights), 1)[0]) == {indices[5], indices[-1]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.subset([60]), "no sample_index 60"),
        (lambda ds: ds.subset([-1]), "no sample_index -1"),
        (lambda ds: ds.subset([1, 2]).subset([4]), "no sample_index 4 in this subset"),
        (lambda ds: ds.subset([]), "no samples"),
        (lambda ds: ds.subset([3]), "no samples"),
        (lambda ds: ds.subset([0.5]), "whole sample_index values"),
        (lambda ds: ds.subset([True, False]), "For a mask"),
        (lambda ds: ds.subset([[1], [2]]), "flat sequence"),
        (lambda ds: ds.subset(5), "flat sequence"),
        (lambda ds: ds.split([0.5, 0.4]), "add up to 1"),
        (lambda ds: ds.split([0.5, 0.5], group_by=[1, 2]), "one value for each of the 54"),
        (lambda ds: ds.split([0.5, 0.5], group_by=[0] * 54), "too few groups"),
        (lambda ds: ds.split([0.5, 0.5], group_by="famly"), "Did you mean family"),
        (lambda ds: ds.weighted([1] * 60), "each of the 54"),
        (lambda ds: ds.weighted([0] * 54), "all are 0"),
        (lambda ds: ds.weighted([1] * 53 + [float("nan")]), "weight 53 is nan"),
        (lambda ds: ds.weighted([1] * 54, 0), "num_samples must be"),
        (lambda ds: len(ds.weighted([1] * 54, 2**40)), "too long to plan"),
        (lambda ds: ds.weighted([1] * 54).split([0.5, 0.5]), "cannot be divided"),
        (lambda ds: ds.column("x"), "shape varies"),
        (lambda ds: ds.set_epoch(-1), "epoch must be"),
        (lambda ds: ds.load_state_dict(None), "not a RemoteGraphDataset's state"),
        (lambda ds: ds.options(batchsize=2), "Did you mean batch_size"),
        (lambda ds: ds.options(batch_size=0), "batch_size must be a whole number of at least 1; got 0"),
        (lambda ds: ds.options(batch_size=2.0), "batch_size must be"),
        (lambda ds: ds.options(batch_size=None), "batch_size must be"),
        (lambda ds: ds.options(seed=None), "seed must be"),
        (lambda ds: ds.options(shuffle="false"), "shuffle must be"),
        (lambda ds: ds.options(tail="dorp"), "Did you mean drop"),
        (lambda ds: ds.options(rank=2, world_size=2), "rank must be a whole number from 0 to 1"),
        (lambda ds: ds.options(timeout=0), "timeout must be"),
        (lambda ds: ds.options(device="gpu"), "device must be"),
        (lambda ds: ds.options(transform=3), "transform must be"),
        (lambda ds: ds.options(fields=[]), "fields is empty"),
        (lambda ds: ds.options(fields=3), "fields must be"),
        (lambda ds: len(ds.options(fields=["edge_idx"])), "no field edge_idx. Did you mean edge_index"),
        (lambda ds: len(ds.options(batch_size=55, tail="drop")), "leaves no step"),
        (lambda ds: len(ds.options(batch_size=Budget(nodes=99), tail="pad")), "a Budget cannot"),
        (lambda ds: Budget(), "at least one of"),
        (lambda ds: Budget(nodes=0), "nodes must be"),
        (lambda ds: RemoteGraphDataset(32), "Did you mean batch_size"),
    ],
)
def test_a_bad_argument_is_refused_with_the_reason(dataset, call, message):
    with pytest.raises(GraphFeedError, match=message):
        call(dataset)


@pytest.mark.parametrize("size", [55, 2**63 - 1])
def test_a_batch_size_above_the_sample_count_gives_one_batch(dataset, size):
    assert take(dataset.options(batch_size=size, rank=0, world_size=3)) == [KEPT[::3]]
