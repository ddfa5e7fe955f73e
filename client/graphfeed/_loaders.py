"""Stops the ways of wrapping a dataset that would give wrong batches with no error."""

import sys
from types import FrameType

from torch.utils.data import get_worker_info

from graphfeed_protos.errors import UsageError

_FRAMES_SEARCHED = 12


def yields_here(needs_epoch: bool) -> bool:
    """Every worker has a copy of the dataset, so only the first may yield."""
    worker = get_worker_info()
    if worker and needs_epoch:
        raise UsageError(
            "A loader's workers get a new copy of this dataset in every epoch, so each would have the same order. "
            "Use num_workers=0 (the server has done the work already), or call set_epoch(epoch) before each epoch."
        )
    return not worker or worker.id == 0


def check_caller() -> None:
    """Loaders tell a dataset nothing about what they will do with its batches, so we look at who is asking."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_FRAMES_SEARCHED):
        if frame is None:
            return
        module, caller = (
            frame.f_globals.get("__name__"),
            frame.f_locals.get("self") if _is_loader_code(frame) else None,
        )
        if module == "accelerate.data_loader":
            raise UsageError(
                "accelerate.prepare would shard these batches a second time, and slice their graphs apart. "
                "Leave this loader out of prepare(), and iterate over the dataset itself: it is sharded already."
            )
        if getattr(caller, "auto_collation", False):
            raise UsageError(
                "This DataLoader would collate batches into batches of batches. "
                "Pass batch_size=None to it, or iterate over the dataset itself."
            )
        frame = frame.f_back


def _is_loader_code(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.utils.data._utils.fetch"
