"""Ctrl-C ends a trainer, whatever it is doing and whatever has become of its server."""

import _thread
import contextlib
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from graphfeed import RemoteGraphDataset
from graphfeed_common import mapping, memory_file
from support.servers import TRANSPORTS, Server, new_address, run

SCRIPT = Path(__file__).parent / "scripts/interrupted.py"
LONG = 86400  # a wait that no test outlasts
TRAINER = f"""
import signal, sys
from graphfeed import RemoteGraphDataset

signal.signal(signal.SIGINT, signal.default_int_handler)  # which a shell's background job starts without
with RemoteGraphDataset(batch_size=1, transport=sys.argv[1], device="cpu", timeout={LONG}) as dataset:
    next(iter(dataset))
    print("training", flush=True)
    while True:
        list(dataset)
"""


@pytest.fixture(scope="module")
def server(source):
    with Server(source) as running:
        yield running


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.fixture(autouse=True)
def keyboard():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def assert_interrupted(work):
    """By a signal that wakes no system call, as when another thread takes it or it comes just before the wait."""
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while True:
            work()
    timer.join()


WORK = {
    "pass": list,
    "call": lambda dataset: dataset.column("sample_index"),
    "take": lambda dataset: dataset.take([0]),
    "samples": lambda dataset: dataset.options().samples[0],
}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_while_it_waits_for_a_server(transport):
    assert_interrupted(lambda: list(RemoteGraphDataset(address=new_address(), transport=transport, timeout=LONG)))


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_while_the_server_is_frozen(server, transport, work):
    with server.dataset(batch_size=1, transport=transport, timeout=LONG) as dataset:
        next(iter(dataset)), dataset.take([0])
        with frozen(server):
            assert_interrupted(lambda: WORK[work](dataset))
            dataset.close()
        assert [batch["sample_index"].item() for batch in dataset] == list(range(120))


def test_while_a_finalizer_runs():
    with memory_file.create("test", 4096) as file:
        mapped = mapping.Mapping(file.fileno(), 4096, writable=False)
    mapped.before_unmap.append(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        del mapped
        while True:
            time.sleep(0.01)


@pytest.mark.slow
def test_while_grpc_is_first_imported(server):
    code = """
import _thread, signal, sys, graphfeed
signal.signal(signal.SIGINT, signal.default_int_handler)
once = [_thread.interrupt_main]
sys.addaudithook(lambda event, words: event == "import" and words[0] == "grpc.aio" and once and once.pop()())
dataset = graphfeed.RemoteGraphDataset(batch_size=60, transport="grpc", device="cpu", timeout=20)
try:
    list(dataset)
except KeyboardInterrupt:
    print(len(list(dataset)))
"""
    assert run(sys.executable, "-c", code, env=server.env).stdout == "2\n"


@pytest.mark.slow
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_at_every_point_of_a_pass(server, transport):
    assert int(run(sys.executable, SCRIPT, transport, 1, env=server.env).stdout) > 200


@pytest.mark.slow
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_process_ends(server, transport, is_frozen, monkeypatch):
    monkeypatch.setenv("GRAPHFEED_ADDRESS", server.address)
    command = [sys.executable, "-c", TRAINER, transport]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as trainer:
        try:
            assert trainer.stdout.readline() == "training\n"
            with frozen(server) if is_frozen else contextlib.nullcontext():
                trainer.send_signal(signal.SIGINT)
                assert trainer.wait(120) == -signal.SIGINT
            assert trainer.stderr.read().endswith("KeyboardInterrupt\n")
        finally:
            trainer.kill()
