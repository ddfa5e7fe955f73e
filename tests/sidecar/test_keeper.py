"""`run`, `launch` and `load` start a killed server again, say why it died, and know when to stop."""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import graphfeed
from graphfeed import GraphFeedError
from graphfeed_common import deadline, deaths
from graphfeed_common.address import Address
from graphfeed_common.history import History
from graphfeed_common.keeper import MOST_DEATHS, STEADY_SECONDS
from graphfeed_common.stems import Stem
from support.graphs import assert_right, assert_same, indices_of
from support.jobs import Job, kill_server, ready_pid
from support.servers import TRANSPORTS, data_server, new_address, wait_until

pytestmark = pytest.mark.usefixtures("node")


def rows(folder, *values):
    (path := folder / "rows.jsonl").write_text("\n".join(json.dumps({"y": value}) for value in values))
    return path


def counting_source(folder, code):
    """It runs `code` in each load, where `load` is that load's number."""
    (folder / "counts.py").write_text(f"""
import os, time
with open({str(folder / "loads")!r}, "a") as file:
    file.write("x")
    load = file.tell()
{code}
samples = [{{"y": 7}}]
""")
    return f"{folder}/counts.py:samples"


def test_launch_goes_on_with_the_very_next_batch_from_another_folder(source, graphs, monkeypatch, capfd):
    monkeypatch.chdir(source.parent)
    with graphfeed.launch(source.name) as server:
        monkeypatch.chdir("/")
        passes = [iter(graphfeed.RemoteGraphDataset(transport=each, device="cpu")) for each in TRANSPORTS]
        firsts = list(map(next, passes))
        killed = kill_server(server.address)
        for first, rest in zip(firsts, passes):
            batches = [first, *rest]
            assert indices_of(batches) == list(range(len(graphs)))
            for batch in batches:
                assert_right(batch, graphs)
        ready_pid(server.address, but=killed)
    assert "The server was killed by SIGKILL (signal 9). Starting it again" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("has_own_address", [False, True])
def test_run_names_each_signal_and_gives_up_after_a_few(source, has_own_address):
    trainer = "import graphfeed, sys; sys.stdin.read(); len(graphfeed.RemoteGraphDataset(timeout=200))"
    command = ["sh", "-c", 'echo "at $GRAPHFEED_ADDRESS"; exec "$@"', "sh", sys.executable, "-c", trainer]
    flags = ["--address", new_address()] * has_own_address
    with Job("data-server", "run", source, *flags, "--", *command) as job:
        for number, said in ((signal.SIGTERM, "stopped by SIGTERM"), (signal.SIGBUS, "killed by SIGBUS")):
            kill_server(job.address, number)
            job.wait_for(f"^graphfeed: The server was {said}")
        for _ in range(MOST_DEATHS - 2):
            kill_server(job.address)
        job.wait_for(f"^graphfeed: .*SIGKILL.* {MOST_DEATHS} times in a row")
        assert job.finish() == 1
        job.wait_for(f"LoadError: .*SIGKILL.* {MOST_DEATHS} times in a row")


@pytest.mark.slow
def test_users_share_one_count_which_a_steady_server_ends_and_a_later_job_starts_afresh(source):
    with Job.with_lease(source) as first, Job.with_lease(source) as second:
        address = first.address
        assert second.address == address
        for _ in range(MOST_DEATHS - 1):
            kill_server(address)
        ready_pid(address)
        history = History.read(path := Stem.of(Address(address)).history)
        replace(history, ready_since=history.ready_since - STEADY_SECONDS).write(path)
        for _ in range(MOST_DEATHS):
            kill_server(address)
        for job in (first, second):
            job.wait_for("has given up")
        assert History.read(path).deaths == 2 * MOST_DEATHS - 1
        with Job.with_lease(source) as later:
            assert later.address != address and ready_pid(later.address)


def test_a_user_restarts_the_server_of_one_that_has_left(source):
    with Job.with_lease(source) as first:
        address = first.address
        with Job.with_lease(source) as second:
            assert second.address == address and first.finish() == 0
            ready_pid(address, but=kill_server(address))
            second.wait_for("The server has ended. Starting it again")


@pytest.mark.slow
def test_changed_data_is_refused_even_to_a_dataset_that_is_made_afterwards(tmp_path):
    with graphfeed.launch(path := rows(tmp_path, 1, 2)) as server:
        old = graphfeed.RemoteGraphDataset()
        assert len(old) == 2
        rows(tmp_path, 1, 2)  # only its times change
        kill_server(server.address)
        assert old.column("y").tolist() == [1, 2]
        rows(tmp_path, 1, 3)
        kill_server(server.address)
        for dataset in (graphfeed.RemoteGraphDataset(), old):
            with pytest.raises(GraphFeedError, match="came back with other data as rows"):
                list(dataset)
        with graphfeed.launch(path):
            assert graphfeed.RemoteGraphDataset().column("y").tolist() == [1, 3]


def test_a_source_that_draws_other_samples_at_each_load_is_refused(tmp_path):
    (tmp_path / "draws.py").write_text("import os\nsamples = [{'y': os.getpid()}]")
    with graphfeed.launch(f"{tmp_path}/draws.py:samples") as server:
        kill_server(server.address)
        with pytest.raises(GraphFeedError, match=r"other data as samples.*seed it"):
            len(graphfeed.RemoteGraphDataset())


@pytest.mark.slow
def test_a_load_that_is_killed_or_fails_once_is_tried_again(tmp_path):
    source = counting_source(tmp_path, "if load == 1: os.kill(os.getpid(), 9)\nif load == 3: raise OSError('away')")
    with graphfeed.launch(source) as server:
        kill_server(server.address)
        assert graphfeed.RemoteGraphDataset().column("y").tolist() == [7]
    assert (tmp_path / "loads").read_text() == "x" * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "said", "loads"),
    [("os.kill(os.getpid(), 9)", "killed by SIGKILL", MOST_DEATHS), ("os._exit(3)", "exited with code 3", 1)],
)
def test_a_load_that_always_dies_runs_no_command(tmp_path, code, said, loads):
    done = data_server("run", counting_source(tmp_path, code), "--", "echo", "ran", check=False)
    assert (done.returncode, done.stdout) == (1, "") and said in done.stderr.splitlines()[-1]
    assert (tmp_path / "loads").read_text() == "x" * loads


@pytest.mark.slow
def test_a_dataset_waits_for_a_silent_reload_for_as_long_as_launch_would(tmp_path, monkeypatch):
    source = counting_source(tmp_path, f"while load > 1 and not os.path.exists('{tmp_path}/go'): time.sleep(0.01)")

    class Clock:
        """Each pause counts as a second. The load ends after ten of the dataset's timeouts."""

        now = 0

        def monotonic(self):
            return self.now

        def sleep(self, _seconds):
            self.now += 1
            if self.now == 100:
                (tmp_path / "go").touch()
                ready_pid(server.address)

    with graphfeed.launch(source, timeout=600) as server:
        kill_server(server.address)
        wait_until(lambda: (tmp_path / "loads").read_text() == "xx")
        with monkeypatch.context() as patch:
            patch.setattr(deadline, "time", clock := Clock())
            assert len(graphfeed.RemoteGraphDataset(timeout=10)) == 1 and clock.now == 100


@pytest.mark.slow
def test_samples_that_come_over_grpc_get_their_server_back(source, graphs):
    loaded = graphfeed.load(source, transport="grpc")
    (address,) = Path(os.environ["TMPDIR"]).glob("graphfeed-*/*.sock")
    kill_server(address)
    assert_same(loaded[77], graphs[77])


@pytest.mark.parametrize(
    ("membership", "counter", "place"),
    [
        ("0::/job/step", "sys/fs/cgroup/job/step/memory.events", "in its cgroup"),
        ("0::/job/step", "sys/fs/cgroup/job/memory.events", "in its cgroup"),
        ("4:memory:/job\n0::/", "sys/fs/cgroup/memory/job/memory.oom_control", "in its cgroup"),
        ("0::/", "proc/vmstat", "on this machine"),
    ],
)
def test_the_oom_killer_is_named_only_if_it_has_just_struck(tmp_path, monkeypatch, membership, counter, place):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    write("proc/7/cgroup", membership)
    write(counter, "oom_kill_disable 0\noom 9\noom_kill 2\n")
    watch = deaths.OomWatch("7", tmp_path)
    assert deaths.cause_of(-9, watch) == "was killed by SIGKILL (signal 9)"
    write(counter, "oom_kill_disable 0\noom 9\noom_kill 3\n")
    assert all(f"OOM killer struck {place}" in deaths.cause_of(code, watch) for code in (-9, None))
    assert deaths.cause_of(-11, watch) == "was killed by SIGSEGV (signal 11)"
    monkeypatch.setattr(deaths, "_SAMPLE_SECONDS", 0)
    for _ in range(10):  # the server has outlived that
        watch.sample()
    assert "OOM" not in deaths.cause_of(-9, watch)
