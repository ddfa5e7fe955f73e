"""Whose server a job uses, among scheduler jobs, enclosing runs and a `serve` that is already there."""

import json
import os
import pickle
import shutil
import signal
import sys

import pytest

import graphfeed
from graphfeed_common.address import Address, private_folder
from graphfeed_common.scheduler import job_tag
from support.graphs import indices_of, save
from support.jobs import Job, kill_server, ready_pid
from support.servers import Server, data_server, new_address, run, wait_until
from support.sharing import servers_of
from support.sidecar import health, is_gone

pytestmark = pytest.mark.usefixtures("node")
LENGTHS = "import graphfeed, sys; print([len(graphfeed.RemoteGraphDataset(name)) for name in sys.argv[1:]])"


@pytest.fixture
def val(graphs, tmp_path):
    return save(graphs[:7], tmp_path / "val.pt")


def pid_under_run(*arguments, **options):
    return json.loads(data_server("run", *arguments, "--", "data-server", "status", "--json", **options).stdout)["pid"]


def test_each_schedulers_jobs_are_told_apart(monkeypatch):
    def tag(**variables):
        monkeypatch.setattr(os, "environ", variables)
        return job_tag()

    jobs = [
        *({name: f"{name}{number}"} for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID") for number in "12"),
        *({"LSB_JOBID": "9", "LSB_JOBINDEX": index} for index in "12"),
        *({"JOB_ID": job, "SGE_TASK_ID": task} for job in "34" for task in ("1", "undefined")),
    ]
    tags = [tag(**each) for each in jobs]
    same = tag(SLURM_JOB_ID="5", SLURM_PROCID="1", SLURM_STEP_ID="2") == tag(SLURM_JOB_ID="5", SLURM_JOBID="5")
    outside = tag(JOB_ID="a script's own")
    monkeypatch.undo()
    assert len(set(tags) - {""}) == len(jobs) and same and outside == ""


@pytest.mark.slow
@pytest.mark.parametrize("names_address", [False, True])
def test_scheduler_jobs_share_a_server_only_within_a_job(source, names_address):
    named = {"GRAPHFEED_ADDRESS": new_address()} if names_address else {}
    with Job.under_run(source, SLURM_JOB_ID="1", **named) as first:
        pid = ready_pid(first.address)
        assert pid_under_run(source, env={"SLURM_JOB_ID": "1"} | named) == pid
        assert pid_under_run(source, env={"SLURM_JOB_ID": "2"} | named) != pid
        assert pid_under_run(source, env=named) != pid


def test_load_keeps_off_another_jobs_server_and_tidies_up_after_it(source, monkeypatch):
    with Job.with_lease(source, PBS_JOBID="1.head") as other:
        pid = ready_pid(address := other.address)
        monkeypatch.setenv("PBS_JOBID", "2.head")
        loaded = graphfeed.load(source)
        assert len(servers_of(source)) == 2
        other.process.send_signal(signal.SIGSTOP)
        os.kill(pid, signal.SIGKILL)
        other.process.kill()
    wait_until(lambda: is_gone(pid))
    assert os.path.exists(address)
    del loaded
    graphfeed.load(source)
    assert not os.path.exists(address)


@pytest.mark.slow
def test_a_dataset_that_one_job_has_pickled_opens_in_the_next(source, graphs, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with graphfeed.launch(source):
        dataset = graphfeed.RemoteGraphDataset(batch_size=60, timeout=5)
        pickled = pickle.dumps((dataset, dataset.samples))
        del dataset
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    with graphfeed.launch(source):
        dataset, samples = pickle.loads(pickled)
        assert indices_of(dataset) == list(range(len(graphs))) and samples[3]["x"].equal(graphs[3]["x"])


@pytest.mark.slow
def test_run_uses_the_copy_of_serve_and_its_own_once_that_has_gone(source):
    with Server(source, address=Address.default().path) as server, Job.under_run(source) as job:
        assert ready_pid(job.address) == server.process.pid and health(job.address) == "SERVING"
        server.stop()
        assert ready_pid(job.address) != server.process.pid and health(job.address) == "SERVING"
        assert not os.path.lexists(server.address)  # so `serve` can come back


@pytest.mark.slow
def test_only_the_same_data_under_the_same_options_is_used(source, tmp_path):
    copy = shutil.copy(source, tmp_path)
    with Server(copy) as server:
        pid = server.process.pid
        assert pid_under_run(copy, env=server.env) == pid == pid_under_run(copy, "--address", server.address)
        for options in (["--rule", "y=pad"], ["--drop", "y"], ["--max-streams", "3"]):
            assert pid_under_run(copy, *options, env=server.env) != pid
        os.utime(copy, (1, 1))
        assert pid_under_run(copy, env=server.env) != pid
        refused = data_server("run", copy, "--address", server.address, "--", "true", check=False)
        assert refused.returncode == 1 and "already running" in refused.stderr


@pytest.mark.slow
def test_a_serve_whose_code_has_read_a_file_that_has_changed_is_not_used(tmp_path):
    (tmp_path / "made.py").write_text("import setting\nsamples = [{'y': setting.VALUE}]")
    (tmp_path / "setting.py").write_text("VALUE = 1")
    source = f"{tmp_path}/made.py:samples"
    with Server(source, address=Address.default().path) as server, graphfeed.launch(source) as first:
        assert ready_pid(first.address) == server.process.pid
        (tmp_path / "setting.py").write_text("VALUE = 2")
        with graphfeed.launch(source):
            assert graphfeed.RemoteGraphDataset().column("y").tolist() == [2]
        server.stop()
        with pytest.raises(graphfeed.GraphFeedError, match="other data"):
            len(graphfeed.RemoteGraphDataset())


def test_a_run_inside_a_run_of_the_same_data_shares_its_server(source):
    with Job.under_run(source, "--", "data-server", "run", source) as job:
        assert ready_pid(job.address) and len(list(private_folder().glob("*.sock"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("has_own_address", [False, True])
def test_the_command_of_nested_runs_finds_the_datasets_of_both(source, val, has_own_address):
    outer = ["run", source, *["--address", new_address()] * has_own_address]
    done = data_server(*outer, "--", "data-server", "run", val, "--", sys.executable, "-c", LENGTHS, "train", "val")
    assert done.stdout == "[120, 7]\n"


@pytest.mark.slow
def test_an_earlier_launch_stays_in_reach_of_a_child_process_and_through_a_restart(source, val):
    before = dict(os.environ)
    with graphfeed.launch(source) as first, graphfeed.launch(val):
        assert run(sys.executable, "-c", LENGTHS, "train", "val").stdout == "[120, 7]\n"
        for transport in ("shm", "grpc"):  # as the first call on each
            assert graphfeed.RemoteGraphDataset("train", transport=transport).take([99])["sample_index"].item() == 99
            assert len(graphfeed.RemoteGraphDataset("train", transport=transport).samples) == 120
        kill_server(first.address)
        assert len(graphfeed.RemoteGraphDataset("train")) == 120
        first.close()
        with pytest.raises(graphfeed.GraphFeedError, match="no dataset train"):
            len(graphfeed.RemoteGraphDataset("train"))
    assert os.environ == before


def test_a_launch_leaves_the_server_that_was_named_before_in_reach(source, val, monkeypatch):
    with Server(source) as server:
        monkeypatch.setenv("GRAPHFEED_ADDRESS", server.address)
        with graphfeed.launch(val):
            assert [len(graphfeed.RemoteGraphDataset(name)) for name in ("train", "val")] == [120, 7]
