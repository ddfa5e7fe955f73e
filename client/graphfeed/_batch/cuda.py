"""The GPU path: pinned memory, a side stream, and a batch ahead.

torch guards only its own pinned allocations against reuse during a copy. So a slot of the ring, which we pin
ourselves, is held here until the event after its copies has passed.
"""

import contextlib
import weakref
from collections import deque
from functools import partial

import numpy as np
import torch

from graphfeed_common.mapping import Mapping

from .._transport.base import RawBatch
from .arrays import Arrays

_PORTABLE = 1  # cudaHostRegisterPortable
_MOST_IN_FLIGHT = 1  # when the next slot is asked for; the ring always keeps two
_is_pinned: "weakref.WeakKeyDictionary[Mapping, bool]" = weakref.WeakKeyDictionary()

Upload = tuple[list[torch.Tensor], torch.cuda.Event]


class CudaFeeder:
    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self._arrays, self._device = arrays, device
        self._stream = torch.cuda.Stream(device)
        self._in_flight: deque[tuple[torch.cuda.Event, np.ndarray]] = deque()

    def upload(self, raw: RawBatch) -> Upload:
        """Starts the copies. `finish` makes the tensors safe to use."""
        is_pinned = raw.ring is not None and self._pin(raw.ring)
        tensors = self._arrays.views(raw.buffer, raw.layout)
        with torch.cuda.stream(self._stream):
            for number, on_host in enumerate(self._arrays.on_host):
                if on_host:
                    tensors[number] = tensors[number].clone()
                else:
                    source = tensors[number] if is_pinned else _staged(tensors[number])
                    tensors[number] = source.to(self._device, non_blocking=True)
            copied = self._stream.record_event()
        if is_pinned:
            self._in_flight.append((copied, raw.buffer))
        self.drain(_MOST_IN_FLIGHT)
        return tensors, copied

    def finish(self, upload: Upload) -> list[torch.Tensor]:
        tensors, copied = upload
        current = torch.cuda.current_stream(self._device)
        current.wait_event(copied)
        for tensor in tensors:
            if tensor.is_cuda:
                tensor.record_stream(current)  # or the side stream could reuse its memory too soon
        return tensors

    def drain(self, keep: int = 0) -> None:
        """Lets go of the slots whose copies are done, and waits until no more than `keep` are left."""
        while self._in_flight and (len(self._in_flight) > keep or self._in_flight[0][0].query()):
            self._in_flight[0][0].synchronize()
            self._in_flight.popleft()

    def _pin(self, ring: Mapping) -> bool:
        if ring not in _is_pinned:
            with torch.cuda.device(self._device):
                runtime = torch.cuda.cudart()
                _is_pinned[ring] = int(runtime.cudaHostRegister(ring.address, ring.size, _PORTABLE)) == 0
                if _is_pinned[ring]:
                    ring.before_unmap.append(partial(_unpin, ring.address, self._device))
                else:  # the failure would surface at the user's next kernel, so let it surface at one of ours
                    with contextlib.suppress(RuntimeError):
                        torch.zeros(1, device=self._device).add_(1)
        return _is_pinned[ring]


def _staged(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def _unpin(address: int, device: torch.device) -> None:
    """Unmapping without this makes a later registration at the same address fail."""
    with contextlib.suppress(RuntimeError), torch.cuda.device(device):  # a forked child has no CUDA
        torch.cuda.cudart().cudaHostUnregister(address)
