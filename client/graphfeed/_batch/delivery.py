"""Turns a run of raw batches into the user's batches, on the user's device."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.methods import LAYOUT_ARRAYS, LAYOUT_BYTES, LAYOUT_GRAPHS

from .._transport.base import RawBatch
from . import moving
from .arrays import Arrays
from .counters import Counters
from .cuda import Upload, uploader_for
from .devices import resolve_device as resolve_device
from .lists import compile_lists
from .tree import compile_tree, read_tree

_SMALL_SHARE = 32  # of a sampled batch


class _UnderWay(NamedTuple):
    parts: list[Any]
    lists: dict[int, Any]  # those with tensors, by their places in `parts`
    upload: Upload


class Delivery:
    def __init__(self, header: pb.StreamHeader, device: torch.device) -> None:
        self.device = device
        tree = read_tree(header)
        self._arrays, self._lists, self._build = Arrays(header.arrays), compile_lists(tree), compile_tree(tree)
        self._travellers = [number for number, on_host in enumerate(self._arrays.on_host) if not on_host]
        self._is_cpu, self._has_seeds = device.type == "cpu", header.has_seeds
        self._uploader = uploader_for(device) if device.type == "cuda" else None

    def batches(self, raws: Iterator[RawBatch], counters: Counters) -> Iterator[Any]:
        return self._a_batch_ahead(raws, counters) if self._uploader else map(self._at_once, raws)

    def batch(self, raw: RawBatch, counters: Counters) -> Any:
        """It does not wait for a copy to the GPU. The slot is held until a later one, or `close`."""
        return self._finish(self._start(raw, counters)) if self._uploader else self._at_once(raw)

    def close(self) -> None:
        if self._uploader:
            self._uploader.drain()

    def _at_once(self, raw: RawBatch) -> Any:
        if not self._is_cpu:
            staying, tensors, lists = self._sorted(raw)
            return self._with(staying, moving.moved(dict(zip(self._travellers, tensors)) | lists, self.device))
        buffer, layout, _, must_copy, followed = raw
        arrays = self._arrays
        parts: list[Any] = arrays.copies(buffer, layout) if must_copy else arrays.views(buffer, layout, followed)
        if self._has_seeds and raw.ring and not must_copy:  # or a kept label would hold a slot of a short ring
            most = layout[LAYOUT_BYTES] // _SMALL_SHARE
            parts = [each.clone() if each.numel() * each.element_size() <= most else each for each in parts]
        parts += layout[LAYOUT_GRAPHS:LAYOUT_ARRAYS]
        for number, decode in self._lists:
            parts[number] = decode(parts).value
        return self._build(parts)

    def _a_batch_ahead(self, raws: Iterator[RawBatch], counters: Counters) -> Iterator[Any]:
        started = map(lambda raw: self._start(raw, counters), raws)  # noqa: C417  (a generator would keep `raw`)
        try:
            current = next(started, None)
            while current:
                try:
                    ahead = next(started, None)
                except Exception:  # as on the CPU, an error comes after the batches before it
                    yield self._finish(current)
                    raise
                batch, current = self._finish(current), ahead
                yield batch
        finally:
            self.close()

    def _start(self, raw: RawBatch, counters: Counters) -> _UnderWay:
        assert self._uploader
        parts, tensors, lists = self._sorted(raw)
        return _UnderWay(parts, lists, self._uploader.start(tensors + moving.dense_tensors(lists), raw, counters))

    def _finish(self, batch: _UnderWay) -> Any:
        assert self._uploader
        tensors = iter(self._uploader.finish(batch.upload))
        arrived = dict(zip(self._travellers, tensors))
        return self._with(batch.parts, arrived | moving.with_tensors(batch.lists, tensors, self.device))

    def _sorted(self, raw: RawBatch) -> tuple[list[Any], list[torch.Tensor], dict[int, Any]]:
        """The parts that stay on the host; the arrays for the device, which alone need the slot; and its lists."""
        views: list[Any] = [*self._arrays.views(raw.buffer, raw.layout), *raw.layout[LAYOUT_GRAPHS:LAYOUT_ARRAYS]]
        decoded = {number: decode(views) for number, decode in self._lists}
        parts = views.copy()
        for number, on_host in enumerate(self._arrays.on_host):
            parts[number] = decoded[number].value if number in decoded else views[number].clone() if on_host else None
        lists = {number: each.value for number, each in decoded.items() if each.has_tensors}
        return parts, [views[number] for number in self._travellers], lists

    def _with(self, parts: list[Any], arrived: dict[int, Any]) -> Any:
        return self._build([arrived.get(number, part) for number, part in enumerate(parts)])
