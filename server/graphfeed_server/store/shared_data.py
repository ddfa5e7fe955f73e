"""Samples may point at the same part of a field's data. Work on the data is done once for each part."""

from collections.abc import Iterator

import numpy as np

from graphfeed_common.narrow import Coded, Flat

_MOST_SAMPLES, _MOST_ELEMENTS = 1 << 14, 1 << 17  # in a group, which stays in the cache while it is converted


def distinct_parts(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One sample for each distinct part, and for each sample, the number of its part."""
    filled = sizes > 0
    if (np.diff(starts[filled]) > 0).all():
        every = np.arange(len(starts))
        return every, every
    _, first, which = np.unique(np.where(filled, starts, -1), return_index=True, return_inverse=True)
    return first, which


def in_groups(data: Flat, starts: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[Flat, np.ndarray, np.ndarray]]:
    """A few parts at a time: an array, and their starts and sizes in it. Only a large part, alone, may be `Coded`."""
    ends, first = np.cumsum(sizes), 0
    while first < len(starts):
        fitting = int(ends.searchsorted(ends[first] - sizes[first] + _MOST_ELEMENTS, "right"))
        last = min(first + _MOST_SAMPLES, max(fitting, first + 1))
        begins, lengths = starts[first:last], sizes[first:last]
        is_coded = isinstance(data, Coded) and fitting > first
        yield (*_decoded(data, begins, lengths), lengths) if is_coded else (data, begins, lengths)
        first = last


def _decoded(data: Flat, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    begins = np.cumsum(sizes) - sizes
    shifts = (starts - begins)[sizes > 0]
    if len(shifts) and (shifts == shifts[0]).all():
        return data[shifts[0] : shifts[0] + sizes.sum()], begins
    return data[np.repeat(starts - begins, sizes) + np.arange(sizes.sum())], begins
