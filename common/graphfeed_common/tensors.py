"""Arrays to torch tensors and back, without a copy. Importing this imports torch."""

import numpy as np
import torch

from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES, carrier


def to_tensor(array: np.ndarray) -> torch.Tensor:
    if not array.dtype.names:
        return torch.from_numpy(array)
    name = DTYPE_NAMES[array.dtype]
    return torch.from_numpy(array.view(carrier(name))).view(getattr(torch, name))


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Raises TypeError for a dtype that we cannot hold."""
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise TypeError(f"tensors of {tensor.dtype} are not supported")
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if not DTYPES[name].names:
        return tensor.numpy()
    return tensor.view(getattr(torch, carrier(name).name)).numpy().view(DTYPES[name])
