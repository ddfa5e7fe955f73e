"""Lightning's fit, validate, test and predict, with datasets that were built before it had ranks."""

import contextlib
import importlib
import warnings

import pytest
from torch.utils.data import DataLoader, IterableDataset

from graphfeed import GraphFeedError, RemoteGraphDataset
from support.forked import on_ranks
from support.lightning_runs import LOADERS, PACKAGES, Recording, fit, fit_each, in_new_processes, make_trainer, wrap
from support.resume import assert_exactly_once
from support.versions import has

pytestmark = pytest.mark.usefixtures("served")

MEAN_SQUARE = sum(index**2 for index in range(10)) / 10


def make_model():
    return type("Model", (Recording, importlib.import_module(PACKAGES[0]).LightningModule), {})()


def steps_of(ranks, kind, epoch):
    return [[samples for *key, samples in result["events"] if key == [kind, epoch]] for result in ranks]


def assert_all_stages_ran(ranks):
    for epoch in range(2):
        assert_exactly_once([steps_of(ranks, "train", epoch)], range(46))
        assert_exactly_once([steps_of(ranks, "val", epoch)], range(10))
    assert steps_of(ranks, "train", 0) != steps_of(ranks, "train", 1)
    for kind in ("val", "test", "predict"):
        assert_exactly_once([steps_of(ranks, kind, 2)], range(10))
    for result in ranks:
        assert result["metrics"] == pytest.approx([MEAN_SQUARE] * 2)
        assert result["warnings"] == []


@pytest.mark.parametrize("loader", LOADERS)
def test_one_rank_sees_every_sample_in_every_stage(loader):
    assert_all_stages_ran([fit(loader=loader, evaluate=True)])


def test_two_ranks_share_every_stage_and_get_the_metric_of_one():
    runs = [{"package": package, "loader": loader, "evaluate": True} for package in PACKAGES for loader in LOADERS]
    *results, dropping = zip(*on_ranks(2, fit_each, [*runs, {"val_tail": "drop"}], imports=PACKAGES))
    for ranks in results:
        assert_all_stages_ran(ranks)
    assert [steps_of(dropping, "val", epoch) for epoch in range(2)] == [[[[0, 2, 4]], [[1, 3, 5]]]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("package", "strategy"), [(PACKAGES[0], "ddp"), (PACKAGES[-1], "ddp_spawn")])
def test_ranks_that_lightning_starts_get_their_own_shares(package, strategy, tmp_path):
    ranks = in_new_processes(package, strategy, tmp_path)
    for epoch in range(2):
        assert_exactly_once([steps_of(ranks, "train", epoch)], range(46))
        assert_exactly_once([steps_of(ranks, "val", epoch)], range(10))
    assert steps_of(ranks, "train", 0) != steps_of(ranks, "train", 1)


def test_validation_that_drops_its_tail_runs_in_every_epoch():
    result = fit(val_tail="drop", max_epochs=3)
    assert [steps_of([result], "val", epoch) for epoch in range(3)] == [[[[0, 1, 2], [3, 4, 5], [6, 7, 8]]]] * 3


@pytest.mark.parametrize("loader", LOADERS)
def test_epochs_that_are_cut_short_each_have_a_new_order(loader):
    result = fit(loader=loader, limit_train_batches=2, max_epochs=4)
    assert len({str(steps_of([result], "train", epoch)) for epoch in range(4)}) == 4
    assert result["warnings"] == []


@pytest.mark.parametrize("batches", [2, 1.0])
def test_overfit_batches_are_the_same_in_every_epoch(batches):
    result, first = fit(overfit_batches=batches, max_epochs=3), steps_of([fit(max_epochs=1)], "train", 0)[0]
    assert [steps_of([result], "train", epoch)[0] for epoch in range(3)] == [first[: 2 if batches == 2 else 16]] * 3


def test_a_training_loader_with_workers_is_refused():
    with pytest.raises(GraphFeedError, match=r"Lightning cannot set the epoch.*num_workers=0"):
        fit(loader="workers")


@pytest.mark.parametrize("loader", ["bare", "plain", "workers"])
def test_a_trainer_on_one_device_gets_every_sample_under_any_launcher(loader, monkeypatch):
    """Lightning advises such a trainer, on rank 0, for the test that follows a distributed fit."""
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    model, val = make_model(), RemoteGraphDataset("val", 3)
    assert len(val) == 2
    with pytest.warns(UserWarning, match="len.. gave 2 steps") if loader != "workers" else contextlib.nullcontext():
        make_trainer(PACKAGES[0], devices=1).test(model, wrap(val, loader), verbose=False)
    assert_exactly_once([steps_of([{"events": model.events}], "test", 0)], range(10))


@pytest.mark.parametrize("loader", LOADERS)
def test_a_search_for_the_learning_rate_takes_nothing_from_the_fit(loader, tmp_path):
    tuner = importlib.import_module(f"{PACKAGES[0]}.tuner")
    model, train = make_model(), wrap(RemoteGraphDataset("train", 3, shuffle=True), loader)
    trainer = make_trainer(PACKAGES[0], max_epochs=2, default_root_dir=tmp_path)
    tuner.Tuner(trainer).lr_find(model, train, num_training=21, early_stop_threshold=None, update_attr=False)
    model.events.clear()
    trainer.fit(model, train)
    assert model.events == fit(validate=False)["events"]


class Around(IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        yield from self.inner()


def fit_around(inner, resume=None, epochs=2):
    model, trainer = make_model(), make_trainer(PACKAGES[0], max_epochs=epochs)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.fit(model, DataLoader(Around(lambda: inner(trainer)), batch_size=None), ckpt_path=resume)
    assert trainer.global_step == epochs * len(RemoteGraphDataset("train", 8))
    return trainer, sum("Lightning cannot see it" in str(each.message) for each in caught)


def test_a_dataset_inside_the_users_own_warns_where_it_would_repeat_an_order(tmp_path):
    def new(_):
        return RemoteGraphDataset("train", 8, shuffle=True)

    def told(trainer):
        (dataset := new(trainer)).set_epoch(trainer.current_epoch)
        return dataset

    kept, restarted = new(None), new(None)
    trainer, count = fit_around(lambda _: kept)
    trainer.save_checkpoint(saved := tmp_path / "end.ckpt")
    on_resuming = 2 if has("lightning", "2.4") and not has("lightning", "2.5") else 1
    assert (count, fit_around(new)[1], fit_around(lambda _: restarted, saved, 3)[1]) == (0, 1, on_resuming)
    assert fit_around(told)[1] == fit_around(told, saved, 3)[1] == 0
