"""A batch's bytes as a formula, for batches that have not been drawn yet. It follows the kernel's `_lay_out`."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ..plan.steps import Share
from ..rules.schema import FIRST_STORED, ONE, Ref
from . import operations as k
from .cache_lines import LINE
from .program import Program

_ROWS_AT_ONCE = 1 << 14  # so that the table's rows stay in the cache from one column to the next


class Padded(NamedTuple):
    """It takes the batch's rows, times its largest size in each of the `dims`."""

    itemsize: int
    dims: list[Ref]


class BatchSizes:
    """A batch takes at most `fixed`, what each of its samples adds, and its `padded` arrays."""

    def __init__(self, program: Program) -> None:
        self.dataset, static = program.dataset, program.static
        self.fixed = 2 * LINE * len(program.operations)
        self.padded: list[Padded] = []
        self._per_unit: Counter[int] = Counter()  # bytes, by the table's column
        totals = {ONE: static.graphs, **static.capacities} if static else {}
        for operation in (each.tolist() for each in program.operations):
            kind, itemsize, at, ndim = (operation[each] for each in (k.KIND, k.ITEMSIZE, k.AT, k.NDIM))
            if kind == k.PAD and not static:
                dims = [Ref(*operation[k.DIMS + 2 * dim : k.DIMS + 2 * dim + 2]) for dim in range(ndim - 1)]
                self.padded.append(Padded(itemsize, dims))
                continue
            column, scale = (ONE, 1) if kind == k.PTR else operation[k.LENGTH : k.LENGTH + 2]
            shape = program.template[at + 1 : at + 1 + ndim]
            shape[operation[k.AXIS]] = scale
            if column in totals and kind != k.BLOBS:
                self.fixed += itemsize * math.prod(shape) * int(totals[column])
            else:
                self._per_unit[column] += itemsize * math.prod(shape)
            self.fixed += itemsize * (kind == k.PTR)

    def added_by(self, rows: np.ndarray | slice) -> np.ndarray:
        """Apart from the padded arrays. In floats, which cannot wrap around."""
        table = self.dataset.table[rows]
        added = np.full(len(table), float(self._per_unit[ONE]))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            for column in self._per_unit.keys() - {ONE}:
                added[part] += table[part, column - FIRST_STORED] * float(self._per_unit[column])
        return added

    def padded_row(self, rows: np.ndarray) -> float:
        """The most that one row of the padded arrays takes, in a batch of any of these samples."""
        return sum(itemsize * math.prod(self._largest(dim, rows) for dim in dims) for itemsize, dims in self.padded)

    def of_steps(self, share: Share) -> np.ndarray:
        rows, starts = share.samples, share.bounds[:-1]
        if not len(starts):
            return np.zeros(0)
        sizes = self.fixed + np.add.reduceat(self.added_by(rows), starts)
        for itemsize, dims in self.padded:
            longest = (np.maximum.reduceat(self.dataset.values(dim)[rows], starts) for dim in dims)
            sizes += math.prod(longest, start=np.diff(share.bounds) * float(itemsize))
        return sizes

    def of_samples(self, rows: np.ndarray | slice) -> np.ndarray:
        """What each takes by itself, with no padding."""
        sizes = self.added_by(rows)
        for itemsize, dims in self.padded:
            sizes += math.prod((self.dataset.values(dim)[rows] for dim in dims), start=float(itemsize))
        return sizes

    def _largest(self, dim: Ref, rows: np.ndarray) -> float:
        return float(dim.scale if dim.column == ONE else self.dataset.values(dim)[rows].max())
