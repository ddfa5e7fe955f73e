"""Starting, stopping, freezing and replacing the server."""

import json
import os
import signal
import stat
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphfeed import GraphFeedError
from graphfeed_common import deadline
from support.graphs import assert_right, indices_of, save
from support.servers import TRANSPORTS, Server, data_server, new_address, wait_until
from support.sidecar import health, is_gone, state_of


def left_beside(server):
    return os.listdir(os.path.dirname(server.address))


def test_trainers_may_start_first_and_the_path_may_look_like_a_url(source, graphs):
    server = Server(source, address=new_address() + " #?%41é")
    with ThreadPoolExecutor() as pool:
        waiting = [
            pool.submit(list, server.dataset(batch_size=50, transport=transport, address=f"unix:{server.address}"))
            for transport in TRANSPORTS
        ]
        with server:
            assert [indices_of(each.result()) for each in waiting] == [list(range(len(graphs)))] * 2
            name = os.path.basename(server.address)
            assert sorted(left_beside(server)) == [name, f"{name}.lock", f"{name}.shm"]
            assert {stat.S_IMODE(os.stat(server.address + end).st_mode) for end in ("", ".shm")} == {0o600}


@pytest.mark.slow
def test_a_live_address_is_refused_and_a_crashed_one_is_taken_over(source, graphs):
    with Server(source) as server:
        for lock_was_cleaned_away in (False, True):
            if lock_was_cleaned_away:
                os.unlink(server.address + ".lock")
            second = data_server("serve", source, "--address", server.address, check=False)
            assert second.returncode == 1 and "already running" in second.stderr
            assert health(server.address) == "SERVING" and server.status().pid == server.process.pid
        server.kill()
        assert left_beside(server)
        server.start()
        batches = iter(server.dataset(batch_size=2))
        kept = next(batches)
        assert server.stop() == 0
    assert not left_beside(server)
    assert server.log.endswith("stopped\n") and "Traceback" not in server.log and "\r" not in server.log
    assert_right(kept, graphs)


def test_sigterm_stops_a_load_even_inside_code_that_swallows_exceptions(gated_source, tmp_path):
    server = Server(gated_source).start(wait=False)
    try:
        wait_until(lambda: state_of(server) == "loading" and server.status().progress.samples)
        (tmp_path / "stall").touch()
        assert health(server.address) == "NOT_SERVING"
        shown = data_server("status", "--json", env=server.env, check=False)
        assert shown.returncode == 1 and json.loads(shown.stdout)["progress"]["samples"] > 0
    finally:
        assert server.stop() == 0
    assert not left_beside(server)


class ClockOfTheLoad:
    """For each waiting thread, a pause lasts until the load has got further, and counts as `step` seconds."""

    def __init__(self, server, step):
        self._server, self._step, self._times = server, step, Counter()

    def monotonic(self):
        return self._times[threading.get_ident()]

    def sleep(self, _seconds):
        before = self._server.status().progress.work
        wait_until(lambda: (now := self._server.status()).progress.work > before or now.state == "ready")
        self._times[threading.get_ident()] += self._step

    def has_passed(self, seconds, threads):
        return sum(time >= seconds for time in list(self._times.values())) == threads


@pytest.mark.slow
def test_a_load_is_awaited_past_the_timeout_only_while_it_gets_on(gated_source, tmp_path, monkeypatch):
    server = Server(gated_source).start(wait=False)
    try:
        wait_until(lambda: state_of(server) == "loading" and server.status().progress.samples)
        (tmp_path / "stall").touch()
        for transport in TRANSPORTS:
            with pytest.raises(GraphFeedError, match=r"Gave up after 0\.5 s"):
                len(server.dataset(transport=transport, timeout=0.5))
        (tmp_path / "stall").unlink()
        monkeypatch.setattr(deadline, "time", clock := ClockOfTheLoad(server, step=20))
        with ThreadPoolExecutor() as pool:
            waiting = [pool.submit(len, server.dataset(transport=each, timeout=60)) for each in TRANSPORTS]
            try:
                wait_until(lambda: clock.has_passed(3 * 60, threads=2) or any(each.done() for each in waiting))
            finally:
                (tmp_path / "open").touch()
            assert [each.result() for each in waiting] == [server.status().datasets[0].num_samples] * 2
    finally:
        server.stop()


@pytest.mark.slow
def test_whoever_waits_for_a_load_hears_why_it_failed(gated_source, tmp_path):
    server = Server(gated_source).start(wait=False)
    try:
        with ThreadPoolExecutor() as pool:
            waiting = [pool.submit(len, server.dataset(transport=each, timeout=30)) for each in TRANSPORTS]
            status = pool.submit(data_server, "status", "--wait", 60, env=server.env, check=False)
            wait_until(lambda: state_of(server) == "loading" and server.status().progress.samples > 2000)
            (tmp_path / "fail").touch()
            (tmp_path / "open").touch()
            assert all("the disk is on fire" in str(each.exception()) for each in waiting)
            assert status.result().returncode == 1 and "the disk is on fire" in status.result().stderr
        assert server.process.wait(30) == 1 and not left_beside(server)
    finally:
        server.stop()


def test_a_source_may_fork_workers_and_none_outlives_a_crash(tmp_path):
    (tmp_path / "forks.py").write_text(f"""
import multiprocessing, os, sys, time
def samples():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        values = pool.map(abs, range(6))
    os.waitpid(os.fork() or sys.exit(), 0)
    if not (child := os.fork()):
        time.sleep(200)
        os._exit(0)
    open({str(tmp_path / "child")!r}, "w").write(str(child))
    return [{{"value": value}} for value in values]
""")
    with Server(f"{tmp_path / 'forks.py'}:samples") as server:
        for transport in TRANSPORTS:
            assert next(iter(server.dataset(batch_size=6, transport=transport)))["value"].tolist() == list(range(6))
        server.kill()
        wait_until(lambda: is_gone(int(Path(tmp_path, "child").read_text())))


def test_a_sources_worker_ends_on_a_sigterm_that_comes_at_once(tmp_path):
    (tmp_path / "forks.py").write_text("""
import multiprocessing, time
def samples():
    for _ in range(20):
        (worker := multiprocessing.get_context("fork").Process(target=time.sleep, args=(2,))).start()
        worker.terminate()
        worker.join()
        assert worker.exitcode == -15, worker.exitcode
    return [{"value": 1}]
""")
    data_server("pack", source := f"{tmp_path / 'forks.py'}:samples", tmp_path / "pack")
    with Server(source) as server:
        assert next(iter(server.dataset(batch_size=1)))["value"].tolist() == [1]


@pytest.mark.slow
def test_a_frozen_dead_or_changed_server_raises(source, graphs, tmp_path):
    def drain(dataset):
        for _ in range(1000):  # past whatever was sent ahead
            for batch in dataset:
                assert_right(batch, graphs)

    def connected():
        datasets = [server.dataset(batch_size=60, transport=transport, timeout=2) for transport in TRANSPORTS]
        assert all(map(list, datasets))
        return datasets

    def assert_all_raise(datasets, message):
        with ThreadPoolExecutor(4) as pool:
            for draining in [pool.submit(drain, dataset) for dataset in datasets]:
                with pytest.raises(GraphFeedError, match=message):
                    draining.result()

    with Server(source) as server:
        old, new = connected(), [server.dataset(transport=transport, timeout=2) for transport in TRANSPORTS]
        server.process.send_signal(signal.SIGSTOP)
        try:
            assert_all_raise(old + new, "Gave up after 2 s. .* does not answer")
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert all(indices_of(dataset) == list(range(len(graphs))) for dataset in old)
        server.kill()
        assert_all_raise(old, "Gave up after 2 s. No server is running")
        changed = [*graphs[:-1], graphs[-1] | {"x": graphs[-1]["x"] + 1}]
        server.arguments = [str(save(changed, tmp_path / "train.pt"))]
        server.start()
        assert_all_raise(old, "other data as train: the values of x, or their order, differ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--address", "/tmp/" + "long" * 30], "too long"),
        (["--address", "localhost:50051"], "network address"),
        (["--address", __file__], "is no socket"),
        (["--socket-mode", "rw"], "in octal"),
        (["--max-streams", "0"], "at least 1"),
        (["--max-ring-memory", "lots"], "not a size"),
        (["--metrics", "nowhere"], "HOST:PORT"),
    ],
)
def test_a_bad_serving_flag_gets_one_message(source, flags, message):
    done = data_server("serve", source, *flags, check=False)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
