"""A padding value as the bytes of a dtype."""

import numpy as np

from graphfeed_protos.dtypes import DTYPES

from ..store.python_numbers import to_array


def fill_bytes(fill: int | float, dtype: np.dtype) -> np.ndarray | None:
    """None if the dtype cannot hold it."""
    if fill == 0:
        return np.zeros(dtype.itemsize, np.uint8)
    if dtype == DTYPES["bfloat16"]:  # the upper half of a float32, rounded to even
        if (wide := fill_bytes(fill, DTYPES["float32"])) is None:
            return None
        bits = int(wide.view(np.uint32)[0])
        return np.array([(bits + 0x7FFF + (bits >> 16 & 1)) >> 16], "<u2").view(np.uint8)
    value = to_array([fill], {type(fill)}, dtype)
    return None if value is None else value.view(np.uint8)
