"""Builds whole batches without the GIL, straight in the memory that the client reads.

The table's rows for a batch are copied first into `gathered`, as [table column, graph], so that every operation
finds them in the cache.
"""

import numpy as np

from graphfeed_protos.methods import LAYOUT_BYTES, LAYOUT_GRAPHS, LAYOUT_REAL

from ..native import compiled, load32, load64, prefetch, store8, store64
from ..rules.schema import FIRST_STORED, ONE, ROW
from .cache_lines import LINE, fence
from .join import join
from .operations import (
    AT,
    AXIS,
    BLOBS,
    DIMS,
    FILL,
    FIRST_NODES,
    INDEX,
    IS_SPREAD,
    ITEMSIZE,
    KIND,
    LENGTH,
    NDIM,
    NUMBERS,
    OTHER_NODES,
    PAD,
    PTR,
    WIDTH,
)
from .pad import dimension, pad
from .spread import spread

# The places in `constants`.
TABLE, TABLE_ITEMSIZE, STATIC_GRAPHS, STAGE, SCRATCH, PART = range(6)
# Which of a batch's arrays to write, so that two threads can share one.
WHOLE, FIRST_HALF, SECOND_HALF = range(3)

TOO_MANY_NODES = -1  # in place of a batch's bytes: its int32 index would overflow
_HUGE = 2.0**56
_ROWS_AHEAD = 32
_STREAM_FROM = 128 << 10  # a ring of smaller batches stays in the cache, where the trainer reads it sooner


@compiled
def collate_steps(
    operations: np.ndarray,
    constants: np.ndarray,
    template: np.ndarray,
    capacities: np.ndarray,
    samples: np.ndarray,
    bounds: np.ndarray,
    real: np.ndarray,
    first_step: int,
    targets: np.ndarray,
    count: int,
    room: int,
    gathered: np.ndarray,
    layouts: np.ndarray,
) -> int:
    """Writes `count` steps, each to its target, and returns how many it wrote before one needed over `room` bytes."""
    for done in range(count):
        step, layout = first_step + done, layouts[done]
        members = bounds[step + 1] - bounds[step]
        graphs = constants[STATIC_GRAPHS] or members
        _gather(constants, capacities, samples[bounds[step] : bounds[step + 1]], graphs, gathered)
        for at in range(len(template)):
            layout[at] = template[at]
        layout[LAYOUT_GRAPHS], layout[LAYOUT_REAL] = graphs, real[step]
        layout[LAYOUT_BYTES] = size = _lay_out(operations, gathered, members, graphs, layout)
        if not 0 <= size <= room:
            return done
        streams = size >= _STREAM_FROM and not targets[done] % LINE
        middle = _start_nearest(operations, layout, size // 2) if constants[PART] != WHOLE else size
        for operation in operations:
            if (layout[operation[AT]] >= middle) != (constants[PART] == SECOND_HALF):
                continue
            out = targets[done] + layout[operation[AT]]
            if operation[KIND] < PAD:
                join(operation, gathered, members, graphs, out, constants[STAGE], constants[SCRATCH], streams)
                if operation[IS_SPREAD]:
                    fence()
                    spread(operation, gathered, members, layout, out)
            elif operation[KIND] == PAD:
                pad(operation, gathered, members, graphs, layout, out, constants[SCRATCH])
            else:
                _describe(operation, gathered, members, graphs, real[step], out)
        fence()
    return count


@compiled
def _gather(constants: np.ndarray, capacities: np.ndarray, rows: np.ndarray, graphs: int, gathered: np.ndarray) -> None:
    table, itemsize, stored, members = (
        constants[TABLE],
        constants[TABLE_ITEMSIZE],
        len(gathered) - FIRST_STORED,
        len(rows),
    )
    for member in range(min(members, _ROWS_AHEAD)):
        prefetch(table + rows[member] * stored * itemsize)
    for member in range(members):
        if member + _ROWS_AHEAD < members:
            prefetch(table + rows[member + _ROWS_AHEAD] * stored * itemsize)
        gathered[ONE, member], gathered[ROW, member] = 1, rows[member]
        for column in range(stored):
            at = rows[member] * stored + column
            gathered[FIRST_STORED + column, member] = load32(table, at) if itemsize == 4 else load64(table, at)
    if graphs > members:  # the first filler graph takes all the nodes and edges that are left
        for column in range(len(gathered)):
            for filler in range(members, graphs):
                gathered[column, filler] = column == ONE
            if capacities[column]:
                gathered[column, members] = capacities[column] - _total(gathered, column, members)


@compiled
def _total(gathered: np.ndarray, column: int, count: int) -> int:
    total = 0
    for member in range(count):
        total += gathered[column, member]
    return total


@compiled
def _lay_out(operations: np.ndarray, gathered: np.ndarray, members: int, graphs: int, layout: np.ndarray) -> int:
    size = 0
    for operation in operations:
        kind, shape = operation[KIND], operation[AT] + 1
        if kind == PAD:
            for dim in range(operation[NDIM] - 1):
                column, scale = operation[DIMS + 2 * dim], operation[DIMS + 2 * dim + 1]
                for member in range(members):
                    layout[shape + 1 + dim] = max(layout[shape + 1 + dim], gathered[column, member] * scale)
        if kind in (PAD, NUMBERS, PTR):
            layout[shape] = graphs + (kind == PTR)
        else:
            length = _total(gathered, operation[LENGTH], members if kind == BLOBS else graphs)
            layout[shape + operation[AXIS]] = length * operation[LENGTH + 1]
        if kind == INDEX and operation[ITEMSIZE] == 4:
            nodes = max(
                _total(gathered, operation[FIRST_NODES], graphs),
                _total(gathered, operation[OTHER_NODES], graphs),
            )
            if nodes > 2**31:
                return TOO_MANY_NODES
        length_bytes = float(operation[ITEMSIZE])  # a product of integers could wrap around
        for dim in range(operation[NDIM]):
            length_bytes *= layout[shape + dim]
        layout[operation[AT]] = size
        # At least one spare line: empty arrays get addresses of their own, and whole lines can be written.
        size = int(min(size + length_bytes, _HUGE)) // LINE * LINE + 2 * LINE
    return size


@compiled
def _start_nearest(operations: np.ndarray, layout: np.ndarray, offset: int) -> int:
    nearest = 0
    for operation in operations:
        if abs(layout[operation[AT]] - offset) < abs(nearest - offset):
            nearest = layout[operation[AT]]
    return nearest


@compiled
def _describe(operation: np.ndarray, gathered: np.ndarray, members: int, graphs: int, real: int, out: int) -> None:
    """The arrays that follow from the table alone."""
    kind, lengths, scale = operation[KIND], gathered[operation[LENGTH]], operation[LENGTH + 1]
    if kind == PTR:
        store64(out, 0, 0)
        total = 0
        for member in range(graphs):
            total += lengths[member] * scale
            store64(out, member + 1, total)
    elif kind == NUMBERS:
        width = operation[WIDTH]
        for member in range(graphs):
            for dim in range(width):
                value = dimension(operation, gathered, dim, member) if member < members else operation[FILL]
                store64(out, member * width + dim, value)
    else:
        marked = _total(gathered, operation[LENGTH], real) * scale
        for at in range(_total(gathered, operation[LENGTH], graphs) * scale):
            store8(out, at, at < marked)
