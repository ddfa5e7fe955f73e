"""Pinned memory, from which a GPU can copy while the host goes on. A failure to get some is slower, and never wrong."""

import contextlib
import os
import warnings
import weakref
from functools import partial

import torch

from graphfeed_common.mapping import Mapping

_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every device
_is_pinned: "weakref.WeakKeyDictionary[Mapping, bool]" = weakref.WeakKeyDictionary()
_has_warned = False


def pin(ring: Mapping, device: torch.device) -> bool:
    """Tries once for each ring. It stays pinned until it is unmapped."""
    if ring not in _is_pinned:
        with torch.cuda.device(device):
            code = int(torch.cuda.cudart().cudaHostRegister(ring.address, ring.size, _PORTABLE))
        _is_pinned[ring] = code == 0
        if code:
            _clear_error(device)
            _warn(f"the ring's {ring.size:,} bytes (cudaHostRegister gave error {code})", "is copied once more")
        else:
            ring.before_unmap.append(partial(_unpin, ring.address, device, os.getpid()))
    return _is_pinned[ring]


def allocate(size: int, device: torch.device) -> torch.Tensor | None:
    """From torch's own pool, which does not use it again while a copy reads it."""
    try:
        with torch.cuda.device(device):  # or this would make a context on the current one
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    except RuntimeError as error:
        _clear_error(device)
        reason = str(error).partition("\n")[0]
        _warn(f"{size:,} bytes ({reason})", "makes the trainer wait for its copy")
        return None


def _unpin(address: int, device: torch.device, pid: int) -> None:
    """Unmapping without this makes a later registration at the same address fail."""
    if os.getpid() == pid:  # a forked child has no CUDA
        with contextlib.suppress(RuntimeError), torch.cuda.device(device):
            if int(torch.cuda.cudart().cudaHostUnregister(address)):
                _clear_error(device)


def _clear_error(device: torch.device) -> None:
    """The failure would surface at the user's next kernel, so let it surface at one of ours."""
    with contextlib.suppress(RuntimeError):
        torch.zeros(1, device=device).add_(1)


def _warn(what: str, cost: str) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            f"graphfeed: CUDA could not pin {what}, so each batch {cost} on its way to the GPU. The batches are "
            "right, and stats().unpinned_batches counts them. Where pinned memory is capped, as under WSL2, pin "
            "less: use smaller batches, and close() the datasets that you are done with.",
            stacklevel=2,
        )
