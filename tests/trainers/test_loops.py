"""Loops that would repeat an order or lose samples: each is mended, or told."""

import contextlib
import pickle
import warnings

import pytest
from torch.utils.data import DataLoader, random_split

from graphfeed import GraphFeedError
from support.graphs import indices_of
from support.resume import take


@pytest.fixture
def make(served):
    return lambda **options: served.dataset("train", 3, **{"shuffle": True} | options)


@contextlib.contextmanager
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


VIEWS = {
    "subset": lambda train, epoch: train.subset(range(20)),
    "options": lambda train, epoch: train.options(transform=lambda batch: batch),
    "split": lambda train, epoch: train.split([0.5, 0.5])[0],
    "weighted": lambda train, epoch: train.weighted([1 + epoch] + [1] * 45),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("epochs", "steps"), [(2, None), (3, 2)])
def test_a_view_that_is_made_for_each_epoch_warns(make, view, epochs, steps):
    train = make()
    with pytest.warns(UserWarning, match="made anew.*set_epoch"):
        for epoch in range(epochs):
            take(VIEWS[view](train, epoch), steps)


@pytest.mark.parametrize("steps", [None, 5])
def test_a_dataset_that_is_made_for_each_epoch_warns(make, steps):
    with pytest.warns(UserWarning, match="made anew.*set_epoch") as caught:
        for _ in range(3):
            take(make(seed=steps or 0), steps)
    assert "client/graphfeed" not in caught[0].filename


def test_a_look_at_one_batch_of_new_datasets_does_not_warn(make):
    with no_warnings():
        assert len({str(take(make(seed=77), 1)) for _ in range(5)}) == 1


def test_the_servers_warnings_point_at_the_loop(make):
    with pytest.warns(UserWarning, match="no sample_mask") as caught:
        next(iter(make(fields="x", rank=0, world_size=3).options(batch_size=1)))
    assert caught[0].filename == __file__


def test_views_that_are_told_their_epoch_or_run_several_do_not_warn(make):
    train, orders = make(), set()
    with no_warnings():
        for epoch in range(4):
            view = train.subset(range(20))
            view.set_epoch(epoch)
            orders.add(str(take(view)))
        for _ in range(4):
            run = train.subset(range(20))
            assert take(run) != take(run)
            take(train.options(shuffle=False))
            take(train.whole())
    assert len(orders) == 4


def test_an_old_iterator_does_not_hold_the_epoch_back(make):
    train, twin = make(), make()
    previews = iter(train)
    with no_warnings():
        for _ in range(4):
            next(previews)
            assert take(train) == take(twin)
        assert len(list(previews)) == 12
    assert (train.epoch, train.step) == (4, 0)


def test_a_look_within_a_pass_keeps_the_epochs_and_makes_a_state_warn(make):
    train, twin = make(), make()
    batches = iter(train)
    seen = take(batches, 5)
    with no_warnings():
        train.state_dict()
    take(train, 1)
    with pytest.warns(UserWarning, match="state is at step 1.*still open at step 5"):
        train.state_dict()
    with no_warnings():
        seen += take(batches, 1)
        assert train.state_dict()["step"] == 6
        assert [seen + take(batches), take(train)] == [take(twin), take(twin)]


@pytest.mark.parametrize("rejected", [4, 45], ids=["second", "last"])
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_a_pass_goes_on_after_an_error_in_its_transform(make, rejected, raised, seen):
    def reject(batch):
        if rejected in batch["sample_index"]:
            raise raised
        return batch

    train = make(shuffle=False, transform=reject)
    batches = iter(train)
    assert indices_of(next(batches) for _ in range(rejected // 3)) == list(range(rejected // 3 * 3))
    with pytest.raises(seen):
        next(batches)
    assert train.state_dict()["step"] == rejected // 3  # a resume would try that batch again
    assert indices_of(batches) == list(range(rejected // 3 * 3 + 3, 46))
    assert (train.epoch, train.step) == (1, 0)


@pytest.mark.parametrize(
    ("option", "error"), [("sample_transform", KeyError), ("collate_fn", KeyError), ("transform", KeyboardInterrupt)]
)
def test_a_pass_that_an_error_has_ended_says_so_and_its_remedy_gives_the_rest(make, option, error):
    def fail_once(value):
        if failures:
            raise failures.pop()
        return value

    failures = []
    train = make(**{option: fail_once})
    batches = iter(train)
    next(batches)
    failures.append(error())
    with pytest.raises(error):
        next(batches)
    with pytest.warns(UserWarning, match="earlier"), pytest.raises(GraphFeedError, match=r"earlier Key.*load_state"):
        next(batches)
    assert list(batches) == []
    train.load_state_dict(train.state_dict())
    assert len(list(train)) == 15


def test_a_closed_iterator_gives_no_more(make):
    batches = iter(make())
    next(batches)
    batches.close()
    assert list(batches) == []


def test_random_split_points_to_split(make):
    with pytest.raises(GraphFeedError, match=r"subset\(\) or split\(\)"):
        list(DataLoader(random_split(make(), [0.5, 0.5])[0], batch_size=None))


@pytest.mark.parametrize("crosses", [lambda dataset: dataset, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_length_that_was_read_for_other_ranks_warns_once(make, crosses, monkeypatch):
    train, used = make(), make()
    assert len(train) == len(list(used)) == 16  # `list` reads the length too
    train = crosses(train)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="gave 16 steps for a world size of 1, but this pass is for 2.* has 8"):
        assert len(list(train)) == 8
    with no_warnings():
        assert len(list(train)) == len(list(used)) == 8


@pytest.mark.parametrize("variable", ["TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"])
def test_a_restarted_job_that_begins_at_epoch_0_by_itself_warns(make, variable, monkeypatch):
    monkeypatch.setenv(variable, "1")
    forgotten, told, restored = make(), make(), make()
    with pytest.warns(UserWarning, match="has been restarted.*load_state_dict"):
        take(forgotten)
    told.set_epoch(0)
    restored.load_state_dict(make().state_dict())
    with no_warnings():
        for dataset in (forgotten, told, restored, make(shuffle=False)):
            take(dataset)


def test_a_subclass_may_have_an_attribute_named_dataset(make):
    train = make()
    assert not hasattr(train, "dataset")
    train.dataset = "mine"
    assert train.dataset == "mine"
