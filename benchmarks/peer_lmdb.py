"""Pickled samples under numbered keys in LMDB, as OC20 keeps them, with the plain collate.

OC20 pickles PyG's Data. A dict of numpy arrays unpickles many times faster than tensors do, so this peer gets those.
"""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .peers import IndexBatches, collate, kept, worker_options
from .workloads import Flat, Graph, Workload

_KEY = b"%09d"  # sorts as the numbers do, so that appending fills each page


def _write(flat: Flat, folder: Path) -> None:
    import lmdb

    with lmdb.open(str(folder), map_size=2**40) as database, database.begin(write=True) as transaction:
        for index, graph in enumerate(flat.arrays()):
            sample = {key: np.ascontiguousarray(array) for key, array in graph.items()}
            transaction.put(_KEY % index, pickle.dumps(sample, pickle.HIGHEST_PROTOCOL), append=True)


class PickledSamples(Dataset):
    def __init__(self, workload: Workload) -> None:
        import lmdb

        self._database = lmdb.open(str(kept(workload, ".lmdb", _write)), readonly=True, lock=False, readahead=False)

    def __getitems__(self, chosen: np.ndarray) -> list[Graph]:
        """One transaction for a batch, and no copy before unpickling."""
        with self._database.begin(buffers=True) as transaction:
            samples = (pickle.loads(transaction.get(_KEY % index)) for index in chosen.tolist())
            return [{key: torch.from_numpy(array) for key, array in sample.items()} for sample in samples]

    def loader(self, batches: IndexBatches, workers: int) -> Iterable[Any]:
        return DataLoader(self, batch_sampler=batches, collate_fn=collate, **worker_options(workers))
