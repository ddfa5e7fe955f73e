"""Builds whole batches without the GIL, straight in the memory that the client reads.

A program has one operation for each array of the batch. Operations refer to each sample's numbers as
(column, scale), as the store's `Ref`s do. Those columns are gathered first, so the table is read once.
"""

import numpy as np

from graphfeed_protos.methods import LAYOUT_BYTES, LAYOUT_GRAPHS, LAYOUT_REAL

from ..limits import MAX_DIMENSIONS
from ..native import (
    compiled,
    copy_bytes,
    load8,
    load16,
    load32,
    load64,
    prefetch,
    store8,
    store32,
    store64,
    zero_bytes,
)
from ..store.schema import FIRST_STORED, ONE, ROW

# Kinds of operation.
CONCAT, BLOBS, INDEX, PAD, BATCH, PTR, NUMBERS, MASK = range(8)
# An operation's fields. START and LENGTH take two places, and so does each of the DIMS.
KIND, SOURCE, SOURCE_ITEMSIZE, ITEMSIZE, WIDTH, ROWS, FIRST_NODES, OTHER_NODES, FILL, AT, AXIS, NDIM = range(12)
START, LENGTH, DIMS = 12, 14, 16
OPERATION_FIELDS = DIMS + 2 * MAX_DIMENSIONS
# A program's settings.
TABLE, TABLE_ITEMSIZE, STATIC_GRAPHS = range(3)

ALIGNMENT = 64
TOO_MANY_NODES = -1  # in place of a batch's bytes: its int32 index would overflow
_HUGE = 2.0**56
_LINE = 64
_BYTES_AHEAD = 4096
_ROWS_AHEAD = 16


@compiled
def collate_steps(
    operations: np.ndarray,
    settings: np.ndarray,
    template: np.ndarray,
    capacities: np.ndarray,
    samples: np.ndarray,
    bounds: np.ndarray,
    real: np.ndarray,
    first_step: int,
    targets: np.ndarray,
    count: int,
    room: int,
    columns: np.ndarray,
    layouts: np.ndarray,
) -> int:
    """Writes `count` steps, each to its target, and returns how many it wrote before one needed over `room` bytes."""
    for done in range(count):
        step, layout = first_step + done, layouts[done]
        members = bounds[step + 1] - bounds[step]
        graphs = settings[STATIC_GRAPHS] or members
        _gather(settings, capacities, samples[bounds[step] : bounds[step + 1]], graphs, columns)
        for at in range(len(template)):
            layout[at] = template[at]
        layout[LAYOUT_GRAPHS], layout[LAYOUT_REAL] = graphs, real[step]
        layout[LAYOUT_BYTES] = size = _lay_out(operations, columns, members, graphs, layout)
        if not 0 <= size <= room:
            return done
        for operation in operations:
            out, kind = targets[done] + layout[operation[AT]], operation[KIND]
            if kind == INDEX:
                _index(operation, columns, members, graphs, layout, out)
            elif kind == PAD:
                _pad(operation, columns, members, graphs, layout, out)
            elif kind <= BLOBS:
                _concat(operation, columns, members, graphs if kind == CONCAT else members, out)
            else:
                _describe(operation, columns, members, graphs, real[step], out)
    return count


@compiled
def _gather(settings: np.ndarray, capacities: np.ndarray, rows: np.ndarray, graphs: int, columns: np.ndarray) -> None:
    table, itemsize, stored, members = (
        settings[TABLE],
        settings[TABLE_ITEMSIZE],
        len(columns) - FIRST_STORED,
        len(rows),
    )
    for member in range(members):
        if member + _ROWS_AHEAD < members:
            prefetch(table + rows[member + _ROWS_AHEAD] * stored * itemsize)
        columns[ONE, member], columns[ROW, member] = 1, rows[member]
        for column in range(stored):
            at = rows[member] * stored + column
            columns[FIRST_STORED + column, member] = load32(table, at) if itemsize == 4 else load64(table, at)
    if graphs > members:  # the first filler graph takes all the nodes and edges that are left
        for column in range(len(columns)):
            for filler in range(members, graphs):
                columns[column, filler] = column == ONE
            if capacities[column]:
                columns[column, members] = capacities[column] - _total(columns, column, members)


@compiled
def _total(columns: np.ndarray, column: int, count: int) -> int:
    total = 0
    for member in range(count):
        total += columns[column, member]
    return total


@compiled
def _lay_out(operations: np.ndarray, columns: np.ndarray, members: int, graphs: int, layout: np.ndarray) -> int:
    size = 0
    for operation in operations:
        kind, shape = operation[KIND], operation[AT] + 1
        if kind == PAD:
            for dim in range(operation[NDIM] - 1):
                column, scale = operation[DIMS + 2 * dim], operation[DIMS + 2 * dim + 1]
                for member in range(members):
                    layout[shape + 1 + dim] = max(layout[shape + 1 + dim], columns[column, member] * scale)
        if kind in (PAD, NUMBERS, PTR):
            layout[shape] = graphs + (kind == PTR)
        else:
            length = _total(columns, operation[LENGTH], members if kind == BLOBS else graphs)
            layout[shape + operation[AXIS]] = length * operation[LENGTH + 1]
        if kind == INDEX and operation[ITEMSIZE] == 4:
            nodes = max(
                _total(columns, operation[FIRST_NODES], graphs),
                _total(columns, operation[OTHER_NODES], graphs),
            )
            if nodes > 2**31:
                return TOO_MANY_NODES
        length_bytes = float(operation[ITEMSIZE])  # a product of integers could wrap around
        for dim in range(operation[NDIM]):
            length_bytes *= layout[shape + dim]
        layout[operation[AT]] = size
        # At least one spare line: empty arrays get addresses of their own, and short loops may run over.
        size = int(min(size + length_bytes, _HUGE)) // ALIGNMENT * ALIGNMENT + 2 * ALIGNMENT
    return size


@compiled
def _concat(operation: np.ndarray, columns: np.ndarray, members: int, graphs: int, out: int) -> None:
    source, starts, lengths = operation[SOURCE], columns[operation[START]], columns[operation[LENGTH]]
    start_bytes = operation[START + 1] * operation[ITEMSIZE]
    length_bytes = operation[LENGTH + 1] * operation[WIDTH] * operation[ITEMSIZE]
    ahead = waiting = 0
    for member in range(members):
        while ahead < members and waiting < _BYTES_AHEAD:
            waiting += _prefetch_run(source + starts[ahead] * start_bytes, lengths[ahead] * length_bytes)
            ahead += 1
        size = lengths[member] * length_bytes
        copy_bytes(out, source + starts[member] * start_bytes, size)
        out += size
        waiting -= min(size, _BYTES_AHEAD) + _LINE
    for filler in range(members, graphs):
        zero_bytes(out, lengths[filler] * length_bytes)
        out += lengths[filler] * length_bytes


@compiled
def _prefetch_run(start: int, size: int) -> int:
    """The hardware takes over for the rest of a long run."""
    size = min(size, _BYTES_AHEAD)
    for line in range(start & -_LINE, start + size, _LINE):
        prefetch(line)
    return size + _LINE


@compiled
def _index(operation: np.ndarray, columns: np.ndarray, members: int, graphs: int, layout: np.ndarray, out: int) -> None:
    source, narrow, wide, rows = (
        operation[SOURCE],
        operation[SOURCE_ITEMSIZE],
        operation[ITEMSIZE],
        operation[ROWS],
    )
    starts, lengths = columns[operation[START]], columns[operation[LENGTH]]
    start_bytes, width = operation[START + 1] * narrow, operation[LENGTH + 1] * operation[WIDTH]
    row_bytes = layout[operation[AT] + 1 + operation[AXIS]] * operation[WIDTH] * wide
    first_nodes, other_nodes = columns[operation[FIRST_NODES]], columns[operation[OTHER_NODES]]
    first_before = other_before = ahead = waiting = 0
    for member in range(graphs):
        while ahead < members and waiting < _BYTES_AHEAD:
            waiting += _prefetch_run(source + starts[ahead] * start_bytes, lengths[ahead] * width * rows * narrow)
            ahead += 1
        length = lengths[member] * width
        for row in range(rows):
            before = other_before if row else first_before
            run = source + starts[member] * start_bytes + row * length * narrow
            _widen(out + row * row_bytes, wide, run, narrow if member < members else 0, length, before)
        out += length * wide
        waiting -= min(length * rows * narrow, _BYTES_AHEAD) + _LINE
        first_before += first_nodes[member]
        other_before += other_nodes[member]


@compiled
def _widen(out: int, wide: int, run: int, narrow: int, length: int, before: int) -> None:
    """A `narrow` of 0 writes filler: loops on the filler graph's first node."""
    if wide == 8 and narrow == 1:
        for at in range(length):
            store64(out, at, load8(run, at) + before)
    elif wide == 8 and narrow == 2:
        for at in range(length):
            store64(out, at, load16(run, at) + before)
    elif wide == 8:
        for at in range(length):
            store64(out, at, _load(run, at, narrow) + before)
    else:
        for at in range(length):
            store32(out, at, _load(run, at, narrow) + before)


@compiled
def _load(run: int, at: int, itemsize: int) -> int:
    if itemsize >= 4:
        return load32(run, at) if itemsize == 4 else load64(run, at)
    if itemsize:
        return load8(run, at) if itemsize == 1 else load16(run, at)
    return 0


@compiled
def _pad(operation: np.ndarray, columns: np.ndarray, members: int, graphs: int, layout: np.ndarray, out: int) -> None:
    itemsize, ndim, shape = operation[ITEMSIZE], operation[NDIM] - 1, operation[AT] + 2
    sample_bytes = itemsize
    for dim in range(ndim):
        sample_bytes *= layout[shape + dim]
    if not sample_bytes:
        return
    copy_bytes(out, operation[FILL], itemsize)
    filled = itemsize
    while filled < graphs * sample_bytes:
        size = min(filled, graphs * sample_bytes - filled, _BYTES_AHEAD)
        copy_bytes(out + filled, out, size)
        filled += size

    starts, start_bytes = columns[operation[START]], operation[START + 1] * itemsize
    for member in range(members):
        if member + 4 < members:
            _prefetch_run(operation[SOURCE] + starts[member + 4] * start_bytes, min(sample_bytes, 512))
        # The dimensions from `outer` on are one run, in the store and in the batch.
        outer, run, pitch, runs = ndim, itemsize, itemsize, 1
        while outer and run == pitch:
            outer -= 1
            run, pitch = run * _dim(operation, columns, outer, member), pitch * layout[shape + outer]
        for dim in range(outer):
            runs *= _dim(operation, columns, dim, member)
        for number in range(runs if run else 0):
            offset, rest, step = 0, number, pitch
            for dim in range(outer - 1, -1, -1):
                size = _dim(operation, columns, dim, member)
                offset, rest, step = offset + rest % size * step, rest // size, step * layout[shape + dim]
            source = operation[SOURCE] + starts[member] * start_bytes + number * run
            copy_bytes(out + member * sample_bytes + offset, source, run)


@compiled
def _dim(operation: np.ndarray, columns: np.ndarray, dim: int, member: int) -> int:
    return columns[operation[DIMS + 2 * dim], member] * operation[DIMS + 2 * dim + 1]


@compiled
def _describe(operation: np.ndarray, columns: np.ndarray, members: int, graphs: int, real: int, out: int) -> None:
    """The arrays that follow from the table alone."""
    kind, lengths, scale = operation[KIND], columns[operation[LENGTH]], operation[LENGTH + 1]
    if kind == BATCH:
        for member in range(graphs):
            length = lengths[member] * scale
            for block in range(0, length, 8):  # whole blocks have no tail; the next graph overwrites the excess
                for lane in range(8):
                    store64(out, block + lane, member)
            out += 8 * length
    elif kind == PTR:
        store64(out, 0, 0)
        total = 0
        for member in range(graphs):
            total += lengths[member] * scale
            store64(out, member + 1, total)
    elif kind == NUMBERS:
        width = operation[WIDTH]
        for member in range(graphs):
            for dim in range(width):
                value = _dim(operation, columns, dim, member) if member < members else operation[FILL]
                store64(out, member * width + dim, value)
    else:
        marked = _total(columns, operation[LENGTH], real) * scale
        for at in range(_total(columns, operation[LENGTH], graphs) * scale):
            store8(out, at, at < marked)
