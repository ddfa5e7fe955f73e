"""Turns a run of raw batches into the user's batches, on the user's device."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import get_worker_info

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError
from graphfeed_protos.methods import LAYOUT_ARRAYS, LAYOUT_GRAPHS

from .._transport.base import RawBatch
from .arrays import Arrays
from .cuda import CudaFeeder
from .tree import compile_tree, read_tree


def resolve_device(wanted: torch.device | str | int | None) -> torch.device:
    """The current GPU, and not LOCAL_RANK's: two ranks may share one."""
    in_worker = get_worker_info() is not None
    if wanted in ("auto", None):
        wanted = "cuda" if wanted and not in_worker and torch.cuda.is_available() else "cpu"
    device = torch.device("cuda", wanted) if isinstance(wanted, int) else torch.device(wanted)
    if device.type != "cuda":
        return device
    if in_worker:
        raise UsageError("A loader's worker may not use CUDA. Use num_workers=0: the server has done the work already.")
    if not torch.cuda.is_available():
        raise UsageError(f'device is {device}, but this torch finds no GPU. Use device="auto" or "cpu".')
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


class Delivery:
    def __init__(self, header: pb.StreamHeader, device: torch.device) -> None:
        self.device = device
        self._arrays = Arrays(header.arrays)
        self._build = compile_tree(read_tree(header), device)
        self._feeder = CudaFeeder(self._arrays, device) if device.type == "cuda" else None

    def batches(self, raws: Iterator[RawBatch]) -> Iterator[Any]:
        return self._a_batch_ahead(self._feeder, raws) if self._feeder else map(self._at_once, raws)

    def _at_once(self, raw: RawBatch) -> Any:
        buffer, layout, _, must_copy, followed = raw
        arrays = self._arrays
        parts: list[Any] = arrays.copies(buffer, layout) if must_copy else arrays.views(buffer, layout, followed)
        if self.device.type != "cpu":
            parts = [
                part.clone() if stays else part.to(self.device) for part, stays in zip(parts, self._arrays.on_host)
            ]
        return self._build(parts + layout[LAYOUT_GRAPHS:LAYOUT_ARRAYS])

    def _a_batch_ahead(self, feeder: CudaFeeder, raws: Iterator[RawBatch]) -> Iterator[Any]:
        uploads = map(lambda raw: (feeder.upload(raw), raw.layout[LAYOUT_GRAPHS:LAYOUT_ARRAYS]), raws)  # noqa: C417
        try:
            current = next(uploads, None)
            while current:
                ahead = next(uploads, None)
                yield self._build(feeder.finish(current[0]) + current[1])
                current = ahead
        finally:
            feeder.drain()
