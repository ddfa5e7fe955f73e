"""The GPU benchmark's loop, against the stand-in for `torch.cuda`. It checks what is timed, and no time."""

import importlib
from functools import partial

import torch

from support.fake_cuda import FakeCuda
from support.graphs import random_graphs, save
from support.servers import ROOT, serve_here


def test_the_consumer_adds_no_copy_and_the_clock_waits_once_in_an_epoch(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    peers, timing, training = (
        importlib.import_module(f"benchmarks.{name}") for name in ("peers", "timing", "training")
    )
    graphs = random_graphs(12)
    monkeypatch.setattr(timing, "_ROUND_SECONDS", 1e-9)
    monkeypatch.setattr(timing, "wait_for_quiet", lambda: None)
    with serve_here(save(graphs, tmp_path / "graphs.pt")) as server:
        gpu, waits = FakeCuda(monkeypatch), []
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: waits.append(len(gpu.copies)) or gpu.synchronize())
        with server.dataset(batch_size=3, device="cuda") as dataset:
            plain = partial(peers.plain, graphs, 3, True, 0)
            for contender, copies in zip(training.race_to_gpu(dataset, lambda _: plain()), (4, 4 * 5, 0)):
                gpu.copies.clear(), waits.clear()
                contender.run_epoch()
                assert waits == [copies]
        gpu.end()
