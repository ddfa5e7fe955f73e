"""Both formats of torch.save, and plain pickles, read without running their code."""

from .unpickle import NeedsTrustError, loads

__all__ = ["NeedsTrustError", "loads"]
