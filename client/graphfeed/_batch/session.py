"""A dataset's stream under one rank and world size."""

import warnings
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from time import perf_counter
from typing import Any, TypeVar

import torch
from torch.utils.data import get_worker_info

from graphfeed_common.rank_settings import shared_settings
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError
from graphfeed_protos.methods import LAYOUT_BYTES

from .._distributed import peers, ranks
from .._distributed.position import Position
from .._integrations.callers import callers
from .._transport.base import RawBatch
from .._transport.link import Link, too_old_for_sampling
from .counters import Counters as Counters  # released pickles look for it here
from .delivery import Delivery

T = TypeVar("T")
_FEWEST_STEPS_WATCHED = 6  # in a shorter epoch, a rank that fetches ahead is at its middle before the others begin


def warn(dataset: str, messages: Any) -> None:
    """At the line that has called graphfeed."""
    for message in messages:
        own = takewhile(lambda caller: caller[0].startswith("graphfeed."), callers())
        warnings.warn(f"graphfeed, dataset {dataset}: {message}", stacklevel=len(list(own)) + 1)


class Session:
    def __init__(self, link: Link, request: pb.StreamRequest) -> None:
        self.place = (request.rank, request.world_size)
        self._link, self._request = link, request
        self._settings = shared_settings(request)
        self._header: pb.StreamHeader | None = None
        self._delivery: Delivery | None = None
        self._watch: peers.EpochWatch | None = None
        self._is_announced = False
        self._warned: set[str] = set()

    @property
    def steps_per_epoch(self) -> int:
        self._header = self._header or self._checked(self._link.call("Plan", self._request))
        return self._header.steps_per_epoch

    def begin(self, start: Position) -> int:
        """Returns the steps in `start`'s leg of its epoch."""
        description = self._link.describe()
        messages = []
        if self.place[1] > 1 and not get_worker_info():
            if peers.have_store():
                messages = peers.compare_with_peers(description, self._settings)
                if self._settings["seed"] != "unused":  # epochs differ only in a random order
                    self._watch = self._watch or peers.EpochWatch(description.dataset, self._settings)
                    self._watch.begin(start.epoch)
            elif job := ranks.job_name():
                self._request.job = f"{job} {peers.ordinal('settings', description.dataset, self._settings)}"
        steps, more = self._open(start)
        self._warn_once([*messages, *more])
        return steps

    def batches(self, start: Position, steps: int, device: torch.device, counters: Counters) -> Iterator[Any]:
        assert self._header
        if not self._delivery or self._delivery.device != device:
            self._delivery = Delivery(self._header, device)
        take, request = self._link.take, self._request

        def fetch(position: Position, following: Position) -> RawBatch:
            started = perf_counter()
            raw = take(request, position, following)
            counters.wait_seconds += perf_counter() - started
            counters.bytes += raw.layout[LAYOUT_BYTES]
            return raw

        raws = map(fetch, start.onward(steps), start.after_each(steps))
        return self._delivery.batches(self._watched(raws, start, steps), counters)

    def _open(self, start: Position) -> tuple[int, list[str]]:
        """The steps in `start`'s leg, and warnings."""
        if self._header and self._is_announced and not start.earlier:
            return self._header.steps_per_epoch, []
        self._header = header = self._checked(self._link.open(self._request, start))
        self._is_announced = True
        return header.steps_in_leg, [*self._link.describe().warnings, *header.warnings]

    def _warn_once(self, messages: list[str]) -> None:
        warn(self._link.describe().dataset, [message for message in messages if message not in self._warned])
        self._warned.update(messages)

    def _watched(self, items: Iterator[T], start: Position, steps: int) -> Iterator[T]:
        if not self._watch or steps - start.step < _FEWEST_STEPS_WATCHED:
            return items
        return chain(islice(items, (steps - start.step) // 2), self._compare_epochs(self._watch, start.epoch), items)

    def _checked(self, header: pb.StreamHeader) -> pb.StreamHeader:
        """A server passes over the parts of a request that are newer than itself."""
        if self._request.follow_batch and not header.follow_batch:
            raise UsageError("The server is too old for follow_batch=. Upgrade graphfeed on the server side.")
        if self._request.HasField("sampling") and not header.has_seeds:
            raise too_old_for_sampling()
        if self._request.budget.spare_nodes != header.spare_nodes:
            raise UsageError("The server is too old for this static Budget. Upgrade graphfeed on the server side.")
        return header

    def _compare_epochs(self, watch: peers.EpochWatch, epoch: int) -> Iterator[Any]:
        """Yields nothing: chained between two batches, it runs once and adds no work to the others."""
        warn(self._link.describe().dataset, watch.compare(epoch))
        yield from ()
