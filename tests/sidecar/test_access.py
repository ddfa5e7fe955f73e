"""Limits, versions and permissions, and what the server shows of itself."""

import contextlib
import json
import os
import resource
import socket
import sys
import tempfile
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from graphfeed import GraphFeedError
from graphfeed._transport import link
from graphfeed_common.address import Address
from graphfeed_protos import PROTOCOL_VERSION, frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_server.service import streams
from support.graphs import indices_of
from support.servers import TRANSPORTS, Server, data_server, run, wait_until
from support.sidecar import connect, lacking, program, raw_call, wait_for_no_streams

both_transports = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture(scope="module")
def limited(source):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    limits = ["--max-streams=2", "--max-ring-memory=2M", "--max-request-size=64K"]
    with Server(source, *limits, f"--metrics={metrics}") as server:
        server.metrics = metrics
        yield server


@pytest.fixture
def server(limited):
    wait_for_no_streams(limited)
    return limited


@both_transports
def test_a_stream_past_the_limit_is_refused_until_another_closes(server, transport):
    with contextlib.ExitStack() as stack:
        first, second, third = (stack.enter_context(server.dataset(transport=transport)) for _ in range(3))
        next(iter(first)), next(iter(second))
        with pytest.raises(GraphFeedError, match=r"2 streams open.*--max-streams"):
            next(iter(third))
        second.close()
        assert [next(iter(third))["sample_index"].item() for _ in range(5)] == [0] * 5


@both_transports
def test_too_large_a_batch_or_request_is_refused_by_its_flag(server, transport):
    dataset = server.dataset(batch_size=50_000, transport=transport)
    with pytest.raises(GraphFeedError, match="--max-ring-memory"):
        next(iter(dataset.weighted([1.0] * 120, 50_000)))
    request = pb.StreamRequest(batch_size=1, subset=bytes(1 << 20))
    with pytest.raises(GraphFeedError, match="--max-request-size"):
        link.Link(None, server.address, transport, 60).call("Plan", request)


@both_transports
def test_a_newer_client_is_told_to_upgrade_the_server(server, transport, monkeypatch):
    monkeypatch.setattr(link, "PROTOCOL_VERSION", PROTOCOL_VERSION + 1)
    with pytest.raises(GraphFeedError, match="Upgrade graphfeed on the server side"):
        len(server.dataset(transport=transport))


@pytest.mark.parametrize(("difference", "side"), [(-1, "client"), (1, "server")])
def test_the_ring_socket_names_the_side_to_upgrade_before_it_reads_the_call(server, difference, side):
    with raw_call(server, "NotInvented", pb.StatusRequest(), PROTOCOL_VERSION + difference) as connection:
        kind, _, text, _ = connection.receive(30)
    assert kind == frames.ERROR and f"Upgrade graphfeed on the {side} side" in text


def test_status_and_metrics_show_each_stream(server, graphs):
    with server.dataset(batch_size=5, rank=1, world_size=3) as dataset:
        list(dataset)
        wait_until(lambda: server.status().streams[0].waiting_for == "trainer")
        table = data_server("status", env=server.env).stdout
        shown = json.loads(data_server("status", "--json", "--address", f"unix:{server.address}").stdout)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{server.metrics}") as reply:
            families = text_string_to_metric_families(reply.read().decode())
    metrics = {sample.name: sample for family in families for sample in family.samples}
    assert table.startswith("ready at") and table.split("\n")[-2].split()[:4] == [
        "train",
        "1/3",
        str(os.getpid()),
        "shm",
    ]
    (stream,) = shown["streams"]
    assert shown["ready"] and shown["datasets"][0]["num_samples"] == len(graphs) and shown["resident_bytes"] > 0
    assert (stream["rank"], stream["world_size"], stream["waiting_for"]) == (1, 3, "trainer")
    assert metrics["graphfeed_ready"].value == metrics["graphfeed_streams"].value == 1
    assert metrics["graphfeed_dataset_samples"].value == len(graphs)
    assert metrics["graphfeed_stream_batches_total"].labels["rank"] == "1"
    assert metrics["graphfeed_batches_total"].value >= metrics["graphfeed_stream_batches_total"].value >= 8


def test_a_stream_waits_for_the_server_unless_it_idles(monkeypatch):
    monkeypatch.setattr(streams, "time", clock := SimpleNamespace(monotonic=lambda: 100.0))
    stream = streams.Stream(pb.StreamStatus())
    stream.sent(0, 50, 50, 0)
    clock.monotonic = lambda: 110.0
    assert (stream.status().waiting_for, stream.status().batches_per_second) == ("server", 5)
    stream.begin_wait()
    clock.monotonic = lambda: 120.0
    assert (stream.status().waiting_for, stream.status().batches_per_second) == ("trainer", 0)


def test_status_without_a_server_fails_in_either_form():
    done = data_server("status", "--json", "--wait", "0.2", check=False)
    assert done.returncode == 1 and json.loads(done.stdout)["state"] == "absent"
    assert done.stderr.startswith("No server is running")


def test_grpcurl_finds_the_service_by_reflection(server):
    def grpcurl(*words):
        return run(program("grpcurl"), "-plaintext", f"unix://{server.address}", *words).stdout

    assert {"graphfeed.v1.DataServer", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert json.loads(grpcurl("graphfeed.v1.DataServer/Describe"))["numSamples"] == "120"


def test_neither_side_imports_the_others_libraries(server):
    code = f"""
import graphfeed, sys
for transport in {TRANSPORTS}:
    assert "grpc" not in sys.modules
    next(iter(graphfeed.RemoteGraphDataset(transport=transport)))
print({{"graphfeed_server", "numba", "torch_geometric"}} & sys.modules.keys())
"""
    done = run(sys.executable, "-c", code, env=server.env)
    assert (done.stdout, done.stderr) == ("set()\n", "")
    libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "llvmlite" in libraries and "libtorch" not in libraries


@pytest.mark.slow
def test_another_user_gets_in_only_by_socket_mode(source):
    if os.getuid():
        lacking("root, to become another user")
    code = f"""
import graphfeed, graphfeed._transport.over_grpc, os, sys
def count(address, transport):
    try:
        return len(list(graphfeed.RemoteGraphDataset(batch_size=60, address=address, transport=transport)))
    except graphfeed.GraphFeedError as error:
        return "--socket-mode" in str(error) and "refused"
count(sys.argv[1], "shm")  # imports all that it needs while it can still read it
os.setgid(54321), os.setuid(54321)
print(*(count(address, transport) for address in sys.argv[1:] for transport in {TRANSPORTS}))
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        with (
            Server(source, address=f"{folder}/own") as own,
            Server(source, "--socket-mode=666", address=f"{folder}/open") as shared,
        ):
            assert run(sys.executable, "-c", code, own.address, shared.address).stdout == "refused refused 2 2\n"


@pytest.mark.slow
def test_twenty_datasets_serve_under_256_descriptors_and_running_out_is_survived(source, graphs):
    server = Server(*(f"d{number}={source}" for number in range(20))).start(wait=False)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    code = f"""
import graphfeed, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
datasets = [graphfeed.RemoteGraphDataset(f"d{{n}}", 8, transport=each) for n in range(20) for each in {TRANSPORTS}]
print(sum(len(batch["sample_index"]) for epoch in [list(dataset) for dataset in datasets] for batch in epoch))
"""
    try:
        assert int(run(sys.executable, "-c", code, env=server.env).stdout) == 40 * len(graphs)
        wait_for_no_streams(server)
        resource.prlimit(
            server.process.pid, resource.RLIMIT_NOFILE, (psutil.Process(server.process.pid).num_fds() + 8, 256)
        )
        with contextlib.ExitStack() as stack:
            for path in [Address(server.address).ring_path, server.address] * 30:
                stack.enter_context(connect(path))
            wait_until(lambda: "cannot take a connection" in server.log)
        for transport in TRANSPORTS:
            assert indices_of(server.dataset("d7", 60, transport=transport)) == list(range(len(graphs)))
    finally:
        assert server.stop() == 0
