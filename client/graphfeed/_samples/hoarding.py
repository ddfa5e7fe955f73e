"""Notices a process that keeps most samples alive, and so has a copy of its own again."""

import sys
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._integrations.callers import is_loader_calling

_WATCHED, _FEWEST_SAMPLES = 64, 20
_NEVER = 2**62
_OWN_REFERENCES = 2  # to a sample that we hold: ours, and getrefcount's


class HoardWatch:
    """Callers `note` the samples whose position is a multiple of `stride`, so that the others cost nothing."""

    def __init__(self, count: int) -> None:
        self.stride = (count // _WATCHED) | 1  # odd, so that keeping every second sample is seen as half
        self._most = -(-count // self.stride) // 2 if count >= _FEWEST_SAMPLES else _NEVER
        self._parts: dict[int, weakref.ref[Any]] = {}
        self._plain: dict[int, Any] = {}  # dicts and lists of Python values, which take no weak reference

    def note(self, position: int, sample: Any) -> None:
        if self._most == _NEVER:
            return
        if (
            largest := max(
                _arrays_in(sample),
                key=lambda array: array.nbytes if isinstance(array, np.ndarray) else array.numel(),
                default=None,
            )
        ) is not None:
            self._parts[position] = weakref.ref(largest)
        elif isinstance(sample, dict | list | tuple):
            self._plain[position] = sample
        self._parts = {at: part for at, part in self._parts.items() if part() is not None}
        self._plain = {at: self._plain[at] for at in self._plain if sys.getrefcount(self._plain[at]) > _OWN_REFERENCES}
        # A loader's one batch may well be most of a small dataset.
        if len(self._parts) + len(self._plain) > self._most and not is_loader_calling():
            self._most, self._parts, self._plain = _NEVER, {}, {}
            warnings.warn(
                "graphfeed: this process keeps most of these samples alive, as a list comprehension, list() or "
                "sorted() does, and so holds a copy of its own again. Keep their positions instead: graphs[positions] "
                "is a view that copies nothing, "
                "as in graphs[[i for i, graph in enumerate(graphs) if wanted(graph)]].",
                stacklevel=3,
            )


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor | np.ndarray):
        return [value]
    if hasattr(type(value), "stores"):  # a PyG graph
        value = list(value.stores)
    items = value.values() if isinstance(value, Mapping) else value[:16] if isinstance(value, list | tuple) else ()
    return [array for item in items for array in _arrays_in(item)]
