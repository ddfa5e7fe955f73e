"""A number that the user has typed, for `pad:VALUE` or `--fill`, as the bytes of a dtype."""

import math

import numpy as np

from graphfeed_protos.dtypes import DTYPES

from .casting import convert


def fill_bytes(fill: int | float, dtype: np.dtype) -> np.ndarray | None:
    """None if the dtype cannot hold it."""
    if fill == 0:
        return np.zeros(dtype.itemsize, np.uint8)
    if (dtype.names and dtype != DTYPES["bfloat16"]) or (type(fill) is int and not -(2**63) <= fill < 2**63):
        return None
    with np.errstate(all="ignore"):
        exact = np.array([fill])
        value, checked = convert(exact, dtype), exact.astype(np.float32 if dtype.names else dtype)
    fits = checked[0] == fill if dtype.kind in "biu" else np.isfinite(checked[0]) == math.isfinite(fill)
    return value.view(np.uint8) if fits else None
