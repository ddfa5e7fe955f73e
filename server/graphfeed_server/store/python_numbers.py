"""Python numbers, and lists of them, as arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..limits import MAX_DIMENSIONS

_NUMBER_TYPES = frozenset([bool, int, float])


def flatten(value: Any) -> tuple[Sequence[Any], tuple[int, ...], set[type]] | None:
    """The numbers, their shape and their types; None unless they form a rectangle."""
    items: Sequence[Any] = [value]
    shape: tuple[int, ...] = ()
    while len(shape) <= MAX_DIMENSIONS:
        kinds = set(map(type, items))
        if kinds <= _NUMBER_TYPES:
            return items, shape, kinds
        if not kinds <= {list, tuple} or len(lengths := set(map(len, items))) > 1:
            return None
        shape += tuple(lengths)
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    return None


def dtype_for(kinds: set[type]) -> str:
    return "float32" if float in kinds else "bool" if kinds == {bool} else "int64"


def to_array(numbers: Sequence[Any], kinds: set[type], dtype: np.dtype) -> np.ndarray | None:
    """None where that would change a value by more than a float's rounding."""
    if dtype.names:
        return None if numbers else np.empty(0, dtype)
    try:
        exact = np.array(numbers, np.float64 if float in kinds or dtype.kind in "fc" else np.int64)
    except OverflowError:
        return None
    if exact.dtype == dtype:
        return exact
    with np.errstate(all="ignore"):
        converted = exact.astype(dtype)
    same = np.isfinite(converted) == np.isfinite(exact) if dtype.kind in "fc" else converted == exact
    return converted if same.all() else None
