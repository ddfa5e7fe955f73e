"""Gives a static batch's filler edges a length. A length of 0 has no finite gradient, and masking does not mend NaN."""

import numpy as np

from graphfeed_common.batches.corners import CORNERS

from ..native import compiled, copy_bytes, store32, store64
from .operations import (
    AT,
    AXIS,
    ENDS,
    FILL,
    FIRST_END,
    FIRST_NODES,
    INDEX,
    ITEMSIZE,
    KIND,
    LENGTH,
    OTHER_NODES,
    ROWS,
    WIDTH,
)


@compiled
def spread(operation: np.ndarray, gathered: np.ndarray, members: int, layout: np.ndarray, out: int) -> None:
    """Over what `join` wrote: the first filler nodes move to their corners, and each end of an edge to its own."""
    length, filler = layout[operation[AT] + 1 + operation[AXIS]], gathered[operation[LENGTH], members]
    width, itemsize = operation[WIDTH], operation[ITEMSIZE]
    if operation[KIND] != INDEX:
        copy_bytes(out + (length - filler) * width * itemsize, operation[FILL], min(filler, CORNERS) * width * itemsize)
        return
    for row in range(operation[ROWS]):
        end = row % operation[ENDS]
        nodes = gathered[operation[OTHER_NODES] if end else operation[FIRST_NODES]]
        real = 0
        for member in range(members):
            real += nodes[member]
        for place in range(width):
            node = real + (operation[FIRST_END] + end + place) % min(nodes[members], CORNERS)
            for edge in range((row + 1) * length - filler, (row + 1) * length):
                if itemsize == 8:
                    store64(out, edge * width + place, node)
                else:
                    store32(out, edge * width + place, node)
