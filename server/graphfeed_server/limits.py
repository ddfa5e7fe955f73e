"""Limits on input, far above what real data needs. docs/reference/limits.md lists them."""

MAX_NESTING = 64  # containers inside containers, in a file or a sample
MAX_FIELDS = 4096  # in a sample
MAX_DIMENSIONS = 16  # of a tensor
MAX_ELEMENTS = 2**40  # of a tensor, and nodes of a graph
MAX_JSON_SAMPLE_BYTES = 256 << 20
