"""Samples may point at the same run of a field's data. Work on the data is done once for each run."""

import numpy as np


def distinct_runs(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One sample for each distinct run, and for each sample, the number of its run."""
    filled = sizes > 0
    if (np.diff(starts[filled]) > 0).all():
        every = np.arange(len(starts))
        return every, every
    _, first, which = np.unique(np.where(filled, starts, -1), return_index=True, return_inverse=True)
    return first, which
