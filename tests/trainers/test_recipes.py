"""The code in the guides does what they say."""

import json
import sys

import pytest

from support.forked import mpirun, on_ranks
from support.recipes import recipes, run_recipes
from support.resume import assert_exactly_once
from support.servers import ROOT, run
from support.versions import needs

pytestmark = pytest.mark.usefixtures("served")

TRAINING = ["torchrun", "In your own loop", "Lightning", "Fabric", "accelerate"]
IN_A_GROUP = [*TRAINING, "In your own loop", "Exact evaluation", "Predictions in order", "k-fold"]
VIEWS = ["Split a dataset", "Keep groups together", "Draw some samples more often", "Choose the keys"]
VIEWS += ["Collate in your own way"]
BATCHES = ["Batch by nodes or edges", "Fixed shapes for torch.compile", "Augment samples", "Augment batches"]
BATCHES += ["Use your own sampler"]
SCRIPTS = ["mp.spawn", "mpirun and Slurm"]


def assert_two_epochs(ranks):
    assert len(ranks) == 2
    for epoch in (slice(6), slice(6, None)):
        assert_exactly_once([[steps[epoch] for steps in ranks]], range(46))
    assert ranks[0][:6] != ranks[0][6:]


def test_every_recipe_is_run():
    """The last in test_hugging_face.py."""
    assert recipes().keys() == {*IN_A_GROUP, *VIEWS, *BATCHES, *SCRIPTS, "Hugging Face Trainer"}


@pytest.mark.slow
@needs("lightning")
@needs("accelerate")
def test_the_recipes_for_ranks_in_a_group():
    ranks = on_ranks(2, run_recipes, IN_A_GROUP, imports=["lightning", "accelerate"])
    *training, resumed, evaluation, predictions, folds = (list(zip(*each)) for each in zip(*ranks))
    for steps, _ in training:
        assert_two_epochs(steps)
    assert resumed[0] == ([], [])
    squares = [index**2 for index in range(10)]
    assert evaluation[1] == (sum(squares) / 10,) * 2
    assert predictions[1] == (squares,) * 2
    # Each fold trains for 4 steps, and predicts for 2.
    for fold in range(3):
        assert_exactly_once([[steps[6 * fold : 6 * fold + 6] for steps in folds[0]]], range(46))
    assert_exactly_once([[steps[4::6] + steps[5::6] for steps in folds[0]]], range(46))


def test_the_recipes_for_views_and_batches():
    ranks = on_ranks(2, run_recipes, ["torchrun", *VIEWS, *BATCHES])  # the first makes the group
    _, split, grouped, weighted, keys, padded, *epochs = (list(zip(*each)) for each in zip(*ranks))
    assert split[1] == ([37, 9],) * 2
    assert grouped[1] == (True, True)
    assert [list(map(len, steps)) for steps in weighted[0]] == [[4, 4]] * 2
    assert keys[1] == (["edge_index", "edge_index_batch", "edge_index_ptr", "x"],) * 2
    assert [shape[::2] for shape in padded[1]] == [[4, 3]] * 2
    for steps, _ in epochs:
        assert_exactly_once([steps], range(46))


@pytest.mark.slow
@pytest.mark.parametrize("heading", SCRIPTS)
def test_the_recipes_that_are_scripts(heading, tmp_path):
    command = mpirun("train.py") if "mpirun" in heading else [sys.executable, "train.py"]
    (tmp_path / "train.py").write_text(f"from support.recipes import record_step as train_step\n{recipes()[heading]}")
    run(*command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "tests")})
    assert_two_epochs([list(map(json.loads, path.read_text().splitlines())) for path in tmp_path.glob("steps-*")])
