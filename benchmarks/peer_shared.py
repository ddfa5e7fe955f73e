"""Flat tensors in shared memory, which torch.multiprocessing hands to the ranks that it spawns without a copy.

They are gathered through numpy views, which takes less time than `index_select`.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .peers import FlatGather, IndexBatches, by_index_batches
from .workloads import Flat, Workload


class SharedTensors:
    def __init__(self, workload: Workload) -> None:
        flat = workload.flat()
        self._y_is_per_graph = flat.y_is_per_graph
        arrays = {name: value for name, value in vars(flat).items() if isinstance(value, np.ndarray)}
        self._tensors = {name: torch.from_numpy(array).share_memory_() for name, array in arrays.items()}

    def loader(self, batches: IndexBatches, workers: int) -> Iterable[Any]:
        views = {name: tensor.numpy() for name, tensor in self._tensors.items()}
        return by_index_batches(FlatGather(Flat(**views, y_is_per_graph=self._y_is_per_graph)), batches, workers)
