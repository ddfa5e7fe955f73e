"""From what a `BatchMaker` gave to the user's batches, on the user's device."""

from collections.abc import Callable, Iterator
from itertools import chain, groupby
from typing import Any

import torch

from .._batch import moving
from .._batch.counters import Counters
from .._batch.cuda import uploader_for
from .._batch.delivery import Delivery
from .._collate import Packed


class Arrival:
    def __init__(self, warn: Callable[[list[str]], None]) -> None:
        self._warn = warn
        self._latest: tuple[Any, Delivery] | None = None

    def batches(
        self, made: Iterator[Any], device: torch.device, counters: Counters | None = None, *, is_packed: bool
    ) -> Iterator[Any]:
        counters = counters or Counters()
        if not is_packed:
            yield from made if device.type == "cpu" else (_moved(batch, device, counters) for batch in made)
            return
        for _, alike in groupby(made, lambda packed: packed.form):  # nearly always one group
            first = next(rest := iter(alike))
            self._warn(first.warnings)
            yield from self._delivery(first, device).batches(map(Packed.raw, chain([first], rest)), counters)

    def _delivery(self, packed: Packed, device: torch.device) -> Delivery:
        if not self._latest or self._latest[0] != (packed.form, device):
            self._latest = (packed.form, device), Delivery(packed.header(), device)
        return self._latest[1]


def _moved(batch: Any, device: torch.device, counters: Counters) -> Any:
    """Not a batch ahead: a `collate_fn` may fill the same object again."""
    if device.type != "cuda" or not (tensors := moving.dense_tensors(batch)):
        return moving.moved(batch, device)
    uploader = uploader_for(device)
    return moving.with_tensors(batch, iter(uploader.finish(uploader.start(tensors, None, counters))), device)
