"""The narrowest type that keeps every value of an array. It depends on the values alone."""

from collections.abc import Callable, Iterator

import numpy as np

from .buffer import Buffer
from .context import Context

_BLOCK = 1 << 16  # elements, so that several passes over one block find it in the cache
_MOST_DECIMALS = 9


def blocks_of(data: np.ndarray, context: Context) -> Iterator[tuple[int, np.ndarray]]:
    for start in range(0, len(data), _BLOCK):
        context.progress.tick()
        yield start, data[start : start + _BLOCK]


def narrowed(buffer: Buffer, dtype: np.dtype, context: Context) -> np.ndarray:
    """Integers that are never negative rest unsigned. The buffer may be used up."""
    data = buffer.array(dtype)
    if dtype.kind not in "iu":
        return data
    # A negative number sets the highest bit, and so keeps the full width.
    bits = 0
    for _, block in blocks_of(data.view(f"u{dtype.itemsize}"), context):
        bits |= int(np.bitwise_or.reduce(block))
    narrow = np.min_scalar_type(bits)
    return data if narrow.itemsize == dtype.itemsize else _moved(buffer, data, narrow, context)


def narrowed_floats(buffer: Buffer, context: Context) -> tuple[np.ndarray, int]:
    """float64 rests as float32 if that is exact, or is exact once rounded to a number of decimals, which comes too."""
    data = buffer.array(np.dtype(np.float64))

    def survives(restore: Callable[[np.ndarray], np.ndarray]) -> bool:
        return all(
            np.array_equal(restore(block.astype(np.float32).astype(np.float64)).view(np.int64), block.view(np.int64))
            for _, block in blocks_of(data, context)
        )

    with np.errstate(all="ignore"):
        for decimals in range(_MOST_DECIMALS + 1):
            if survives(lambda block, decimals=decimals: block.round(decimals) if decimals else block):  # type: ignore[misc]
                return _moved(buffer, data, np.dtype(np.float32), context), decimals
    return data, 0


def _moved(source: Buffer, wide: np.ndarray, dtype: np.dtype, context: Context) -> np.ndarray:
    """Frees the wide data as it goes."""
    target, released = Buffer(context.allocator), 0
    target.extend(len(wide) * dtype.itemsize, replaces_more=True)
    narrow = target.array(dtype)
    for start, block in blocks_of(wide, context):
        np.copyto(narrow[start : start + len(block)], block, "unsafe")
        released = source.release(released, (start + len(block)) * wide.itemsize)
    return narrow
