"""Samples may point at the same part of a field's data. Work on the data is done once for each part."""

import numpy as np


def distinct_parts(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One sample for each distinct part, and for each sample, the number of its part."""
    filled = sizes > 0
    if (np.diff(starts[filled]) > 0).all():
        every = np.arange(len(starts))
        return every, every
    _, first, which = np.unique(np.where(filled, starts, -1), return_index=True, return_inverse=True)
    return first, which
