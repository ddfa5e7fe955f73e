"""What is the same in every epoch. It is apart from train.py, so that an edit of the model leaves the cache valid."""

import numpy as np
import torch
from vesin import NeighborList

CUTOFF = 3.0


def add_neighbors(atoms: dict) -> dict:
    """An edge's vector is pos[j] - pos[i] + shifts @ cell."""
    neighbors = NeighborList(cutoff=CUTOFF, full_list=True)
    i, j, shifts = neighbors.compute(atoms["pos"].numpy(), atoms["cell"].numpy(), bool(atoms["pbc"].all()), "ijS")
    edges = torch.from_numpy(np.stack([i, j]).astype(np.int64))
    return atoms | {"edge_index": edges, "shifts": torch.from_numpy(shifts)}
