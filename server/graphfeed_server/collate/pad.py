"""Pads the samples to the batch's longest, in every dimension."""

import numpy as np

from ..native import compiled, copy_bytes, prefetch
from .cache_lines import LINE
from .operations import AT, DIMS, FILL, ITEMSIZE, NDIM, SOURCE, START

_LONGEST_FILL = 4096  # the fill doubles itself up to here, so that its source stays in the first cache
_BYTES_AHEAD = 1024


@compiled
def pad(operation: np.ndarray, columns: np.ndarray, members: int, graphs: int, layout: np.ndarray, out: int) -> None:
    itemsize, ndim, shape = operation[ITEMSIZE], operation[NDIM] - 1, operation[AT] + 2
    sample_bytes = itemsize
    for dim in range(ndim):
        sample_bytes *= layout[shape + dim]
    if not sample_bytes:
        return
    copy_bytes(out, operation[FILL], itemsize)
    filled = itemsize
    while filled < graphs * sample_bytes:
        size = min(filled, graphs * sample_bytes - filled, _LONGEST_FILL)
        copy_bytes(out + filled, out, size)
        filled += size

    starts, start_bytes = columns[operation[START]], operation[START + 1] * itemsize
    for member in range(members):
        if member + 4 < members:
            for line in range(0, min(sample_bytes, _BYTES_AHEAD), LINE):
                prefetch(operation[SOURCE] + starts[member + 4] * start_bytes + line)
        # The dimensions from `outer` on are one run, in the store and in the batch.
        outer, run, pitch, runs = ndim, itemsize, itemsize, 1
        while outer and run == pitch:
            outer -= 1
            run, pitch = run * dimension(operation, columns, outer, member), pitch * layout[shape + outer]
        for dim in range(outer):
            runs *= dimension(operation, columns, dim, member)
        for number in range(runs if run else 0):
            offset, rest, step = 0, number, pitch
            for dim in range(outer - 1, -1, -1):
                size = dimension(operation, columns, dim, member)
                offset, rest, step = offset + rest % size * step, rest // size, step * layout[shape + dim]
            source = operation[SOURCE] + starts[member] * start_bytes + number * run
            copy_bytes(out + member * sample_bytes + offset, source, run)


@compiled
def dimension(operation: np.ndarray, columns: np.ndarray, dim: int, member: int) -> int:
    return columns[operation[DIMS + 2 * dim], member] * operation[DIMS + 2 * dim + 1]
