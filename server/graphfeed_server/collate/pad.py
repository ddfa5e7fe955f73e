"""Pads the samples to the batch's longest, in every dimension."""

import numpy as np

from ..native import compiled, copy_bytes, prefetch
from .cache_lines import LINE, copy_line
from .convert import COPY, convert
from .operations import (
    AT,
    CONVERSION,
    DIMS,
    FILL,
    ITEMSIZE,
    NDIM,
    SHIFT,
    SOURCE,
    SOURCE_END,
    SOURCE_ITEMSIZE,
    START,
    VALUES,
)

_LONGEST_FILL = 4096  # the fill doubles itself up to here, so that its source stays in the first cache
_BYTES_AHEAD = 1024


@compiled
def pad(
    operation: np.ndarray, gathered: np.ndarray, members: int, graphs: int, layout: np.ndarray, out: int, scratch: int
) -> None:
    """The operation's FILL is the address of a line of the fill."""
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

    conversion, narrow, end = operation[CONVERSION], operation[SOURCE_ITEMSIZE], operation[SOURCE_END]
    starts, start_bytes = gathered[operation[START]], operation[START + 1] * narrow
    values, shift = operation[VALUES], operation[SHIFT]
    bytes_ahead = min((sample_bytes // itemsize * narrow >> shift) + 1, _BYTES_AHEAD)
    for member in range(members):
        if member + 4 < members:
            for line in range(0, bytes_ahead, LINE):
                prefetch((operation[SOURCE] + starts[member + 4] * start_bytes >> shift) + line)
        # The dimensions from `outer` on are one run, in the store and in the batch.
        outer, run, pitch, runs = ndim, 1, 1, 1
        while outer and run == pitch:
            outer -= 1
            run, pitch = run * dimension(operation, gathered, outer, member), pitch * layout[shape + outer]
        for dim in range(outer):
            runs *= dimension(operation, gathered, dim, member)
        for number in range(runs if run else 0):
            offset, rest, step = 0, number, pitch
            for dim in range(outer - 1, -1, -1):
                size = dimension(operation, gathered, dim, member)
                offset, rest, step = offset + rest % size * step, rest // size, step * layout[shape + dim]
            source = operation[SOURCE] + starts[member] * start_bytes + number * run * narrow
            target = out + member * sample_bytes + offset * itemsize
            if conversion == COPY:
                copy_bytes(target, source, run * itemsize)
            else:
                convert(conversion, target, itemsize, source, narrow, run, values, end, shift, scratch)
                copy_line(target + run * itemsize, operation[FILL])  # over the excess; runs are written in order


@compiled
def dimension(operation: np.ndarray, gathered: np.ndarray, dim: int, member: int) -> int:
    return gathered[operation[DIMS + 2 * dim], member] * operation[DIMS + 2 * dim + 1]
