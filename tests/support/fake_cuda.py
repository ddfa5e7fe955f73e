"""A recording stand-in for `torch.cuda`, whose work happens as late as CUDA allows.

Its "device" tensors are on the CPU, and hold garbage until the stream that fills them has been run. It keeps the rules
that torch's source has for streams, pinned memory, the allocator and forks, and says nothing about a real GPU.
"""

import contextlib
import ctypes
import gc
import os
import sys
import weakref
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch

from graphfeed._batch import cuda, cuda_forks, pinning, shared_gpu

_GARBAGE = 0xA5
_to, _clone, _empty, _zeros = torch.Tensor.to, torch.Tensor.clone, torch.empty, torch.zeros


class Stream:
    def __init__(self, index):
        self.index, self.work, self.done = index, [], 0

    def record_event(self):
        end = len(self.work)
        return SimpleNamespace(query=lambda: self.done >= end, synchronize=lambda: self.run_to(end))

    def wait_event(self, event):
        self.work.append(event.synchronize)

    def synchronize(self):
        self.run_to(len(self.work))

    def run_to(self, end):
        while self.done < end:
            action, self.work[self.done] = self.work[self.done], None
            self.done += 1
            action()


class Copy(NamedTuple):
    """From the host to a device."""

    bytes: int
    stream: Stream
    source: str  # "ring", "pinned" or "pageable"
    blocks: bool


@dataclass(eq=False)
class Allocation:
    memory: np.ndarray
    stream: Stream
    readers: set = field(default_factory=set)
    recorded: set = field(default_factory=set)


class FakeCuda:
    def __init__(self, monkeypatch, gpus=1):
        self.gpus, self.current, self.can_register, self.can_allocate = gpus, 0, True, True
        self.copies, self.new_streams, self.registered, self.allocations, self.touched = [], [], {}, {}, set()
        self.streams = [Stream(index) for index in range(gpus)]  # each device's current one
        self.pending_error, self.started_in = None, None
        self._pinned = weakref.WeakValueDictionary()
        for name, function in {
            "is_available": lambda: True,
            "is_initialized": lambda: self.started_in == os.getpid(),
            "_lazy_init": self._start,
            "device_count": lambda: gpus,
            "current_device": lambda: self._index(None),
            "set_device": self._set_device,
            "get_device_properties": lambda index: SimpleNamespace(uuid=f"GPU-{index}"),
            "device": self._on_device,
            "Stream": self._new_stream,
            "stream": self._on_stream,
            "current_stream": lambda device=None: self.streams[self._index(device)],
            "synchronize": lambda device=None: self.synchronize(),
            "cudart": lambda: self,
        }.items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(torch.Tensor, "to", lambda *words, **options: self._to(*words, **options))
        monkeypatch.setattr(torch.Tensor, "clone", lambda *words, **options: self._clone(*words, **options))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, to: self.of(tensor).recorded.add(to))
        monkeypatch.setattr(torch, "empty", self._empty)
        monkeypatch.setattr(torch, "zeros", self._zeros)
        # What graphfeed does once in a process.
        monkeypatch.setattr(cuda, "_uploaders", {})
        monkeypatch.setattr(pinning, "_has_warned", False)
        monkeypatch.setattr(shared_gpu, "_has_warned", False)
        monkeypatch.setattr(shared_gpu, "_checked", set())
        monkeypatch.setattr(cuda_forks, "_explanation", "")
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def of(self, tensor):
        """Its allocation, or None if it is on the host."""
        dense = tensor if tensor.layout == torch.strided else tensor._values() if tensor.is_sparse else tensor.values()
        return self.allocations.get(dense.untyped_storage().data_ptr())

    def synchronize(self):
        """The trainer's streams first, so that one that does not wait for a copy reads garbage."""
        for stream in self.streams + self.new_streams:
            stream.synchronize()

    def end(self):
        """Before the real torch.cuda is back, which could not unpin what this has pinned."""
        for uploader in cuda._uploaders.values():
            uploader.drain()
        if self.registered:
            gc.collect()

    def cudaHostRegister(self, address, size, _flags):
        assert address not in self.registered
        self.touched.add(self.current)
        if not self.can_register:
            self.pending_error = "CUDA error: out of memory"
            return 2
        self.registered[address] = size
        return 0

    def cudaHostUnregister(self, address):
        del self.registered[address]
        return 0

    def _start(self):
        if self.started_in not in (None, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        self.started_in = os.getpid()

    def _index(self, device):
        torch.cuda._lazy_init()
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return self.current if index is None else index

    def _set_device(self, device):
        self.current = self._index(device)

    @contextlib.contextmanager
    def _on_device(self, device):
        before, self.current = self.current, self._index(device)
        try:
            yield
        finally:
            self.current = before

    def _new_stream(self, device=None):
        self.new_streams.append(stream := Stream(self._index(device)))
        return stream

    @contextlib.contextmanager
    def _on_stream(self, stream):
        before, self.streams[stream.index] = self.streams[stream.index], stream
        try:
            yield
        finally:
            self.streams[stream.index] = before
            self.touched.add(self.current)  # torch selects that device anew

    def _allocate(self, like, stream):
        memory = np.full(like.numel() * like.element_size() + 16, _GARBAGE, np.uint8)
        allocation, handle = Allocation(memory, stream), memory[: -16 if like.numel() else None]
        self.allocations[memory.ctypes.data] = allocation
        self.touched.add(stream.index)
        weakref.finalize(handle, self._free, allocation).atexit = False
        return allocation, _over(handle, torch.empty_like(like, device="meta"))

    def _free(self, allocation):
        """Its own stream may use it again at once, unless the allocator was told of the others that read it."""
        del self.allocations[allocation.memory.ctypes.data]
        if allocation.readers - allocation.recorded - {allocation.stream}:
            allocation.stream.work.append(lambda: allocation.memory.fill(_GARBAGE))

    def _to(self, tensor, device=None, *words, non_blocking=False, **options):
        if not isinstance(device, torch.device | str) or torch.device(device).type != "cuda":
            return _to(tensor, *[device] * (device is not None), *words, non_blocking=non_blocking, **options)
        if self.of(tensor):
            return tensor
        stream, address = self.streams[self._index(device)], tensor.data_ptr()
        size, owner = tensor.numel() * tensor.element_size(), self._pinned.get(tensor.untyped_storage().data_ptr())
        in_ring = any(0 <= address - start <= length - size for start, length in self.registered.items())
        source = "ring" if in_ring else "pageable" if owner is None else "pinned"
        self.copies.append(Copy(size, stream, source, not non_blocking or source == "pageable"))
        allocation, target = self._allocate(tensor, stream)
        if self.copies[-1].blocks:
            stream.synchronize()
            return target.copy_(tensor)
        assert tensor.is_contiguous()
        # It keeps only the address, as a real copy does. torch guards what it has pinned itself.
        stream.work.append(lambda: (owner, ctypes.memmove(allocation.memory.ctypes.data, address, size)))
        return target

    def _clone(self, tensor, **options):
        if tensor.layout != torch.strided or not (source := self.of(tensor)):
            return _clone(tensor, **options)
        stream = self.streams[source.stream.index]
        source.readers.add(stream)
        allocation, target = self._allocate(tensor, stream)
        into, out_of = _over(allocation.memory, target), _over(source.memory, tensor)
        stream.work.append(lambda: into.copy_(out_of))
        return target

    def _empty(self, *shape, pin_memory=False, **options):
        if not pin_memory:
            return _empty(*shape, **options)
        self.touched.add(self._index(None))
        if not self.can_allocate:
            raise RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported")
        memory = _empty(*shape, **options).numpy()
        self._pinned[memory.ctypes.data] = memory
        return torch.from_numpy(memory)

    def _zeros(self, *shape, device=None, **options):
        """A kernel, at which an earlier failure surfaces."""
        if device is None or torch.device(device).type != "cuda":
            return _zeros(*shape, device=device, **options)
        error, self.pending_error = self.pending_error, None
        if error:
            raise RuntimeError(error)
        return _zeros(*shape, **options)


def _over(memory, like):
    storage = torch.from_numpy(memory).untyped_storage()
    return _empty(0, dtype=like.dtype).set_(storage, like.storage_offset(), like.shape, like.stride())
