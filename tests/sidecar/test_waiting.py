"""Every wait is bounded, whatever a broken server does. These servers are mocks."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from graphfeed import GraphFeedError
from graphfeed_common import deadline
from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UnavailableError
from graphfeed_protos.methods import SERVICE
from support.servers import Served, new_address
from support.sidecar import mock_ring_server

HEADER = pb.StreamHeader(steps_per_epoch=8, steps_in_leg=8, tree='{"kind": "dict", "children": []}')


def send_header(connection):
    connection.send([frames.REPLY, HEADER.SerializeToString()], 30)


def stay_silent(connection):
    connection.receive(None)


def send_heartbeats(connection):
    while True:
        connection.send([frames.HEARTBEAT], 30)
        time.sleep(0.01)


def send_one_heartbeat(connection):
    connection.send([frames.HEARTBEAT], 30)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [stay_silent],
        [send_heartbeats],
        [send_one_heartbeat],
        [send_header],
        [send_header, stay_silent],
        [send_header, send_heartbeats],
    ],
    ids=lambda steps: "-".join(step.__name__ for step in steps) or "hang_up",
)
def test_a_server_that_never_delivers_is_given_up(steps):
    with (
        mock_ring_server(lambda connection: [step(connection) for step in steps]) as server,
        pytest.raises(GraphFeedError, match="Gave up after"),
    ):
        next(iter(server.dataset(timeout=0.15)))


def test_a_grpc_server_that_sends_only_heartbeats_is_given_up():
    def stream(_request, context):
        yield pb.StreamReply(header=HEADER).SerializeToString()
        while context.is_active():
            yield b""
            time.sleep(0.01)

    handlers = {
        "Describe": grpc.unary_unary_rpc_method_handler(lambda *_: pb.Description(dataset="a").SerializeToString()),
        "Stream": grpc.unary_stream_rpc_method_handler(stream),
    }
    served = Served()
    served.address = new_address()
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_insecure_port(f"unix:{served.address}")
    server.start()
    try:
        with pytest.raises(GraphFeedError, match="Gave up after"):
            next(iter(served.dataset(timeout=0.2)))  # "auto" finds that there is no ring socket
    finally:
        server.stop(0).wait()


def test_a_server_that_comes_back_with_another_layout_is_refused():
    steps = itertools.count(8)

    def answer(connection):
        header = pb.StreamHeader(steps_per_epoch=next(steps), steps_in_leg=8, tree=HEADER.tree)
        connection.send([frames.REPLY, header.SerializeToString()], 30)

    with mock_ring_server(answer) as server, pytest.raises(GraphFeedError, match="lays out its batches otherwise"):
        next(iter(server.dataset()))


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("work_at", "gives_up_at"),
    [
        (lambda now: 0, 60),
        (lambda now: min(now, 5000), 5060),
        (lambda now: now % 40, 100),
    ],
    ids=["absent", "slow-then-stuck", "crash-loop"],
)
def test_patience_ends_one_timeout_after_the_best_progress(monkeypatch, work_at, gives_up_at):
    monkeypatch.setattr(deadline, "time", clock := Clock())

    def attempt():
        raise UnavailableError("loading", int(work_at(clock.now)))

    with pytest.raises(UnavailableError, match="Gave up after 60 s"):
        deadline.Deadline(60).retry(attempt)
    assert clock.now == pytest.approx(gives_up_at, abs=1.5)


def test_heartbeats_stretch_a_wait_to_ten_timeouts(monkeypatch):
    monkeypatch.setattr(deadline, "time", clock := Clock())
    waiting = deadline.Deadline(60)
    while waiting.remaining:
        clock.sleep(1)
        waiting.note_heartbeat()
    assert clock.now == 600
