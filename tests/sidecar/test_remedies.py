"""Each test meets a message about limits, sockets or addresses, does what it says, and then gets its batches."""

import contextlib
import resource
import sys
import tempfile

import psutil
import pytest

import graphfeed
from graphfeed import GraphFeedError
from graphfeed_common.address import Address, private_folder
from graphfeed_protos import PROTOCOL_VERSION, frames
from graphfeed_protos import graphfeed_pb2 as pb
from support.graphs import indices_of
from support.servers import TRANSPORTS, Server, data_server, new_address, run
from support.sidecar import connect, frame_of_kind, wait_for_no_streams

ALL = list(range(120))


def three_streams(dataset):
    with contextlib.ExitStack() as stack:
        return [next(iter(stack.enter_context(dataset.options())))["batch_size"] for _ in range(3)] == [1] * 3


def large_batch(dataset):
    with dataset.weighted([1] * 120, 20_000).options(batch_size=20_000) as view:
        return next(iter(view))["batch_size"] == 20_000


def large_request(dataset):
    with dataset.subset(ALL * 5000) as view:  # over gRPC's own default of 4 MiB
        return next(iter(view))["batch_size"] == 1


USES = {"--max-streams": three_streams, "--max-ring-memory": large_batch, "--max-request-size": large_request}


@pytest.fixture(scope="module")
def tight(source):
    with Server(source, "--max-streams=2", "--max-ring-memory=2M", "--max-request-size=64K") as server:
        yield server


@pytest.fixture(scope="module")
def raised(source):
    with Server(source, "--max-streams=3", "--max-ring-memory=200M", "--max-request-size=5M") as server:
        yield server


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("flag", USES)
def test_raising_the_limit_that_is_named(tight, raised, flag, transport):
    for server in (tight, raised):
        wait_for_no_streams(server)
    with pytest.raises(GraphFeedError, match=flag):
        USES[flag](tight.dataset(transport=transport))
    assert USES[flag](raised.dataset(transport=transport))


@pytest.mark.slow
def test_choosing_another_address_and_pointing_the_variable_at_it(source, tight, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for address in (tight.address, tmp_path / "file", tmp_path / "file/s"):
        assert "--address" in data_server("serve", source, "--address", address, check=False).stderr
    monkeypatch.setenv("GRAPHFEED_ADDRESS", address := new_address())
    with pytest.raises(GraphFeedError, match=r"`data-server serve SOURCE`.*GRAPHFEED_ADDRESS"):
        len(graphfeed.RemoteGraphDataset(timeout=0.1))
    with Server(source, address=address):
        assert indices_of(graphfeed.RemoteGraphDataset(batch_size=60)) == ALL


def test_raising_a_trainers_descriptor_limit(raised):
    limits, dataset = resource.getrlimit(resource.RLIMIT_NOFILE), raised.dataset(batch_size=60, timeout=5)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(GraphFeedError, match="`ulimit -n`"):
            list(dataset)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    with dataset:
        assert indices_of(dataset) == ALL


def test_raising_a_servers_descriptor_limit(raised):
    server = psutil.Process(raised.process.pid)
    limits = server.rlimit(resource.RLIMIT_NOFILE)
    wait_for_no_streams(raised)
    with connect(Address(raised.address).ring_path) as accepted:
        raised.status()  # connections are accepted in turn
        server.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            call, request = frames.FrameSocket(accepted), pb.StreamRequest(batch_size=60).SerializeToString()
            call.send([frames.CALL, PROTOCOL_VERSION, "Stream", request], 30)
            assert "`ulimit -Hn`" in frame_of_kind(call, frames.ERROR)[2]
        finally:
            server.rlimit(resource.RLIMIT_NOFILE, limits)
    with raised.dataset(batch_size=60) as dataset:
        assert indices_of(dataset) == ALL


def test_setting_tmpdir_where_the_private_folder_is_not_private(source, monkeypatch):
    with tempfile.TemporaryDirectory() as shared, tempfile.TemporaryDirectory() as other:
        monkeypatch.setattr(tempfile, "tempdir", shared)
        private_folder().chmod(0o777)
        assert "set TMPDIR" in data_server("run", source, "--", "true", env={"TMPDIR": shared}, check=False).stderr
        assert other in data_server("run", source, "--", "data-server", "status", env={"TMPDIR": other}).stdout


@pytest.mark.slow
def test_guarding_a_launch_in_a_script_that_is_its_own_source(tmp_path):
    script, head = tmp_path / "train.py", "import graphfeed\nsamples = [{'y': 7}]\n"
    body = "graphfeed.launch(__file__ + ':samples'); print(graphfeed.RemoteGraphDataset().column('y'))"
    script.write_text(head + body)
    assert 'under `if __name__ == "__main__":`' in data_server("inspect", f"{script}:samples", check=False).stderr
    script.write_text(f'{head}if __name__ == "__main__":\n    {body}')
    assert run(sys.executable, script).stdout == "[7]\n"


@pytest.mark.slow
def test_a_larger_timeout_or_serve_for_a_load_that_stalls(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(1)\nsamples = [{'y': 7}]")
    source = f"{tmp_path}/slow.py:samples"
    with pytest.raises(GraphFeedError, match=r"larger timeout=.*`data-server serve`"):
        graphfeed.launch(source, timeout=0.2)
    with graphfeed.launch(source, timeout=120), Server(source) as server:
        assert len(graphfeed.RemoteGraphDataset()) == len(server.dataset()) == 1
