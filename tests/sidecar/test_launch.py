"""`launch` and `run`: a server that its users share, and that leaves with the last of them."""

import contextlib
import fcntl
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import graphfeed
from graphfeed_common import ring_client
from graphfeed_common.address import Address, private_folder
from graphfeed_common.lease import Lease
from graphfeed_common.load_request import LoadRequest, Source
from support.graphs import indices_of
from support.servers import data_server, run, wait_until
from support.sidecar import is_gone

pytestmark = pytest.mark.usefixtures("node")


def pid_at(address):
    return ring_client.status(Address(str(address)), 30).pid


def test_four_ranks_share_one_server_that_leaves_with_the_last_even_after_kill_9(source, graphs):
    code = "import graphfeed, sys; print(graphfeed.launch(sys.argv[1]).address, flush=True); input()"
    with contextlib.ExitStack() as stack:
        ranks = []
        for _ in range(4):
            rank = subprocess.Popen([sys.executable, "-c", code, source], stdin=-1, stdout=-1, text=True)
            ranks.append(stack.enter_context(rank))
            stack.callback(rank.kill)
        (address,) = {rank.stdout.readline().strip() for rank in ranks}
        pid = pid_at(address)
        for rank in ranks:
            assert indices_of(graphfeed.RemoteGraphDataset(batch_size=60, address=address)) == list(range(len(graphs)))
            assert pid_at(address) == pid
            rank.kill()
            rank.wait()
    wait_until(lambda: is_gone(pid))


def test_launch_sets_the_default_and_shares_only_equal_requests(source, tmp_path):
    copy = shutil.copy(source, tmp_path)
    with graphfeed.launch(copy) as first, graphfeed.launch({"train": copy}) as same:
        pid = pid_at(first.address)
        with graphfeed.launch(copy, rename={"y": "label"}) as renamed:
            assert "label" in next(iter(graphfeed.RemoteGraphDataset()))
        assert "y" in next(iter(graphfeed.RemoteGraphDataset()))
        os.utime(copy, (1, 1))
        with graphfeed.launch(copy) as newer:
            assert first.address == same.address and len({first.address, renamed.address, newer.address}) == 3
    assert "GRAPHFEED_ADDRESS" not in os.environ and not os.listdir(private_folder()) and is_gone(pid)


def test_parts_have_the_names_that_each_caller_expects_of_the_server_that_they_share(tmp_path, capfd):
    torch.save({"train": [{"n": 1}] * 9, "test": [{"n": 2}] * 3, "version": 4}, path := tmp_path / "qm9.pt")
    with graphfeed.launch(path) as first, graphfeed.launch({"qm9": path}) as same:
        assert first.address == same.address
        assert [len(graphfeed.RemoteGraphDataset(name)) for name in ("train", "qm9.test")] == [9, 3]
    assert "no dataset is made of version" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("module", ["made", "folder.made"])
def test_a_module_that_has_changed_gets_a_new_server(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    with contextlib.ExitStack() as servers:
        for value in (1, 22):
            (tmp_path / f"{module.replace('.', '/')}.py").write_text(f"samples = [{{'value': {value}}}]")
            servers.enter_context(graphfeed.launch(f"{module}:samples"))
            assert graphfeed.RemoteGraphDataset().column("value").tolist() == [value]


def test_the_signals_that_a_scheduler_sends_to_a_whole_job_spare_the_server(source):
    with graphfeed.launch(source) as server:
        pid = pid_at(server.address)
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            os.kill(pid, number)
        assert pid_at(server.address) == pid


@pytest.mark.slow
def test_launching_again_replaces_a_killed_server_for_those_who_use_it(source, graphs):
    with graphfeed.launch(source) as first:
        batches = iter(graphfeed.RemoteGraphDataset())
        next(batches)
        os.kill(pid := pid_at(first.address), signal.SIGKILL)
        wait_until(lambda: is_gone(pid))
        with graphfeed.launch(source):
            assert indices_of(batches) == list(range(1, len(graphs)))


def test_a_failed_load_raises_its_reason_in_every_caller(source):
    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(graphfeed.launch, source, drop="colour") for _ in range(4)]
    for caller in callers:
        assert isinstance(caller.exception(), graphfeed.GraphFeedError) and "colour" in str(caller.exception())


@pytest.mark.slow
def test_whoever_joins_as_the_server_leaves_gets_one_that_stays(source):
    request = LoadRequest((Source.of(str(source)),))
    lease = Lease(request, 120)
    with ThreadPoolExecutor(3) as pool:
        for round in range(4):
            leaving = pool.submit(lease.close)
            if round % 2:  # wait until it has begun to leave
                wait_until(lambda: not os.path.exists(lease.address.path))  # noqa: B023
            other, lease = pool.map(lambda _: Lease(request, 120), range(2))
            leaving.result()
            pid = pid_at(other.address)
            other.close()
            assert pid_at(lease.address) == pid
    lease.close()


def test_run_serves_its_command_and_exits_with_its_code(source):
    done = data_server("run", source, "--", "sh", "-c", "data-server status && exit 7", check=False)
    assert done.returncode == 7 and done.stdout.startswith("ready at") and not os.listdir(private_folder())


@pytest.mark.slow
def test_run_starts_no_command_after_a_failure(source):
    for words, code, message in (
        ([source, "--", "no-such-command"], 127, "no such command"),
        ([source], 1, "no command to run"),
        ([source.with_name("absent.pt"), "--", "echo", "ran"], 1, "absent.pt"),
        ([source, "--max-streams=none", "--", "echo", "ran"], 1, "--max-streams none"),
    ):
        done = data_server("run", *words, check=False)
        assert (
            (done.returncode, done.stdout) == (code, "") and message in done.stderr and "Traceback" not in done.stderr
        )


def test_run_passes_signals_on(source):
    script = "trap 'echo usr1' USR1; trap 'echo int' INT; echo up; while :; do sleep 0.05; done"
    command = ["env", "--default-signal", "data-server", "run", source, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as job:
        try:
            assert job.stdout.readline() == "up\n"
            for number, line in ((signal.SIGUSR1, "usr1\n"), (signal.SIGINT, "int\n")):
                job.send_signal(number)
                assert job.stdout.readline() == line
        finally:
            job.terminate()
    assert job.returncode == 128 + signal.SIGTERM


def test_ctrl_c_on_a_terminal_reaches_the_command_once_and_spares_the_server(source):
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("up", flush=True)
signal.sigwait([signal.SIGINT])
os.kill(os.getppid(), signal.SIGUSR1)  # comes back after any SIGINT that run has passed on
signal.sigwait([signal.SIGUSR1])
os._exit(3 if signal.SIGINT in signal.sigpending() else os.system("data-server status >/dev/null") and 4)
"""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "env", "--default-signal", "data-server", "run", source, "--", sys.executable, "-c"]
    with subprocess.Popen([*command, code], stdin=theirs, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "up\n"
            os.write(ours, b"\x03")
            assert job.wait(60) == 0
        finally:
            job.terminate()
            os.close(ours)
            os.close(theirs)


def test_a_terminal_shows_a_bar_and_killing_run_ends_the_load(gated_source):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with subprocess.Popen(["data-server", "run", gated_source, "--", "true"], stderr=theirs) as job:
        os.close(theirs)
        try:
            shown = b""
            while shown.count(b"\rreading samples") < 3:
                shown += os.read(ours, 4096)
        finally:
            job.kill()
    os.close(ours)
    assert b"\n" not in shown


@pytest.mark.slow
def test_a_rank_that_mpirun_bound_to_one_core_does_not_bind_the_server(source):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("needs two cores")
    code = (
        f"import os; os.sched_setaffinity(0, [{min(cores)}]); import sys, graphfeed;"
        "from graphfeed_common import ring_client;"
        "address = ring_client.Address(graphfeed.launch(sys.argv[1]).address);"
        "print(sorted(os.sched_getaffinity(ring_client.status(address, 30).pid)))"
    )
    done = run(sys.executable, "-c", code, source, env={"OMPI_COMM_WORLD_RANK": "0"})
    assert done.stdout.strip() == str(sorted(cores))
