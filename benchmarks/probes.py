"""Measurements that need a fresh process. Each prints JSON, and then lives until its stdin closes."""

import contextlib
import inspect
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def probe(name: str, *arguments: object, module: str = "probes") -> Iterator["Probe"]:
    command = [sys.executable, "-m", f"benchmarks.{module}", name, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Probe(process)


class Probe:
    def __init__(self, process: Any) -> None:
        self.pid, self._process = process.pid, process

    def answer(self) -> Any:
        return json.loads(self._process.stdout.readline())

    def ask(self) -> Any:
        print(file=self._process.stdin, flush=True)
        return self.answer()


def _say(answer: Any) -> None:
    print(json.dumps(answer), flush=True)


def _memory(key: str = "VmRSS") -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def torch_load(path: str) -> None:
    import torch

    bare, started = _memory(), time.perf_counter()
    _graphs = torch.load(path)
    _say({"seconds": time.perf_counter() - started, "added": _memory() - bare})
    sys.stdin.read()


def rank(address: str, number: str, world_size: str) -> None:
    import torch  # noqa: F401

    bare = _memory()
    from graphfeed import RemoteGraphDataset

    place = {"rank": int(number), "world_size": int(world_size)}
    dataset = RemoteGraphDataset(batch_size=1024, shuffle=True, address=address, device="cpu", **place)
    for _ in range(2):
        for batch in dataset:
            for key in ("x", "edge_index", "y", "batch"):
                batch[key].numpy().max()  # every page of the ring counts
    _say({"added": _memory() - bare})
    sys.stdin.read()


def own_dataset(way: str, path: str, workload_name: str, address: str, number: str) -> None:
    import torch
    from torch.utils.data import DistributedSampler

    import graphfeed

    from . import peers
    from .own_code import EPOCHS, RANKS, WORKERS, Own
    from .workloads import WORKLOADS

    torch.set_num_threads(1)
    os.environ["GRAPHFEED_ADDRESS"] = address
    workload = WORKLOADS[workload_name]
    if way == "bare":
        graphs = workload.times(64).flat().graphs() * (workload.count // 64)
    else:
        graphs = (torch if way == "torch" else graphfeed).load(path, map_location="cpu")
    sampler = DistributedSampler(graphs, RANKS, int(number))
    loader = peers.plain(Own(graphs), workload.batch_size, False, WORKERS, sampler=sampler)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for _ in loader:
            pass
    _say({})
    sys.stdin.read()
    del loader  # ends its workers


def own_rates(way: str, path: str, workload_name: str, workers: str) -> None:
    """Answers each line with the rate of one round."""
    import torch

    import graphfeed

    from . import peers
    from .own_code import Own
    from .timing import Contender
    from .workloads import WORKLOADS

    torch.set_num_threads(1)
    workload = WORKLOADS[workload_name]
    graphs = graphfeed.load(path, map_location="cpu") if way == "graphfeed" else workload.flat().graphs()
    contender = Contender(peers.plain(Own(graphs), workload.batch_size, True, int(workers)))
    _say(contender.run_round())
    for _ in sys.stdin:
        _say(contender.run_round())
    del contender  # ends its workers


def _load(source: str) -> Any:
    from graphfeed_common.load_request import LoadRequest, Source
    from graphfeed_server.load import Loader
    from graphfeed_server.progress import Progress

    return Loader(LoadRequest((Source.parse(source),)), Progress()).load()


def load(warm_up: str, source: str) -> None:
    _load(warm_up)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    bare, started = _memory(), time.perf_counter()
    (store,) = _load(source)
    _say({"seconds": time.perf_counter() - started, "peak": _memory("VmHWM") - bare, "bytes": store.nbytes})


def outside_the_kernel(source: str, address: str) -> None:
    """Serves, and answers each line with the CPU time so far that was not spent in the kernel's own code."""
    from graphfeed_common.address import Address
    from graphfeed_server.collate import kernel
    from graphfeed_server.progress import Progress
    from graphfeed_server.service import core, holdings, ring_server, sockets, streams

    collate_steps, inside = kernel.collate_steps, 0.0
    count = list(inspect.signature(collate_steps.py_func).parameters).index("count")

    def timed(*arguments: Any) -> int:
        nonlocal inside
        # Passing the arguments holds the GIL, so a call for no steps is left on the bill.
        collate_steps(*arguments[:count], 0, *arguments[count + 1 :])
        started = time.thread_time()
        done = collate_steps(*arguments)
        inside += time.thread_time() - started
        return done

    kernel.collate_steps = timed
    service = core.Core(streams.Limits(), Progress())
    service.serve(holdings.Holdings(_load(source), [], Progress()))
    listener = sockets.listen(Address(address).ring_path)
    threading.Thread(target=ring_server.serve_ring_socket, args=(service, listener), daemon=True).start()
    for _ in sys.stdin:
        _say({"outside": time.process_time() - inside, "inside": inside})


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    os._exit(0)  # freeing millions of tensors takes seconds
