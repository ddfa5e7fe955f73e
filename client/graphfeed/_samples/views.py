"""Tensors outside any collection, as copy-on-write views of the one copy.

To hand a tensor to a spawned process, torch first copies it into shared memory of its own, so every rank would hold
a copy again. We step in for the storages that are ours and unchanged: the new process maps them as this one did.
"""

import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
import xxhash
from torch.multiprocessing.reductions import reduce_storage

from graphfeed_common.contents import is_view, leaves_of

from .opened import Opened

_by_address: dict[int, tuple["_Mapped", int]] = {}


class _Mapped:
    """One private mapping. It is pickled once, however many of its tensors are."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self.saved = _views_in(opened.holding.outline)

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self.opened,)


def outline_with_views(opened: Opened) -> Any:
    """The server stays for as long as any of the views does."""
    outline, mapped = opened.holding.private_outline(), _Mapped(opened)
    for number, view in enumerate(_views_in(outline)):
        whole = view
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        _by_address[view.ctypes.data] = mapped, number
        weakref.finalize(whole, _by_address.pop, view.ctypes.data, None).atexit = False
        ForkingPickler.register(torch.UntypedStorage, _reduce)
    return outline


def _views_in(outline: Any) -> list[np.ndarray]:
    return [leaf for leaf in leaves_of(outline) if is_view(leaf) and leaf.size]


def _reduce(storage: torch.UntypedStorage) -> Any:
    if get_spawning_popen() and storage.device.type == "cpu" and storage.data_ptr() in _by_address:
        mapped, number = _by_address[storage.data_ptr()]
        now, saved = torch.empty(0, dtype=torch.uint8).set_(storage).numpy(), _bytes_of(mapped.saved[number])
        if mapped.opened.holding.can_be_inherited and xxhash.xxh3_128_digest(now.data) == xxhash.xxh3_128_digest(
            saved.data
        ):
            return _storage_of, (mapped, number)
    return reduce_storage(storage)


def _inherit(opened: Opened) -> list[np.ndarray]:
    return _views_in(outline_with_views(opened))


def _storage_of(views: list[np.ndarray], number: int) -> torch.UntypedStorage:
    return torch.from_numpy(_bytes_of(views[number])).untyped_storage()


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)
