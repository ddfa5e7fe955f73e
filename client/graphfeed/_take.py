"""`take`: one batch of the samples that the user's own sampler has chosen."""

import array
import contextlib
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import torch

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError
from graphfeed_protos.methods import LAYOUT_BYTES

from ._batch.counters import Counters
from ._batch.delivery import Delivery
from ._batch.devices import resolve_device
from ._batch.session import warn
from ._changes.session import ChangingSession
from ._distributed.position import Position
from ._distributed.selection import Selection, as_vector
from ._options import Settings
from ._transport.chosen import ChosenLink, ChosenRows
from ._transport.column import fetch_column
from ._transport.link import Link


class Taker:
    """It has a stream of its own, so that a pass over the dataset is not disturbed."""

    def __init__(self, link: Link, request: pb.StreamRequest, settings: Settings, selection: Selection) -> None:
        known = link.describe()  # first, because it may find the name on another server
        self._link = ChosenLink(link.name, link.address, settings.transport, settings.timeout)
        self._link.known = known
        if not request.budget.static:  # only a static batch's sizes depend on the plan
            request = pb.StreamRequest(
                batch_size=1, fields=request.fields, format=request.format, follow_batch=request.follow_batch
            )
        self._request, self._settings, self._selection = request, settings, selection
        self._changing = ChangingSession(self._link, request, settings, selection) if settings.changes_samples else None
        self._delivery: Delivery | None = None

    def take(self, positions: Any, counters: Counters) -> Any:
        chosen, settings = self._checked(positions), self._settings
        device = resolve_device(settings.device)
        if self._changing:
            batch = self._changing.batch_of(self._indices[chosen], device, counters)
        else:
            batch = self._compiled(chosen if self._selection.indices is None else self._rows[chosen], device, counters)
        counters.batches += 1
        return settings.transform(batch) if settings.transform else batch

    def close(self) -> None:
        self._link.close()
        if self._delivery:
            self._delivery.close()

    def _compiled(self, rows: np.ndarray, device: torch.device, counters: Counters) -> Any:
        started, chosen = perf_counter(), ChosenRows(rows)
        raw = self._link.take(self._request, chosen, Position(1))
        counters.wait_seconds += perf_counter() - started
        counters.bytes += raw.layout[LAYOUT_BYTES]
        if not self._delivery or self._delivery.device != device:
            known, header = self._link.describe(), self._link.header
            warn(known.dataset, [] if self._delivery else [*known.warnings, *header.warnings])
            self._delivery = Delivery(header, device)
        return self._delivery.batch(raw, counters)

    def _checked(self, positions: Any) -> np.ndarray:
        known, indices = self._link.describe(), self._selection.indices
        count, chosen = known.num_samples if indices is None else len(indices), _as_array(positions)
        if not len(chosen):
            raise UsageError("positions is empty. A batch needs at least one sample.")
        if chosen.dtype.kind not in "iu":
            hint = " For a mask, pass mask.nonzero()[0]." if chosen.dtype.kind == "b" else ""
            raise UsageError(f"positions must be whole numbers; got {chosen.dtype}.{hint}")
        lowest, highest = int(chosen.min()), int(chosen.max())
        if lowest < -count or highest >= count:
            raise OutOfRangeError(
                f"There is no position {highest if highest >= count else lowest} among the {count:,} samples of "
                f"this {known.dataset}. Positions count through `samples`, and are not sample_index values."
            )
        return chosen.astype(np.int64) % count if lowest < 0 else chosen

    @cached_property
    def _indices(self) -> np.ndarray:
        return fetch_column(self._link, "sample_index", self._selection.indices)

    @cached_property
    def _rows(self) -> np.ndarray:
        """Of a view's samples, among the server's."""
        return fetch_column(self._link, "sample_index", None).searchsorted(self._indices)


def _as_array(positions: Any) -> np.ndarray:
    if type(positions) is list and positions and type(positions[0]) is int:  # a sampler's, which numpy reads slowly
        with contextlib.suppress(TypeError, OverflowError):
            return np.frombuffer(array.array("q", positions), np.int64)
    return as_vector(positions, "positions")


class OutOfRangeError(UsageError, IndexError):
    """What a list would raise, too."""
