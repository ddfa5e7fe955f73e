"""From what a `BatchMaker` gave to the user's batches, on the user's device."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, MutableMapping
from itertools import chain, groupby
from typing import Any

import torch

from .._batch.delivery import Delivery
from .._collate import Packed


class Arrival:
    def __init__(self, warn: Callable[[list[str]], None]) -> None:
        self._warn = warn
        self._latest: tuple[Any, Delivery] | None = None

    def batches(self, made: Iterator[Any], device: torch.device, *, is_packed: bool) -> Iterator[Any]:
        if not is_packed:
            yield from made if device.type == "cpu" else (_moved(batch, device) for batch in made)
            return
        for _, alike in groupby(made, lambda packed: packed.form):  # nearly always one group
            first = next(rest := iter(alike))
            self._warn(first.warnings)
            yield from self._delivery(first, device).batches(map(Packed.raw, chain([first], rest)))

    def _delivery(self, packed: Packed, device: torch.device) -> Delivery:
        if not self._latest or self._latest[0] != (packed.form, device):
            self._latest = (packed.form, device), Delivery(packed.header(), device)
        return self._latest[1]


def _moved(value: Any, device: torch.device) -> Any:
    """Tensors, PyG's graphs and whatever else has `to`, also inside containers."""
    if callable(getattr(value, "to", None)):
        return value.to(device)
    if isinstance(value, list | tuple):
        items = [_moved(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        value.update({key: _moved(item, device) for key, item in value.items()})
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _moved(getattr(value, field.name), device))
    return value
