"""Lays a draw's arrays out, and writes them."""

import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.methods import LAYOUT_BYTES

from ..collate.cache_lines import LINE
from ..collate.collator import PAIR_FROM_BYTES
from .draw import Draw
from .gather import Workspace
from .recipe import Output, Rows

_HALVED_FROM = 4 * PAIR_FROM_BYTES


class LaidOut(NamedTuple):
    layout: list[int]
    parts: list[tuple[int, np.dtype, np.ndarray | Rows]]  # each with its offset

    @property
    def size(self) -> int:
        return self.layout[LAYOUT_BYTES]


class Writer:
    """For one caller at a time."""

    def __init__(self, outputs: list[Output]) -> None:
        self._outputs, self._workspaces = outputs, (Workspace(), Workspace())
        self._helper = ThreadPoolExecutor(1, "graphfeed-gather")

    def lay_out(self, draw: Draw) -> LaidOut:
        batch = LaidOut([0, 1, 1], [])
        for array, make in self._outputs:
            value, offset, dtype = make(draw), batch.size, DTYPES[array.dtype]
            batch.layout.extend([offset, *value.shape])
            batch.parts.append((offset, dtype, value))
            batch.layout[LAYOUT_BYTES] += -(-math.prod(value.shape) * dtype.itemsize // LINE) * LINE
        return batch

    def write(self, batch: LaidOut, target: int) -> None:
        if batch.size < _HALVED_FROM:
            return self._write_part(batch, target, 0, 1)
        later = self._helper.submit(self._write_part, batch, target, 1, 2)
        try:
            self._write_part(batch, target, 0, 2)
        finally:
            later.result()  # whatever happens, the target must outlive its writing

    def _write_part(self, batch: LaidOut, target: int, part: int, parts: int) -> None:
        """So much of each array."""
        interface = {"data": (target, False), "shape": (batch.size,), "typestr": "|u1", "version": 3}
        memory = np.asarray(SimpleNamespace(__array_interface__=interface))
        for offset, dtype, value in batch.parts:
            length = value.shape[0] if value.shape else 1
            step = -(-length // parts // LINE) * LINE if isinstance(value, Rows) else -(-length // parts)
            own = slice(part * step, (part + 1) * step)
            if isinstance(value, Rows):
                out = target + offset + own.start * value.gather.row_bytes
                self._workspaces[part].gather(value.gather, value.ids[own], out)
            else:
                np.ndarray(value.shape or 1, dtype, memory, offset)[own] = np.atleast_1d(value)[own]
