"""Runs a program over the steps of a share."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from graphfeed_protos.errors import UsageError
from graphfeed_protos.methods import LAYOUT_BYTES

from ..native import address_of
from ..plan.steps import Share
from ..rules.schema import FIRST_STORED
from . import kernel
from .join import STAGE_BYTES, Stage
from .operations import OPERATION_FIELDS
from .program import Program

MOST_AT_ONCE = 64
# One core reads only a fraction of what memory can deliver. But waking a second costs as much as a small batch,
# and even whole groups of those came more slowly with it.
PAIR_FROM_BYTES = 1 << 20 if len(os.sched_getaffinity(0)) > 1 else 1 << 62


class Collator:
    """For one caller at a time."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._own = _Workspace(program)

    def use(self, share: Share) -> None:
        self._share = share
        self._longest = int(np.diff(share.bounds).max(initial=0))

    def write(self, step: int, targets: Sequence[int], room: int) -> list[list[int]]:
        """Writes steps from `step` on to these addresses, until one does not fit. Returns their layouts."""
        if len(targets) < 2 or room < PAIR_FROM_BYTES:
            return self._own.write(self._share, self._longest, step, targets, room)
        half = (len(targets) + 1) // 2
        thread, workspace = self._helper
        later = thread.submit(workspace.write, self._share, self._longest, step + half, targets[half:], room)
        try:
            first = self._own.write(self._share, self._longest, step, targets[:half], room)
        finally:
            second = later.result()  # whatever happens, the targets must outlive its writing
        return first + second if len(first) == half else first

    def write_at_once(self, targets: Sequence[int], room: int) -> list[list[int]]:
        """As `write` of the first step alone, for a trainer that waits: each core takes half of its arrays."""
        arguments = (self._share, self._longest, 0, targets[:1], room)
        if room < PAIR_FROM_BYTES:
            return self._own.write(*arguments)
        thread, workspace = self._helper
        later = thread.submit(workspace.write, *arguments, kernel.FIRST_HALF)
        try:
            return self._own.write(*arguments, kernel.SECOND_HALF)
        finally:
            later.result()

    def measure(self, step: int) -> int:
        self.write(step, [0], -1)
        size = int(self._own.layouts[0, LAYOUT_BYTES])
        if size == kernel.TOO_MANY_NODES:
            raise UsageError("A batch has more nodes than its int32 index can count. Use smaller batches, or int64.")
        return size

    @cached_property
    def _helper(self) -> tuple[ThreadPoolExecutor, "_Workspace"]:
        return ThreadPoolExecutor(1, "graphfeed-collate"), _Workspace(self._program)


class _Workspace:
    """The kernel's arguments and scratch memory, for one thread."""

    def __init__(self, program: Program) -> None:
        table, static = program.dataset.table, program.static
        self._program = program  # keeps alive what the operations point at
        self._graphs = static.graphs if static else 0
        capacities = np.zeros(FIRST_STORED + table.shape[1], np.int64)
        for column, capacity in static.capacities.items() if static else ():
            capacities[column] = capacity
        self._stage = Stage()
        stage = self._stage.address
        self._constants = np.array(
            [address_of(table), table.itemsize, self._graphs, stage, stage + STAGE_BYTES, kernel.WHOLE], np.int64
        )
        self._fixed = (
            np.array(program.operations, np.int64).reshape(-1, OPERATION_FIELDS),
            self._constants,
            np.array(program.template, np.int64),
            capacities,
        )
        self._gathered = np.empty((len(capacities), self._graphs), np.int64)
        self._targets = np.empty(MOST_AT_ONCE, np.int64)
        self.layouts = np.empty((MOST_AT_ONCE, len(program.template)), np.int64)

    def write(
        self, share: Share, longest: int, step: int, targets: Sequence[int], room: int, part: int = kernel.WHOLE
    ) -> list[list[int]]:
        self._constants[kernel.PART] = part
        if longest > self._gathered.shape[1]:
            self._gathered = np.empty((len(self._gathered), longest), np.int64)
        count = len(targets)
        self._targets[:count] = targets
        steps = (share.samples, share.bounds, share.real, step)
        done = kernel.collate_steps(*self._fixed, *steps, self._targets, count, room, self._gathered, self.layouts)
        return self.layouts[:done].tolist()
