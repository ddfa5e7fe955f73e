"""How the kernel is told what to do.

A program has one operation, a row of integers, for each array of the batch. Operations refer to each sample's
numbers as (column, scale), as the dataset's `Ref`s do.
"""

from ..limits import MAX_DIMENSIONS

# Kinds of operation.
CONCAT, BLOBS, INDEX, BATCH, PAD, PTR, NUMBERS, MASK = range(8)
# An operation's fields. START and LENGTH take two places, and so does each of the DIMS.
KIND, ITEMSIZE, AT, AXIS, NDIM, FILL = range(6)  # AT is the array's place in the layout
SOURCE, SOURCE_END, SOURCE_ITEMSIZE, CONVERSION, STRIDE = range(6, 11)
ROWS, WIDTH = 11, 12  # the elements of the dimensions before the axis, and of those after it
ENDS, FIRST_NODES, OTHER_NODES = 13, 14, 15  # of an index: the first of every ENDS rows counts FIRST_NODES
IS_SPREAD, FIRST_END = 16, 17  # of positions, and of the indexes between them, in a static batch
VALUES, SHIFT = 18, 19  # of what is `Coded`: see `convert`
START, LENGTH, DIMS = 20, 22, 24
OPERATION_FIELDS = DIMS + 2 * MAX_DIMENSIONS
