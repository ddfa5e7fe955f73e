"""Runs a program over the steps of a share."""

from collections.abc import Sequence

import numpy as np

from graphfeed_protos.errors import UsageError
from graphfeed_protos.methods import LAYOUT_BYTES

from ..native import address_of
from ..plan.steps import Share
from ..store.schema import FIRST_STORED
from . import kernel
from .join import STAGE_BYTES
from .lines import LINE
from .operations import OPERATION_FIELDS
from .program import Program

MOST_AT_ONCE = 64


class Collator:
    """For one thread at a time."""

    def __init__(self, program: Program) -> None:
        table, static = program.store.table, program.static
        self._program = program  # keeps alive what the operations point at
        self._graphs = static.graphs if static else 0
        capacities = np.zeros(FIRST_STORED + table.shape[1], np.int64)
        for column, capacity in static.capacities.items() if static else ():
            capacities[column] = capacity
        self._stage = np.zeros(STAGE_BYTES + LINE, np.uint8)
        stage = address_of(self._stage) // LINE * LINE + LINE
        self._fixed = (
            np.array(program.operations, np.int64).reshape(-1, OPERATION_FIELDS),
            np.array([address_of(table), table.itemsize, self._graphs, stage], np.int64),
            np.array(program.template, np.int64),
            capacities,
        )
        self._columns = np.empty((len(capacities), 0), np.int64)
        self._targets = np.empty(MOST_AT_ONCE, np.int64)
        self._layouts = np.empty((MOST_AT_ONCE, len(program.template)), np.int64)

    def use(self, share: Share) -> None:
        self._share = (share.samples, share.bounds, share.real)
        longest = max(self._graphs, int(np.diff(share.bounds).max(initial=0)))
        if longest > self._columns.shape[1]:
            self._columns = np.empty((len(self._columns), longest), np.int64)

    def write(self, step: int, targets: Sequence[int], room: int) -> list[list[int]]:
        """Writes steps from `step` on to these addresses, until one does not fit. Returns their layouts."""
        count = len(targets)
        self._targets[:count] = targets
        done = kernel.collate_steps(
            *self._fixed, *self._share, step, self._targets, count, room, self._columns, self._layouts
        )
        return self._layouts[:done].tolist()

    def measure(self, step: int) -> int:
        self.write(step, [0], -1)
        size = int(self._layouts[0, LAYOUT_BYTES])
        if size == kernel.TOO_MANY_NODES:
            raise UsageError("A batch has more nodes than its int32 index can count. Use smaller batches, or int64.")
        return size
