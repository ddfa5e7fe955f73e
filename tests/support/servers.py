"""Real servers and commands for tests."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from graphfeed import GraphFeedError, RemoteGraphDataset
from graphfeed_common import ring_client
from graphfeed_common.address import Address
from graphfeed_common.load_request import LoadRequest, Source, split_lists

ROOT = Path(__file__).parents[2]
TRANSPORTS = ("shm", "grpc")


def new_address():
    return os.path.join(tempfile.mkdtemp(), "s")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def run(*command, check=True, timeout=240, env=None, **options):
    """`env` is added to ours."""
    words = list(map(str, command))
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, env=os.environ | (env or {}), **options
    )
    assert not check or done.returncode == 0, f"{words} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def data_server(*arguments, **options):
    return run("data-server", *arguments, **options)


def torchrun(script, *arguments, ranks=2):
    """The words of the command."""
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        f"--nproc-per-node={ranks}",
        script,
        *arguments,
    ]


class Served:
    address: str

    def dataset(self, *arguments, **options):
        return RemoteGraphDataset(*arguments, **{"address": self.address, "device": "cpu"} | options)

    def status(self):
        return ring_client.status(Address(self.address), 30)

    @property
    def env(self):
        return {"GRAPHFEED_ADDRESS": self.address}


class Server(Served):
    """`data-server serve` in a process of its own. As a context manager, it is ready on entry and gone on exit."""

    def __init__(self, *arguments, address=None):
        self.arguments, self.address = list(map(str, arguments)), address or new_address()
        self.log_path = Path(tempfile.mkdtemp(), "log")
        self.process = None

    def start(self, wait=True):
        with self.log_path.open("ab") as log:
            command = ["data-server", "serve", "--address", self.address, *self.arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        if wait:
            try:
                wait_until(self._is_ready, 180)
            except AssertionError:
                self.kill()
                raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    @property
    def log(self):
        return self.log_path.read_text()

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(GraphFeedError):
            return self.status().state == "ready"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def load(*sources, **options):
    """The server's load, in this process. Options are as on the command line: rule="y=pad:-100,z=list"."""
    return load_with_loader(*sources, **options)[0]


def load_with_loader(*sources, limit=None, **options):
    from graphfeed_server.load import Loader
    from graphfeed_server.progress import Progress

    options |= {name: split_lists([value]) for name, value in options.items() if type(value) is str and name != "cache"}
    request = LoadRequest(tuple(Source.parse(str(source)) for source in sources), **options)
    argv, path = sys.argv, list(sys.path)  # a Python source changes both
    try:
        return (loader := Loader(request, Progress(), limit)).load(), loader
    finally:
        sys.argv, sys.path[:] = argv, path


@contextlib.contextmanager
def serve_here(*sources, **options):
    """The real service on a real ring socket, on threads of this process. It starts at once, and has no gRPC."""
    from graphfeed_server.service.identities import Identities

    datasets, loader = load_with_loader(*sources, **options)
    with serve_loaded(*datasets, held=loader.held, identities=Identities(loader.request)) as served:
        yield served


@contextlib.contextmanager
def serve_loaded(*datasets, held=(), identities=None):
    from graphfeed_server.progress import Progress
    from graphfeed_server.service import core, holdings, ring_server, sockets, streams

    served, service = Served(), core.Core(streams.Limits(), Progress())
    served.address, served.stores = new_address(), list(datasets)
    service.identities = identities
    service.serve(holdings.Holdings(served.stores, held, Progress()))
    with sockets.listen(Address(served.address).ring_path) as listener:
        thread = threading.Thread(target=ring_server.serve_ring_socket, args=(service, listener), daemon=True)
        thread.start()
        try:
            yield served
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
