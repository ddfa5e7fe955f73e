"""Epochs, steps and saved states."""

import copy
import pickle
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed import Budget, GraphFeedError
from support.effort import tries
from support.graphs import random_graphs, save
from support.resume import check_resume, take
from support.servers import serve_here


@pytest.fixture
def make(served):
    return lambda batch_size=3, **options: served.dataset("train", batch_size, **{"shuffle": True} | options)


def epoch_of(seed):
    return [part.tolist() for part in torch.randperm(46, generator=torch.Generator().manual_seed(seed)).split(3)]


def test_the_epoch_advances_as_its_last_batch_is_handed_out(make):
    dataset = make(seed=10)
    assert len(dataset) == 16
    assert [(dataset.epoch, dataset.step) for _ in dataset] == [*((0, step) for step in range(1, 16)), (1, 0)]
    assert take(dataset, 16) == epoch_of(11)
    assert take(dataset) == epoch_of(12)


def test_set_epoch_counts_until_the_first_batch_is_asked_for(make):
    dataset = make()
    batches = iter(dataset)
    dataset.set_epoch(7)
    assert take(batches) == epoch_of(7)
    dataset.set_epoch(7)
    assert take(dataset) == epoch_of(7)


def test_set_epoch_during_a_pass_changes_only_the_next_one(make):
    dataset = make()
    batches = iter(dataset)
    first = take(batches, 2)
    dataset.set_epoch(5)
    assert first + take(batches) == epoch_of(0)
    assert take(dataset) == epoch_of(5)


def test_an_abandoned_pass_starts_again_and_warns_the_second_time(make):
    dataset, unshuffled = make(), make(shuffle=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert take(dataset, 2) == take(dataset, 2) == epoch_of(0)[:2]
        for _ in range(4):
            take(unshuffled, 2)
    with pytest.warns(UserWarning, match="starts over yet again.*set_epoch"):
        take(dataset, 2)
    dataset.set_epoch(0)
    assert dataset.step == dataset.state_dict()["step"] == 0


def test_two_passes_at_once_each_get_their_own_batches(make):
    dataset = make()
    pairs = zip(dataset, dataset)
    assert [[batch["sample_index"].tolist() for batch in pair] for pair in pairs] == [[b, b] for b in epoch_of(0)]


@pytest.mark.parametrize("world_sizes", [(4, 4), (4, 3), (4, 1), (3, 4)], ids=str)
@pytest.mark.parametrize("options", [{}, {"tail": "pad"}, {"batch_size": 1}, {"batch_size": Budget(nodes=30)}], ids=str)
def test_a_stop_at_any_step_resumes_under_any_world_size(make, world_sizes, options):
    for stop in range(len(make(**options, rank=0, world_size=world_sizes[0])) + 1):
        check_resume(lambda **place: make(**options, **place), range(46), world_sizes, [stop])


@settings(max_examples=tries(25))
@given(st.lists(st.integers(1, 4), min_size=4, max_size=4), st.lists(st.integers(0, 1), min_size=3, max_size=3))
def test_a_view_resumes_again_and_again(served, world_sizes, stops):
    samples = range(45, 0, -2)
    view = served.dataset("train", 1, shuffle=True).subset(samples)
    check_resume(view.options, samples, world_sizes, stops)


@pytest.mark.parametrize("stop", [0, 1, 15, 16])
def test_without_set_epoch_the_next_pass_goes_on_from_the_state(make, stop):
    before, after = make(), make()
    seen = take(before, stop)
    after.load_state_dict(before.state_dict())
    assert (after.epoch, after.step, len(after)) == (stop // 16, stop % 16, 16)
    assert after.state_dict() == before.state_dict()
    while after.epoch < 2:
        seen += take(after)
    assert seen == epoch_of(0) + epoch_of(1)


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_look_at_one_batch_does_not_quietly_undo_a_resume(make, sets_epoch):
    before, after = make(shuffle=False), make(shuffle=False)
    take(before, 5)
    after.load_state_dict(before.state_dict())
    take(after, 1)
    if sets_epoch:
        after.set_epoch(0)
    with pytest.warns(UserWarning, match=r"resumed in mid-epoch.*starts over"):
        assert len(take(after)) == 16
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        after.load_state_dict(before.state_dict())
        assert len(take(after)) == 11
        after.set_epoch(0)
        assert len(take(after)) == 16


def test_set_epoch_of_another_epoch_lets_go_of_a_state(make):
    before, after = make(), make()
    take(before, 5)
    after.load_state_dict(before.state_dict())
    after.set_epoch(3)
    assert take(after) == epoch_of(3)


def test_a_state_loads_with_weights_only(make, tmp_path):
    dataset = make()
    take(dataset, 2)
    assert torch.load(save(dataset.state_dict(), tmp_path / "state.pt"), weights_only=True) == dataset.state_dict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dataset: dataset.options(seed=1), "seed was 0, and is 1"),
        (lambda dataset: dataset.options(batch_size=4), "batch_size was 3, and is 4"),
        (lambda dataset: dataset.options(batch_size=Budget(nodes=40)), r"batch_size was 3, and is Budget\(nodes=40\)"),
        (lambda dataset: dataset.options(shuffle=False), "shuffle was True, and is False"),
        (lambda dataset: dataset.options(tail="drop"), "tail was exact, and is drop"),
        (lambda dataset: dataset.subset(range(9)), "subset was none, and is 9 samples"),
        (lambda dataset: dataset.weighted(range(46)), "weights was none, and is 46 draws"),
    ],
)
def test_a_state_from_other_settings_is_refused_by_name(make, change, message):
    with pytest.raises(GraphFeedError, match=message):
        change(make()).load_state_dict(make().state_dict())


def test_a_state_belongs_to_its_data_and_not_to_a_path(make, tmp_path):
    same, other = random_graphs(46), random_graphs(46)
    other[20]["x"][0, 0] += 1
    with serve_here(save(same, tmp_path / "same.pt"), save(other, tmp_path / "other.pt")) as served:
        served.dataset("same", 3, shuffle=True, fields=["x"]).load_state_dict(make().state_dict())
        with pytest.raises(GraphFeedError, match="saved from other data than other"):
            served.dataset("other", 3, shuffle=True).load_state_dict(make().state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*Upgrade"),
        *(({key: value}, "not a RemoteGraphDataset's state") for key, value in [("epoch", -1), ("step", 1.5)]),
        *(({"earlier": legs}, "not a RemoteGraphDataset's state") for legs in ([[0, 1]], [3], None)),
        ({"settings": {}}, "not a RemoteGraphDataset's state"),
        ({"step": 17, "world_size": 1}, "past the epoch's end"),
        ({"step": 9, "world_size": 2}, "past the epoch's end"),
    ],
    ids=str,
)
def test_a_damaged_state_is_refused(make, change, message):
    dataset = make()
    with pytest.raises(GraphFeedError, match=message):
        dataset.load_state_dict(make().state_dict() | change)
        take(dataset)


@pytest.mark.parametrize("duplicate", [lambda dataset: pickle.loads(pickle.dumps(dataset)), copy.copy, copy.deepcopy])
def test_a_copy_has_the_position_and_then_goes_its_own_way(make, duplicate):
    dataset = make()
    assert take(duplicate(dataset)) == take(dataset) == epoch_of(0)
    batches = iter(dataset)
    first, twin = take(batches, 3), duplicate(dataset)
    assert twin.state_dict() == dataset.state_dict()
    assert take(twin) == first + take(batches) == epoch_of(1)
