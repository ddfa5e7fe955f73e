"""Copies a field's rows for a batch's nodes or edges. Nearly all of a sampled batch's bytes go through here."""

import math

import numpy as np

from graphfeed_protos.dtypes import DTYPES

from ..collate import operations as k
from ..collate.cache_lines import LINE, fence
from ..collate.join import STAGE_BYTES, Stage, join
from ..collate.program import source_entries
from ..native import compiled
from .graph import Values

ROWS_AT_ONCE = 128 * LINE  # so each block of the output starts on a line
_STREAMS_FROM = 1 << 20  # bytes, which would only push other things out of the cache


class RowGather:
    """Each row stands in for a sample of the kernel that collates, with its prefetching and its widening."""

    def __init__(self, values: Values) -> None:
        self.row_shape, self.dtype = values.shape[1:], DTYPES[values.field.dtype]
        width, self._kept = math.prod(self.row_shape), list[np.ndarray]()
        self.row_bytes = width * self.dtype.itemsize
        entries = source_entries(values.field, self._kept) | {k.KIND: k.CONCAT, k.ITEMSIZE: self.dtype.itemsize}
        entries |= {k.ROWS: 1, k.ENDS: 1, k.WIDTH: width, k.LENGTH + 1: 1, k.START: 1, k.START + 1: width}
        entries[k.SOURCE] += values.start * entries[k.SOURCE_ITEMSIZE]
        self.operation = np.zeros(k.OPERATION_FIELDS, np.int64)
        self.operation[list(entries)] = list(entries.values())


class Workspace:
    """For one thread."""

    def __init__(self) -> None:
        self._table = np.ones((2, ROWS_AT_ONCE), np.int64)  # each row's length, and its id
        self._stage = Stage()

    def gather(self, rows: RowGather, ids: np.ndarray, out: int) -> None:
        """`out` must start a line, and the last line is written whole."""
        if size := len(ids) * rows.row_bytes:
            _gather(rows.operation, ids, self._table, out, rows.row_bytes, self._stage.address, size >= _STREAMS_FROM)


@compiled
def _gather(
    operation: np.ndarray, ids: np.ndarray, table: np.ndarray, out: int, row_bytes: int, stage: int, streams: bool
) -> None:
    for first in range(0, len(ids), ROWS_AT_ONCE):
        count = min(len(ids) - first, ROWS_AT_ONCE)
        for at in range(count):
            table[1, at] = ids[first + at]
        join(operation, table, count, count, out + first * row_bytes, stage, stage + STAGE_BYTES, streams)
    fence()
