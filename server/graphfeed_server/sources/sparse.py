"""Compressed sparse layouts, as coordinates."""

import numpy as np

from .samples import SparseTensor


def from_compressed(
    layout: str, pointers: np.ndarray, plain: np.ndarray, values: np.ndarray, shape: tuple[int, ...]
) -> SparseTensor:
    """Raises ValueError if the parts do not fit together."""
    counts = np.diff(pointers)
    if pointers.ndim != 1 or (counts < 0).any() or counts.sum() != len(plain):
        raise ValueError("a compressed sparse tensor is batched, or its pointers do not match its entries")
    compressed = np.repeat(np.arange(len(counts)), counts)
    indices = np.stack([compressed, plain] if layout == "csr" else [plain, compressed])
    return SparseTensor(layout, indices.astype(np.int64), values, shape)
