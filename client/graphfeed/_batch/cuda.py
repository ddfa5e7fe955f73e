"""The GPU path: one copy from pinned memory for each batch, on a side stream.

The trainer's stream then cuts that block into tensors with memory of their own. Views of the block would share a
version counter, be saved whole, and let a kept label keep all the features. And with storages over parts of it,
`record_stream` would silently do nothing.

torch guards only its own pinned allocations against reuse during a copy. So a slot of the ring, which we pin
ourselves, is held here until the event after its copy has passed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .._transport.base import RawBatch
from . import pinning
from .counters import Counters

_ALIGNMENT = 16  # of the widest dtype
_MOST_IN_FLIGHT = 1  # when the next slot is asked for; the ring always keeps two
_uploaders: dict[torch.device, "Uploader"] = {}


class _Place(NamedTuple):
    start: int  # in the block's bytes
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]

    def within(self, block: torch.Tensor) -> torch.Tensor:
        typed = block.view(self.dtype)
        return typed.as_strided(self.shape, self.strides, self.start // typed.element_size())


class Upload(NamedTuple):
    block: torch.Tensor  # on the device
    places: list[_Place]
    copied: torch.cuda.Event


class Uploader:
    """All datasets and views share one for each device: torch keeps freed memory apart for each stream."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._in_flight: dict[int, tuple[torch.cuda.Event, np.ndarray]] = {}

    def start(self, tensors: list[torch.Tensor], raw: RawBatch | None, counters: Counters) -> Upload:
        """Of dense tensors on the CPU, some of which may lie in `raw`. `finish` gives them on the device."""
        found = _in_buffer(tensors, raw.buffer) if raw and raw.ring else None
        if raw and raw.ring and found and pinning.pin(raw.ring, self._device):
            upload = self._copy(*found, is_pinned=True)
            self._in_flight[id(raw.buffer)] = upload.copied, raw.buffer
        else:
            places, size = _one_after_another(tensors)
            pinned = pinning.allocate(size, self._device)
            block = torch.empty(size, dtype=torch.uint8, device="cpu") if pinned is None else pinned
            for place, tensor in zip(places, tensors):
                place.within(block).copy_(tensor)
            counters.unpinned_batches += found is not None or pinned is None
            upload = self._copy(block, places, is_pinned=pinned is not None)
        self.drain(_MOST_IN_FLIGHT)
        return upload

    def finish(self, upload: Upload) -> list[torch.Tensor]:
        """They belong to the current stream, as those from `.to(device)` would."""
        current = torch.cuda.current_stream(self._device)
        current.wait_event(upload.copied)
        upload.block.record_stream(current)  # or the side stream could reuse its memory too soon
        return [place.within(upload.block).clone() for place in upload.places]

    def drain(self, keep: int = 0) -> None:
        """Lets go of the slots whose copies are done, and waits until no more than `keep` are left."""
        for key, entry in self._in_flight.copy().items():
            if not entry[0].query():
                if len(self._in_flight) <= keep:
                    return
                entry[0].synchronize()
            self._in_flight.pop(key, None)

    def _copy(self, block: torch.Tensor, places: list[_Place], *, is_pinned: bool) -> Upload:
        # Without the first, leaving the second selects the current device anew, which makes a context there.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            return Upload(block.to(self._device, non_blocking=is_pinned), places, self._stream.record_event())


def uploader_for(device: torch.device) -> Uploader:
    return _uploaders.get(device) or _uploaders.setdefault(device, Uploader(device))


def _in_buffer(tensors: list[torch.Tensor], buffer: np.ndarray) -> tuple[torch.Tensor, list[_Place]] | None:
    """The start of the buffer as a block, if it holds all the tensors."""
    address, places, size = buffer.__array_interface__["data"][0], [], _ALIGNMENT
    for tensor in tensors:
        start = tensor.data_ptr() - address if tensor.numel() else 0
        size = max(size, start + _room(tensor))
        if start < 0 or start % _ALIGNMENT or size > len(buffer) or not tensor.is_contiguous():
            return None
        places.append(_Place(start, tensor.dtype, tensor.shape, tensor.stride()))
    return torch.from_numpy(buffer[:size]), places


def _one_after_another(tensors: list[torch.Tensor]) -> tuple[list[_Place], int]:
    places, size = [], 0
    for tensor in tensors:
        like = (
            tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
        )  # as `.to` would lay it out
        places.append(_Place(size, tensor.dtype, tensor.shape, like.stride()))
        size += _room(tensor)
    return places, max(size, _ALIGNMENT)


def _room(tensor: torch.Tensor) -> int:
    size = tensor.numel() * tensor.element_size()
    return size + -size % _ALIGNMENT
