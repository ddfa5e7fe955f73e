"""How the kernel is told what to do.

A program has one operation, a row of integers, for each array of the batch. Operations refer to each sample's
numbers as (column, scale), as the dataset's `Ref`s do.
"""

from ..limits import MAX_DIMENSIONS

# Kinds of operation.
CONCAT, BLOBS, INDEX, BATCH, PAD, PTR, NUMBERS, MASK = range(8)
# An operation's fields. START and LENGTH take two places, and so does each of the DIMS.
KIND, SOURCE, SOURCE_ITEMSIZE, ITEMSIZE, WIDTH, ROWS, FIRST_NODES, OTHER_NODES, FILL, AT, AXIS, NDIM = range(12)
START, LENGTH, DIMS = 12, 14, 16
OPERATION_FIELDS = DIMS + 2 * MAX_DIMENSIONS
