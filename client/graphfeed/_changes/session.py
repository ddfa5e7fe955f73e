"""A dataset's passes under one rank and world size, where the user's functions make the batches."""

import os
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from graphfeed_common.assumptions import WORKER_SHUTDOWN
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.methods import LAYOUT_BYTES

from .._batch.session import Counters, Session
from .._collate import Packed
from .._distributed.position import Position
from .._distributed.selection import Selection
from .._options import Settings
from .._samples import Samples, samples_of_dataset
from .._transport.column import fetch_column
from .._transport.link import Link
from .arrival import Arrival
from .maker import BatchMaker, Step

_UNMARKED_REPEATS = (
    "some batches repeat a sample, so that every rank has as many, and collate_fn gets no sample_mask to mark it. "
    'Where each sample must count once, use tail="exact" with a batch size above 1, or whole().'
)


def samples_at(link: Link, settings: Settings, indices: np.ndarray) -> Samples:
    """Those with these sample_index values."""
    known = link.describe()
    return samples_of_dataset(
        link.address, known.dataset, known.fingerprint, settings.transport, settings.timeout, indices
    )


class ChangingSession(Session):
    def __init__(self, link: Link, request: pb.StreamRequest, settings: Settings, selection: Selection) -> None:
        super().__init__(link, request)
        self._options, self._selection = settings, selection
        self._steps: pb.StepsReply | None = None
        self._maker: BatchMaker | None = None
        self._arrival = Arrival(self._warn_once)

    @property
    def steps_per_epoch(self) -> int:
        return (self._steps or self._ask(Position())).steps_per_epoch

    def batches(self, start: Position, steps: int, device: torch.device, counters: Counters) -> Iterator[Any]:
        assert self._steps
        maker, work = self._batch_maker(), _steps_of(self._steps, start)
        # A worker cannot have workers of its own. The batches are the same without them.
        workers = 0 if get_worker_info() else min(self._options.num_workers, steps - start.step)
        made = _in_workers(maker, work, workers, steps - start.step) if workers else map(maker.__getitem__, work)
        return self._deliver(self._watched(made, start, steps), device, counters)

    def batch_of(self, indices: np.ndarray, device: torch.device, counters: Counters) -> Any:
        """Of the samples with these sample_index values, outside any epoch."""
        (batch,) = self._deliver(map(self._batch_maker().__getitem__, [Step(indices, len(indices))]), device, counters)
        return batch

    def _open(self, start: Position) -> tuple[int, list[str]]:
        reply = self._ask(start)
        is_unmarked = reply.has_repeats and self._options.collate_fn is not None
        return len(reply.real) // 8, [
            *self._link.describe().warnings,
            *reply.warnings,
            *[_UNMARKED_REPEATS] * is_unmarked,
        ]

    def _ask(self, start: Position) -> pb.StepsReply:
        self._request.start.CopyFrom(start.message())
        self._request.pid = os.getpid()
        self._steps = steps = self._link.call("Steps", self._request)
        return steps

    def _batch_maker(self) -> BatchMaker:
        if not self._maker:
            known, reply = self._link.describe(), self._steps or self._ask(Position())
            source = samples_at(self._link, self._options, np.arange(known.source_samples))
            own = fetch_column(self._link, "sample_index", self._selection.indices)
            self._maker = BatchMaker(
                known.dataset, reply.rules, self._options, source, own, has_repeats=reply.has_repeats
            )
        return self._maker

    def _deliver(self, made: Iterator[Any], device: torch.device, counters: Counters) -> Iterator[Any]:
        return self._arrival.batches(_counted(made, counters), device, is_packed=self._options.collate_fn is None)


def _steps_of(reply: pb.StepsReply, start: Position) -> Iterator[Step]:
    samples, places, bounds, real = (
        np.frombuffer(each, "<i8") for each in (reply.samples, reply.places, reply.bounds, reply.real)
    )
    parts = map(slice, bounds[start.step :], bounds[start.step + 1 :])
    return (
        Step(samples[part], int(count), start.epoch, places[part]) for part, count in zip(parts, real[start.step :])
    )


def _in_workers(maker: BatchMaker, work: Iterator[Step], workers: int, count: int) -> Iterator[Any]:
    """They start anew for each pass, so they see the user's functions as this process has them now."""
    # With a generator of its own, the loader draws nothing from the trainer's.
    made = iter(
        DataLoader(maker, None, sampler=work, num_workers=workers, collate_fn=_as_it_is, generator=torch.Generator())
    )
    try:
        yield from islice(made, count - 1)
        last = next(made)
    finally:  # before the last batch: a trainer that knows our length never asks for one more
        with WORKER_SHUTDOWN.relied_on():
            made._shutdown_workers()  # type: ignore[attr-defined]
    yield last


def _as_it_is(batch: Any) -> Any:
    return batch


def _counted(made: Iterator[Any], counters: Counters) -> Iterator[Any]:
    started = perf_counter()
    for batch in made:
        counters.wait_seconds += perf_counter() - started
        counters.bytes += batch.layout[LAYOUT_BYTES] if isinstance(batch, Packed) else 0
        yield batch
        started = perf_counter()
