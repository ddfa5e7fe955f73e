"""Which device a dataset's `device=` means at this moment."""

import torch
from torch.utils.data import get_worker_info

from graphfeed_protos.errors import UsageError

from .._integrations import lightning
from . import cuda_forks, shared_gpu

_CPU = torch.device("cpu")


def resolve_device(wanted: torch.device | str | int | None) -> torch.device:
    """The trainer's device or the current GPU, and not LOCAL_RANK's: two ranks may share one."""
    in_worker = get_worker_info() is not None
    if wanted is None or (wanted == "auto" and in_worker):
        return _CPU
    if wanted == "auto":  # the trainer first, because even asking for GPUs spoils a later fork
        wanted = lightning.trainer_device() or ("cuda" if torch.cuda.is_available() else _CPU)
    device = torch.device("cuda", wanted) if isinstance(wanted, int) else torch.device(wanted)
    if device.type != "cuda":
        return device
    if in_worker:
        raise UsageError("A loader's worker may not use CUDA. Use num_workers=0: the server has done the work already.")
    cuda_forks.check_process()
    if not torch.cuda.is_available():
        raise UsageError(f'device is {device}, but this torch finds no GPU. Use device="auto" or "cpu".')
    cuda_forks.note_use()
    index = torch.cuda.current_device() if device.index is None else device.index
    shared_gpu.check(index, is_chosen=device.index is not None)
    return torch.device("cuda", index)
