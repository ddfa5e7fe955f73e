"""Many clients, and bad ones, on one server."""

import contextlib
import gc
import json
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

from graphfeed_common.address import Address
from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from support.graphs import assert_right, indices_of
from support.servers import TRANSPORTS, Server, run, wait_until
from support.sidecar import connect, frame_of_kind, health, raw_call, rings_mapped_by, wait_for_no_streams

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture(scope="module")
def server(source):
    with Server(source) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def bystanders(server, graphs):
    """Streams that are in mid-epoch during a test, and must finish it on the same connections."""
    gc.collect()
    wait_for_no_streams(server)
    datasets = [server.dataset(batch_size=4, transport=transport) for transport in TRANSPORTS]
    passes = [iter(dataset) for dataset in datasets]
    firsts = [next(each) for each in passes]
    streams = {stream.id for stream in server.status().streams}
    yield
    for first, rest in zip(firsts, passes):
        batches = [first, *rest]
        assert indices_of(batches) == list(range(len(graphs)))
        for batch in batches:
            assert_right(batch, graphs)
    assert streams <= {stream.id for stream in server.status().streams}
    for dataset in datasets:
        dataset.close()


@pytest.mark.slow
def test_64_streams_each_get_their_own_batches_while_health_answers(server, graphs):
    def job(number):
        whole = server.dataset(batch_size=10 + number, shuffle=True, seed=number, transport=TRANSPORTS[number % 2])
        return whole.subset(range(number, len(graphs)))

    datasets = [job(number) for number in range(64)]
    passes = [iter(dataset) for dataset in datasets]
    with ThreadPoolExecutor(64) as pool:
        firsts = list(pool.map(next, passes))
        assert len(server.status().streams) == 64 and health(server.address) == "SERVING"
        rests = list(pool.map(list, passes))
    for number, (first, rest) in enumerate(zip(firsts, rests)):
        order = torch.randperm(len(graphs) - number, generator=torch.Generator().manual_seed(number)) + number
        assert indices_of([first, *rest]) == order.tolist()
        for batch in (first, *rest):
            assert_right(batch, graphs)
        datasets[number].close()


@pytest.mark.slow
def test_10000_abandoned_passes_leak_nothing_on_either_side(server):
    grown = json.loads(run(sys.executable, SCRIPTS / "abandon.py", server.process.pid, env=server.env).stdout)
    for side in grown.values():
        assert side["descriptors"] <= 0 and side["threads"] <= 0 and side["megabytes"] < 10, grown


def test_a_stopped_or_killed_client_holds_up_nobody_and_its_memory_comes_back(server, graphs):
    wait_for_no_streams(server)
    code = f"""
import graphfeed, sys, time
datasets = [graphfeed.RemoteGraphDataset(batch_size=60, transport=each) for each in {TRANSPORTS}]
kept = [next(iter(dataset)) for dataset in datasets]
print(flush=True)
time.sleep(300)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=os.environ | server.env) as client:
        try:
            client.stdout.readline()
            client.send_signal(signal.SIGSTOP)
            wait_until(lambda: [stream.waiting_for for stream in server.status().streams] == ["trainer"] * 2)
            assert {stream.pid for stream in server.status().streams} == {client.pid}
            for transport in TRANSPORTS:
                with server.dataset(batch_size=9, transport=transport) as dataset:
                    assert indices_of(dataset) == list(range(len(graphs)))
        finally:
            client.kill()
    wait_until(lambda: not server.status().ring_bytes and not rings_mapped_by(server.process.pid))


def test_garbage_cut_off_and_oversized_frames_harm_nobody(server, bystanders):
    seeded = random.Random(0)
    bodies = [seeded.randbytes(seeded.randrange(40)) for _ in range(60)]
    bodies += [b"\x90", b"\x91" * 5000, b"\xdd\x00\x10\x00\x00" * 1000, b"\x94\x00\x01\xa6Stream\xc4\x02\xff\xff"]
    payloads = [len(body).to_bytes(4, "little") + body for body in bodies]
    payloads += [b"", b"\x05", b"\x40\x00\x00\x00cut", b"\xff" * 8, b"GET / HTTP/1.1\r\n\r\n"]
    for path in (server.address, Address(server.address).ring_path):
        for payload in payloads:
            with connect(path) as raw, contextlib.suppress(ConnectionError):
                raw.settimeout(60)
                raw.sendall(payload)
                raw.shutdown(1)
                while raw.recv(4096):
                    pass
    assert health(server.address) == "SERVING"


@pytest.mark.parametrize(
    "frame",
    [
        [frames.RELEASE, 1, [9999]],
        [frames.RELEASE, 1, [-1]],
        [frames.RELEASE, 1, [0, 0]],
        [frames.RELEASE, 1, [[0]]],
        [frames.SEEK, 1, b"\xff"],
        [frames.SEEK, 1, pb.Position(step=10**9).SerializeToString()],
        [frames.SEEK, 1, bytes(1 << 17)],
        [frames.CALL],
    ],
    ids=lambda frame: repr(frame)[:24],
)
def test_a_bad_frame_ends_only_its_own_stream(server, bystanders, frame):
    with raw_call(server, "Stream", pb.StreamRequest(batch_size=1)) as connection:
        frame_of_kind(connection, frames.BATCHES)
        with contextlib.suppress(ConnectionError):
            connection.send(frame, 30)
            connection.send([frames.RELEASE, 1, [1]], 30)  # a seek takes effect once there is a slot to fill
        assert frame_of_kind(connection, frames.ERROR)[1] == "INVALID_ARGUMENT"


def test_idle_connections_are_capped_and_lock_nobody_out(server, bystanders, graphs):
    process = psutil.Process(server.process.pid)
    before = process.num_fds()
    with contextlib.ExitStack() as stack:
        for number in range(400):
            stack.enter_context(connect(Address(server.address).ring_path)).sendall(b"\x40\x00"[: number % 3])
        with server.dataset(batch_size=60) as dataset:
            assert indices_of(dataset) == list(range(len(graphs)))
        wait_until(lambda: process.num_fds() <= before + 130, 8)  # sooner than they would time out


@pytest.mark.slow
def test_idle_grpc_connections_are_dropped_and_idle_streams_are_not(server, bystanders):
    with connect(server.address) as idle, contextlib.suppress(ConnectionResetError):
        idle.settimeout(100)  # gRPC's own default is 120 s
        while idle.recv(4096):
            pass


@pytest.mark.slow
def test_forks_during_live_streams_harm_neither_side(server, bystanders):
    done = run(sys.executable, SCRIPTS / "forks.py", env=server.env)
    assert done.stdout == "parent and 6 children are right\n"
