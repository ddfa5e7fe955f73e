"""Gives a forked child its own copy of each live batch, as it has of any other tensor.

A ring is shared memory, so either process would see what the other writes. The parent copies the slots that are lent
just before the fork, and the child puts those copies at the same addresses. The parent's mapping, which CUDA may have
pinned, is left alone.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphfeed_common.mapping import Mapping

# For each ring that is still mapped: a weak reference, by slot, to the array that a batch's tensors are views of.
lent_slots: "weakref.WeakKeyDictionary[Mapping, dict[int, Any]]" = weakref.WeakKeyDictionary()
_forking = threading.local()


def _live_slots() -> Iterator[tuple[Mapping, int, np.ndarray]]:
    for ring in filter(None, [reference() for reference in lent_slots.keyrefs()]):
        for slot, loan in lent_slots[ring].copy().items():
            if (buffer := loan()) is not None:
                yield ring, slot * len(buffer), buffer


def _copy_slots() -> None:
    # The buffer is kept too, so that its slot cannot pass to another batch meanwhile.
    _forking.copies = {id(buffer): (buffer, buffer.copy()) for _, _, buffer in _live_slots()}


def _take_copies() -> None:
    copies = vars(_forking).pop("copies", {})
    for ring, start, buffer in _live_slots():
        _, content = copies.pop(id(buffer), None) or (buffer, buffer.copy())  # another thread took it during the fork
        ring.replace_with_zeros(start, len(buffer), writable=True)
        buffer[:] = content
    lent_slots.clear()


os.register_at_fork(before=_copy_slots, after_in_parent=lambda: vars(_forking).clear(), after_in_child=_take_copies)
