"""Joins the samples' sparse tensors into one."""

from typing import Any

import numpy as np
import torch

from graphfeed_common.tensors import to_tensor

_SHIFTED_DIMENSIONS = {"concat": 1, "index": 2}


def join_sparse(samples: list[Any], layout: str, rule: str) -> Any:
    """Each sample is its coordinates, values and shape. `index` puts them on a diagonal, as PyG does with `adj`."""
    if rule == "list":
        return [_tensor(indices, entries, size, layout) for indices, entries, size in samples]
    coordinates, values, shapes = zip(*samples)
    owners = np.repeat(np.arange(len(samples)), list(map(len, values)))
    joined, shape = np.concatenate(coordinates, 1), list(shapes[0])
    if rule == "stack":  # a stack of compressed matrices would need equally many entries in each
        return _tensor(np.vstack([owners, joined]), np.concatenate(values), [len(samples), *shape], "coo")
    for dim in range(_SHIFTED_DIMENSIONS[rule]):
        sizes = np.array([each[dim] for each in shapes])
        joined[dim] += (np.cumsum(sizes) - sizes)[owners]
        shape[dim] = int(sizes.sum())
    return _tensor(joined, np.concatenate(values), shape, layout)


def _tensor(coordinates: np.ndarray, values: np.ndarray, shape: list[int], layout: str) -> torch.Tensor:
    tensor = torch.sparse_coo_tensor(
        to_tensor(coordinates), to_tensor(values), shape, device="cpu", check_invariants=False
    )
    return tensor.coalesce() if layout == "coo" else getattr(tensor, f"to_sparse_{layout}")()
