"""Lightning's checkpoints, from every hook that can save one."""

import pytest
import torch

from graphfeed import GraphFeedError
from support.forked import on_ranks
from support.lightning_runs import LOADERS, PACKAGES, SAVES_LOADERS, fit, fit_each
from support.resume import assert_exactly_once

pytestmark = pytest.mark.usefixtures("served")
needs_saved_loaders = pytest.mark.skipif(not SAVES_LOADERS, reason="this Lightning saves no loader's position")

# One rank takes 16 steps in an epoch.
CHECKPOINTS = [
    *("epoch_start-0", "batch_end-1", "batch_end-15", "batch_end-16", "mid_validation-16", "validation_end-16"),
    *("epoch_end-16", "epoch_start-16", "batch_end-17", "batch_end-27"),
    *("mid_step-0", "mid_step-7", "mid_step-15", "mid_step-16"),
]


def steps_of(result, kind="train"):
    return [(epoch, samples) for each, epoch, samples in result["events"] if each == kind]


def assert_resumed(runs, stops, case):
    """`runs` has each run's results by rank. All but the last are cut off where their checkpoint was saved."""
    for epoch in range(2):
        legs = [
            [[samples for at, samples in steps_of(result)[:stop] if at == epoch] for result in ranks]
            for ranks, stop in zip(runs, [*stops, None])
        ]
        try:
            assert_exactly_once(legs, range(46))
        except AssertionError as error:
            raise AssertionError(f"{case}, epoch {epoch}: {error}") from None
    for epoch in {epoch for epoch, _ in steps_of(runs[-1][0])}:
        validated = [[samples for at, samples in steps_of(result, "val") if at == epoch] for result in runs[-1]]
        assert any(validated) or case.get("validate") is False, f"{case} skipped the validation of epoch {epoch}"


def stop_of(name):
    return int(name.rpartition("-")[2])


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"estimate": True},
        {"estimate": True, "package": "pytorch_lightning"},
        {"validate": False},
        {"max_steps": 32},
        {"max_steps": 32, "validate": False, "estimate": True},
        {"reload_dataloaders_every_n_epochs": 1},
        {"cycle": True},
        {"accumulate_grad_batches": 3},
        {"loader": "stateful"},
        {"loader": "stateful", "estimate": True},
        {"loader": "plain"},
        pytest.param({"loader": "plain", "estimate": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_with_the_very_next_batch(case, tmp_path):
    whole = fit(**case, save=tmp_path)
    for name in CHECKPOINTS:
        if "validation" in name and case.get("validate") is False:
            continue
        if name == "epoch_start-16" and "loader" in case and case.get("estimate"):
            continue  # Lightning passes over that whole epoch, with any loader, before it calls the dataset at all
        resumed = fit(**case, resume=tmp_path / f"{name}.ckpt")
        assert steps_of(resumed) == steps_of(whole)[stop_of(name) :], name
        assert_resumed([[whole], [resumed]], [stop_of(name)], case | {"name": name})
        is_unchecked = (case.get("loader") == "plain" or not SAVES_LOADERS) and stop_of(name) % 16
        assert ["saves no position" in each for each in resumed["warnings"]] == [True] * bool(is_unchecked)


def test_a_validation_that_was_interrupted_runs_whole(tmp_path):
    fit(save=tmp_path, max_epochs=1)
    resumed = fit(resume=tmp_path / "mid_validation-16.ckpt", max_epochs=1)
    assert_exactly_once([[[samples for _, samples in steps_of(resumed, "val")]]], range(10))


@pytest.mark.parametrize("loader", ["bare", "stateful"])
def test_a_run_that_resumed_at_the_last_step_can_be_resumed_again(loader, tmp_path):
    """Lightning's count of epochs lags from then on, and it takes later checkpoints for those of an epoch's end."""
    first = fit(loader=loader, save=tmp_path / "first")
    second = fit(loader=loader, resume=tmp_path / "first/batch_end-16.ckpt", save=tmp_path / "second")
    third = fit(loader=loader, resume=tmp_path / "second/batch_end-5.ckpt")
    assert_resumed([[first], [second], [third]], [16, 5], {})


def test_a_plain_loader_refuses_a_count_beyond_its_epoch(tmp_path):
    fit(loader="plain", save=tmp_path, max_epochs=1)
    with pytest.raises(GraphFeedError, match="Resume on as many ranks as before, or from a checkpoint at an epoch's"):
        fit(loader="plain", nodes=100, resume=tmp_path / "batch_end-14.ckpt")


@needs_saved_loaders
def test_a_finished_epoch_resumes_under_other_settings_once_its_position_is_deleted(tmp_path):
    fit(save=tmp_path, max_epochs=1)
    with pytest.raises(GraphFeedError, match="batch_size was 3"):
        fit(nodes=100, resume=tmp_path / "validation_end-16.ckpt")
    for name, nodes in [("validation_end-16", 100), ("validation_end-16", 12), ("epoch_end-16", 12)]:
        checkpoint = torch.load(tmp_path / f"{name}.ckpt")
        del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
        torch.save(checkpoint, tmp_path / "edited.ckpt")
        steps = steps_of(fit(nodes=nodes, resume=tmp_path / "edited.ckpt"))
        assert {epoch for epoch, _ in steps} == {1}
        assert_exactly_once([[[samples for _, samples in steps]]], range(46))


@pytest.mark.parametrize("loader", LOADERS)
def test_limited_epochs_resume_where_they_stopped(loader, tmp_path):
    whole = fit(limit_train_batches=5, loader=loader, save=tmp_path)
    at_the_limit = ("mid_step-4", "batch_end-5", "validation_end-5", "epoch_end-5", "epoch_start-5")
    for name in ("batch_end-1", "batch_end-2", *at_the_limit, "batch_end-7"):
        resumed = fit(limit_train_batches=5, loader=loader, resume=tmp_path / f"{name}.ckpt")
        assert steps_of(resumed) == steps_of(whole)[stop_of(name) :], name


def test_a_position_that_the_module_saves_itself_resumes_without_a_warning(tmp_path):
    """The remedy for a Lightning that saves none."""
    whole = fit(keeps_position=True, save=tmp_path)
    for name in ("batch_end-1", "mid_step-7", "batch_end-16", "epoch_end-16", "batch_end-17"):
        resumed = fit(keeps_position=True, resume=tmp_path / f"{name}.ckpt")
        assert (steps_of(resumed), resumed["warnings"]) == (steps_of(whole)[stop_of(name) :], []), name


@pytest.mark.slow
def test_checkpoints_resume_on_other_numbers_of_ranks(tmp_path):
    """An epoch is 4 steps on 4 ranks, and 6 on 3."""

    def run(ranks, runs):
        runs = [each | {"keeps_position": not SAVES_LOADERS} for each in runs]
        return list(zip(*on_ranks(ranks, fit_each, runs, imports=[PACKAGES[0], "torch._dynamo"])))

    def resumes(folder, names):
        cases = [{"estimate": estimate} for estimate in (False, True)]
        return [case | {"resume": f"{tmp_path}/{folder}/{name}.ckpt"} for name in names for case in cases]

    def check(before, cases, results):
        for case, after in zip(cases, results, strict=True):
            assert_resumed([before, after], [stop_of(case["resume"].removesuffix(".ckpt"))], case)

    from_four = resumes("four", ["batch_end-1", "mid_step-3", "batch_end-4", "validation_end-4", "epoch_end-4"])
    # At step 4, the count of 3 ranks is that of a whole epoch on 4.
    from_three = resumes("three", ["batch_end-1", "validation_end-4", "batch_end-5", "batch_end-6", "epoch_end-6"])
    budget = {"nodes": 30, "resume": f"{tmp_path}/budget/batch_end-2.ckpt"}

    saving = [{"save": tmp_path / "three", "val_check_interval": 2}, {"save": tmp_path / "budget", "nodes": 30}]
    three, three_with_budget = run(3, saving)
    four, four_with_budget, *on_four = run(4, [{"save": tmp_path / "four"}, budget, *from_three])
    check(three, from_three, on_four)
    check(three_with_budget, [budget], [four_with_budget])
    check(four, from_four, run(3, from_four))
    check(four, from_four, [[fit(**case, keeps_position=not SAVES_LOADERS)] for case in from_four])
