"""A cleaner of the temporary folder may delete any of our files, at any time."""

import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

import graphfeed
from graphfeed_common import ring_client
from graphfeed_common.address import Address, private_folder
from support.graphs import indices_of, save
from support.jobs import Job, kill_server, ready_pid
from support.servers import TRANSPORTS, Server, data_server, wait_until
from support.sidecar import health, is_gone, state_of


def names_in(folder):
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def test_a_job_keeps_its_server_whichever_files_are_deleted(node, source, graphs):
    def streams():
        ready_pid(server.address)
        return {stream.id for stream in ring_client.status(Address(server.address), 30).streams}

    with graphfeed.launch(source) as server:
        pid, folder = ready_pid(server.address), private_folder()
        passes = [iter(graphfeed.RemoteGraphDataset(transport=each)) for each in TRANSPORTS]
        firsts, names = list(map(next, passes)), names_in(folder)
        opened = streams()
        for name in [*names, None]:
            (folder / name).unlink() if name else shutil.rmtree(node)
            wait_until(lambda: names_in(folder) == names)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and streams() == opened
        for transport, first, rest in zip(TRANSPORTS, firsts, passes):
            new = graphfeed.RemoteGraphDataset(batch_size=60, transport=transport)
            assert indices_of([first, *rest]) == indices_of(new) == list(range(len(graphs)))
        with graphfeed.launch(source) as later:
            assert ready_pid(later.address) == pid
        assert ready_pid(server.address) == pid
    wait_until(lambda: is_gone(pid))


def test_serve_puts_back_its_folder_with_the_same_mode_and_lock(source):
    with Server(source, "--socket-mode=660") as server:
        names = names_in(folder := Path(server.address).parent)
        shutil.rmtree(folder)
        wait_until(lambda: "put back its sockets" in server.log)
        assert names_in(folder) == names and health(server.address) == "SERVING" and state_of(server) == "ready"
        assert {stat.S_IMODE(os.stat(server.address + end).st_mode) for end in ("", ".shm")} == {0o660}
    assert not names_in(folder)


@pytest.mark.parametrize("notices", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_old_server_leaves_a_newer_ones_files_alone(source, graphs, tmp_path, notices):
    with Server(source) as old:
        old.process.send_signal(signal.SIGSTOP)
        shutil.rmtree(folder := Path(old.address).parent)
        with Server(save(graphs[:7], tmp_path / "new.pt"), address=old.address) as new:
            names = names_in(folder)
            if not notices:
                old.process.terminate()
            old.process.send_signal(signal.SIGCONT)
            wait_until(lambda: not notices or "another server has taken the address" in old.log)
            assert old.stop() == 0 and names_in(folder) == names
            assert [len(new.dataset(transport=each)) for each in TRANSPORTS] == [7, 7]


@pytest.mark.slow
def test_a_server_that_is_killed_as_the_folder_is_deleted_must_still_bring_the_same_data(node, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"y": 1}')
    with Job.under_run(path) as job:
        for is_changed in (False, True):
            os.kill(pid := ready_pid(job.address), signal.SIGSTOP)
            shutil.rmtree(private_folder())
            path.write_text(f'{{"y": {1 + is_changed}}}')
            os.kill(pid, signal.SIGKILL)
            job.wait_for("other data") if is_changed else ready_pid(job.address, but=pid)


@pytest.mark.slow
def test_a_launched_server_that_was_replaced_while_it_had_no_files_leaves(node, source):
    with Job.with_lease(source) as first:
        os.kill(old := ready_pid(first.address), signal.SIGSTOP)
        shutil.rmtree(private_folder())
        with Job.with_lease(source) as second:
            try:
                new = ready_pid(second.address)
            finally:
                os.kill(old, signal.SIGCONT)
            wait_until(lambda: is_gone(old))
        assert ready_pid(first.address) == new
        ready_pid(first.address, but=kill_server(first.address))


@pytest.mark.slow
def test_an_edit_is_noticed_although_the_record_of_what_the_source_read_was_deleted(node, tmp_path):
    (tmp_path / "made.py").write_text("import setting\nsamples = [{'y': setting.VALUE}]")
    (tmp_path / "setting.py").write_text("VALUE = 1")
    with graphfeed.launch(source := f"{tmp_path}/made.py:samples") as first:
        (tmp_path / "setting.py").write_text("VALUE = 2")
        os.unlink(first.address.replace(".sock", ".inputs"))
        with graphfeed.launch(source):
            assert graphfeed.RemoteGraphDataset().column("y").tolist() == [2]


@pytest.mark.slow
def test_a_load_goes_on_and_takes_none_of_our_files_for_its_inputs(node, gated_source, tmp_path):
    with Job.under_run(gated_source) as job:
        wait_until(lambda: list(private_folder().glob("*.sock")))
        shutil.rmtree(private_folder())
        wait_until(lambda: list(private_folder().glob("*.sock")))
        (tmp_path / "open").touch()
        pid = ready_pid(job.address)
        assert f"pid {pid}," in data_server("run", gated_source, "--", "data-server", "status").stdout
        assert "Starting it again" not in job.output


@pytest.mark.slow
def test_a_job_keeps_the_copy_that_serve_lends_it(node, source):
    with Server(source, address=Address.default().path) as server, Job.under_run(source) as job:
        assert ready_pid(job.address) == server.process.pid
        shutil.rmtree(private_folder())
        assert ready_pid(job.address) == server.process.pid
