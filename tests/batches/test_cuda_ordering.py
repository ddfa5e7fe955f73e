"""The GPU path's bookkeeping, against a simulated device whose copies happen as late as CUDA allows.

This shows that a slot is held until its copy is done. It says nothing about CUDA itself; test_cuda.py does.
"""

import contextlib
import ctypes
import gc
from types import SimpleNamespace

import pytest
import torch

from graphfeed import _dataset
from support.graphs import assert_right, indices_of, random_graphs, save
from support.servers import serve_here

GRAPHS = random_graphs(400)


class LazyDevice:
    def __init__(self, can_pin):
        self.can_pin, self.pinned, self.queue, self.done, self.staged = can_pin, set(), [], 0, 0

    def copy(self, source, _device, non_blocking):
        """Keeps only the address, as a real copy does."""
        target = torch.zeros_like(source)
        size = source.numel() * source.element_size()
        self.queue.append((target, source.data_ptr(), size, None if self.can_pin else source))
        return target

    def run_to(self, end):
        for target, address, size, _ in self.queue[self.done : end]:
            ctypes.memmove(target.data_ptr(), address, size)
        self.done = max(self.done, end)

    def record_event(self):
        end = len(self.queue)
        return SimpleNamespace(query=lambda: self.done >= end, synchronize=lambda: self.run_to(end))

    def wait_event(self, _event):
        """Orders the device's own work, and does not stop the host."""

    def cudaHostRegister(self, address, _size, _flags):
        assert address not in self.pinned
        self.pinned |= {address} if self.can_pin else set()
        return 0 if self.can_pin else 2

    def cudaHostUnregister(self, address):
        self.pinned.remove(address)

    def stage(self, tensor):
        self.staged += 1
        return tensor.clone()


@pytest.mark.parametrize("can_pin", [True, False])
def test_a_slot_is_held_until_its_copy_is_done(tmp_path, monkeypatch, can_pin):
    device, zeros = LazyDevice(can_pin), torch.zeros
    monkeypatch.setattr(_dataset, "resolve_device", lambda _: torch.device("cuda", 0))
    for name in ("Stream", "current_stream", "cudart"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: device)
    for name in ("stream", "device"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "to", lambda *args, **options: device.copy(*args, **options))
    monkeypatch.setattr(torch, "zeros", lambda *args, device=None, **options: zeros(*args, **options))
    monkeypatch.setattr("graphfeed._batch.cuda._staged", device.stage)

    with serve_here(save(GRAPHS, tmp_path / "graphs.pt")) as server, server.dataset(batch_size=2) as dataset:
        abandoned = next(iter(dataset))
        batches = list(dataset)
        assert bool(device.pinned) == can_pin
        assert bool(device.staged) != can_pin
        device.run_to(len(device.queue))
    gc.collect()
    assert not device.pinned
    for batch in [abandoned, *batches]:
        assert_right(batch, GRAPHS)
    assert indices_of(batches) == list(range(len(GRAPHS)))
