"""Warns where the ranks of a node put their batches on one GPU while another idles.

It uses no collective, since only some ranks may iterate, and it touches no GPU but this rank's own.
"""

import contextlib
import os
import re
import socket
import warnings
from itertools import count

import torch
import torch.distributed as dist

from .._distributed.board import Board, have_store

# A rank's number on its node, and the ranks there. The innermost launcher comes first.
_VARIABLES = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
_checked: set[tuple[int, bool]] = set()
_has_warned = False


def check(index: int, *, is_chosen: bool) -> None:
    """`is_chosen` says that the user or the trainer has named this GPU."""
    global _has_warned
    has_group = have_store()
    if _has_warned or (index, has_group) in _checked:
        return
    _checked.add((index, has_group))
    gpus, (local_rank, ranks) = torch.cuda.device_count(), _place_on_node()
    if gpus < 2:
        return
    if has_group:
        sharers = _ranks_so_far_on(index)
        ranks = ranks if ranks >= sharers else dist.get_world_size()  # the launcher's count is not of ranks
        _has_warned = sharers > 1 and ranks - sharers < gpus - 1  # too few are left for the other GPUs
    else:  # no one to ask, so: the default GPU, where dealing them in turn or in blocks would both give another
        is_misplaced = local_rank % gpus != 0 and local_rank * gpus >= ranks
        _has_warned = index == 0 and not is_chosen and is_misplaced
    if _has_warned:
        warnings.warn(
            f"graphfeed: several ranks of this node put their batches on cuda:{index}, while others of its {gpus} GPUs "
            "idle. In each rank, call torch.cuda.set_device(local_rank % torch.cuda.device_count()) before the first "
            'batch, and leave device= at "auto". To share one GPU on purpose, hide the rest with CUDA_VISIBLE_DEVICES.',
            stacklevel=5,
        )


def _place_on_node() -> tuple[int, int]:
    """0 for what the launcher does not say. Slurm lists each node's tasks, as in "8(x2),4", and the most counts."""
    for rank_name, size_name in _VARIABLES:
        if (rank := os.environ.get(rank_name, "")).isdecimal():
            sizes = re.findall(r"(?:^|,)(\d+)", os.environ.get(size_name, ""))
            return int(rank), max(map(int, sizes), default=0)
    return 0, 0


def _ranks_so_far_on(index: int) -> int:
    """This one included, so the last to come knows them all."""
    with contextlib.suppress(RuntimeError):  # the store ends with rank 0
        board, rank, gpu = Board(), str(dist.get_rank()), _name_of(index)
        return next(seat for seat in count(1) if board.post_if_first(f"gpu/{gpu}/{seat}", rank) == rank)
    return 1


def _name_of(index: int) -> str:
    """Equal in the processes that mean one device. A scheduler may number the GPUs anew for each task."""
    with contextlib.suppress(AttributeError, AssertionError):  # an older torch gives no uuid
        return f"{socket.gethostname()}/{torch.cuda.get_device_properties(index).uuid}"
    return f"{socket.gethostname()}/{os.environ.get('CUDA_VISIBLE_DEVICES')}/{index}"
