"""Both formats of torch.save, and plain pickles, read without running their code."""

from .reader import is_pickle, is_torch_file, read_pickles
from .small_file import small_graph
from .stand_ins import NEEDS_REAL_BATCHES, NeedsTrustError
from .unpickle import loads

__all__ = [
    "NEEDS_REAL_BATCHES",
    "NeedsTrustError",
    "is_pickle",
    "is_torch_file",
    "loads",
    "read_pickles",
    "small_graph",
]
