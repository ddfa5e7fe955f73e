"""Each launcher's ranks find their own shares."""

import pytest
import torch.distributed as dist
import torch.multiprocessing as mp

from graphfeed import GraphFeedError, RemoteGraphDataset
from graphfeed_protos.graphfeed_pb2 import StreamRequest
from graphfeed_server.service.jobs import Jobs
from support import launched, schedulers
from support.forked import on_ranks
from support.graphs import random_graphs, save
from support.resume import assert_exactly_once, take
from support.servers import serve_here

pytestmark = pytest.mark.usefixtures("served")

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN = SBATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "2"}


def assert_two_epochs(ranks):
    for epoch in range(2):
        assert_exactly_once([[epochs[epoch] for epochs in ranks]], range(46))
    assert all(first != second for first, second in ranks)


@pytest.mark.parametrize(
    ("variables", "rank", "world_size"),
    [
        ({}, 0, 1),
        ({"RANK": "1", "WORLD_SIZE": "2"}, 1, 2),
        ({"RANK": "-1", "LOCAL_RANK": "-1"}, 0, 1),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2", "NODE_RANK": "0"}, 1, 2),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3"}, 2, 3),
        ({"PMI_RANK": "1", "PMI_SIZE": "4"}, 1, 4),
        (SRUN, 2, 3),
        (SRUN | {"RANK": "5", "WORLD_SIZE": "6"}, 5, 6),
        (SRUN | {"SLURM_PTY_PORT": "40001"}, 2, 3),  # an srun from an interactive shell inherits this
        (SBATCH, 0, 1),
        (SBATCH | {"SLURM_STEP_ID": "4294967290"}, 0, 1),
    ],
    ids=str,
)
def test_a_launchers_variables_are_read_as_late_as_possible(variables, rank, world_size, monkeypatch):
    dataset = RemoteGraphDataset("train", 46)
    assert take(dataset) == [list(range(46))]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert take(dataset) == [list(range(rank, 46, world_size))]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"LOCAL_RANK": "1"}, "does not say which of how many"),
        ({"WORLD_SIZE": "2"}, "does not say which of how many"),
        ({"LOCAL_RANK": "0", "WORLD_SIZE": "4", "NODE_RANK": "1"}, "does not say which of how many"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "rank 2, but the world size is 2"),
        ({"RANK": "one", "WORLD_SIZE": "2"}, "RANK is 'one'"),
    ],
    ids=str,
)
def test_a_rank_is_never_guessed(variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(GraphFeedError, match=message):
        take(RemoteGraphDataset("train"))


@pytest.mark.slow
@pytest.mark.parametrize(("how", "samples", "warns"), [("task", 16, 0), ("prompt", 46, 0), ("tmux", 16, 1)])
def test_the_first_task_of_srun_with_a_terminal_is_alone_only_at_a_prompt(how, samples, warns):
    (found,) = on_ranks(
        1, schedulers.under_a_terminal, how, env=SRUN | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "40001"}
    )
    assert found[0] == samples
    assert ["pass world_size=1" in each for each in found[1]] == [True] * warns


def test_each_attempt_of_an_elastic_job_compares_its_own_data(tmp_path):
    """The store outlives the ranks, and each node counts its own restarts. The data changes between attempts."""
    one, other = (save(random_graphs(8, seed=seed), tmp_path / f"{seed}.pt") for seed in range(2))
    with serve_here(f"train={one}") as first, serve_here(f"train={other}") as second:
        attempts = [[first, first], [second, second], [second, first]]
        (errors,) = on_ranks(
            1, schedulers.attempts_on_one_store, [[each.address for each in nodes] for nodes in attempts]
        )
    assert errors[:2] == [["", ""]] * 2
    assert ["hold different data" in error for error in errors[2]] == [True, True]


@pytest.mark.slow
def test_new_processes_resume_from_any_step_on_any_number_of_ranks():
    def run(ranks, states, stops):
        """For each stop: the ranks' samples, and their state."""
        results = zip(*on_ranks(ranks, launched.resume_in_group, states, stops))
        return [([samples for samples, _ in each], each[0][1]) for each in results]

    for ranks, steps, others in [(4, 4, (3, 1)), (3, 6, (4,))]:
        legs, states = zip(*run(ranks, [None] * (steps + 1), list(range(steps + 1))))
        for other in others:
            for before, (after, _) in zip(legs, run(other, states, [None] * len(states)), strict=True):
                assert_exactly_once([before, after], range(46))


@pytest.mark.slow
@pytest.mark.parametrize("in_group", [True, False])
def test_ranks_that_disagree_are_warned(in_group):
    ranks = on_ranks(2, launched.warnings_of_disagreement, in_group)
    agreeing, *others = (first + second for first, second in zip(*ranks))
    assert agreeing == []
    for setting, messages in zip(["seed", "batch_size", "world_size"], others, strict=True):
        assert messages and all(f"disagree on {setting} (" in message for message in messages)


@pytest.mark.slow
def test_ranks_in_different_epochs_are_warned_once():
    for in_step, apart in on_ranks(2, launched.warnings_of_epochs):
        assert in_step == []
        assert len(apart) == 1 and "their shares overlap" in apart[0]


@pytest.mark.slow
def test_a_rank_goes_on_after_rank_0_has_left():
    assert_two_epochs(on_ranks(2, launched.outlive_rank_0))


def test_a_group_without_a_store_gives_the_rank():
    """The MPI backend has this same placeholder, but needs a torch that is built with MPI."""
    pytest.importorskip("torch.testing._internal.distributed.fake_pg")
    dist.init_process_group("fake", store=dist.Store(), rank=1, world_size=2)
    try:
        assert take(RemoteGraphDataset("train", 46)) == [list(range(1, 46, 2))]
    finally:
        dist.destroy_process_group()


def test_a_job_that_is_launched_again_is_not_compared_with_its_last_run():
    jobs = Jobs()

    def join(rank, pid, seed):
        return jobs.compare("train", StreamRequest(job="job", rank=rank, pid=pid, shuffle=True, seed=seed))

    assert [join(0, 10, 1), join(1, 11, 1), join(1, 21, 2), join(0, 20, 2)] == [[]] * 4
    assert "disagree on seed (3 and 2)" in join(2, 22, 3)[0]


@pytest.mark.slow
def test_spawned_ranks_share_a_dataset_that_was_used_before(tmp_path):
    dataset, queue = RemoteGraphDataset("train", 3, shuffle=True), mp.get_context("spawn").SimpleQueue()
    assert len(dataset) == len(take(dataset)) == 16
    mp.spawn(launched.spawned_rank, (dataset, tmp_path / "store", queue), nprocs=2)
    assert_two_epochs([queue.get(), queue.get()])


@pytest.mark.slow
def test_fabric_takes_both_kinds_of_loader():
    pytest.importorskip("torchdata")
    for ranks in zip(*on_ranks(2, launched.under_fabric, imports=["lightning.fabric"])):
        assert_two_epochs(ranks)


@pytest.mark.slow
def test_accelerate_leaves_a_dataset_alone_and_may_not_shard_a_loader_again():
    pytest.importorskip("accelerate")
    samples, errors = zip(*on_ranks(2, launched.under_accelerate, imports=["accelerate"]))
    assert_exactly_once([samples], range(46))
    assert list(map(len, errors)) == [12, 12]
    assert [error for each in errors for error in each if "Leave this loader out of prepare()" not in error] == []
