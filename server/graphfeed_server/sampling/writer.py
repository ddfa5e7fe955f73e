"""Lays a draw's arrays out, and writes them."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.methods import LAYOUT_BYTES

from ..collate.cache_lines import LINE
from ..collate.collator import PAIR_FROM_BYTES
from .draw import Draw
from .gather import RowGather, Workspace
from .recipe import Output, Rows

_SHARED_FROM, _BLOCK_BYTES = 4 * PAIR_FROM_BYTES, 4 << 20
_Block = tuple[RowGather, np.ndarray, int]  # with the ids of its rows, and where they go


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

    def write(self, batch: LaidOut, target: int, meanwhile: Callable[[], object]) -> None:
        """For a large batch, a second thread calls `meanwhile`, which may draw again, and then helps with the rows."""
        interface = {"data": (target, False), "shape": (batch.size,), "typestr": "|u1", "version": 3}
        memory, blocks = np.asarray(SimpleNamespace(__array_interface__=interface)), deque[_Block]()
        copies: dict[int, np.ndarray] = {}
        for offset, dtype, value in batch.parts:
            if not isinstance(value, Rows):
                np.ndarray(value.shape, dtype, memory, offset)[...] = value
                continue
            if id(value.ids) not in copies:
                copies[id(value.ids)] = value.ids.copy()
            ids, row_bytes = copies[id(value.ids)], value.gather.row_bytes
            step = (_BLOCK_BYTES // max(row_bytes, 1) // LINE + 1) * LINE
            for first in range(0, len(ids), step):
                blocks.append((value.gather, ids[first : first + step], target + offset + first * row_bytes))
        if batch.size < _SHARED_FROM:
            return _gather_all(blocks, self._workspaces[0])
        drawing = self._helper.submit(meanwhile)
        later = self._helper.submit(_gather_all, blocks, self._workspaces[1])
        try:
            _gather_all(blocks, self._workspaces[0])
        finally:
            later.result()  # whatever happens, the target must outlive its writing
        drawing.result()


def _gather_all(blocks: deque[_Block], workspace: Workspace) -> None:
    """Until this thread and the other have taken them all."""
    while True:
        try:
            block = blocks.popleft()
        except IndexError:
            return
        workspace.gather(*block)
