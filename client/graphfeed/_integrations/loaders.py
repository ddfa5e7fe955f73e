"""Stops the ways of wrapping a dataset that would give wrong batches with no error.

A loader's workers iterate over copies of the dataset, and the original never hears of their progress. So as they
start, we decide in the parent whether a copy can give the right batches. The copy carries the verdict and raises
it, because an error in a fork handler is ignored.
"""

import os
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data.dataloader import _BaseDataLoaderIter

from graphfeed_protos.errors import UsageError

from .._distributed.position import Cursor
from . import lightning
from .callers import callers

_ACCELERATE = "accelerate.data_loader"
_SHARDED_TWICE = (
    "accelerate.prepare would shard these batches a second time, and slice their graphs apart. "
    "Leave this loader out of prepare(), and iterate over the dataset itself: it is sharded already."
)
NO_WORKERS = "Use num_workers=0: the server has done the work already."
_SAME_ORDER = (
    "A loader's workers get a new copy of this dataset in every epoch, so each would have the same order. "
    f"{NO_WORKERS} Or call set_epoch(epoch) before each epoch."
)


def check_caller(dataset: Any) -> None:
    for module, frame in callers():
        if module == _ACCELERATE:
            raise UsageError(_SHARDED_TWICE)
        fetcher = frame.f_locals.get("self") if module == "torch.utils.data._utils.fetch" else None
        if fetcher and fetcher.auto_collation and fetcher.dataset is dataset:
            raise UsageError(
                "This DataLoader would collate batches into batches of batches. "
                "Pass batch_size=None to it, or iterate over the dataset itself."
            )


def yields_here(dataset: Any, cursor: Cursor, is_random: bool) -> bool:
    """Every worker has a copy of the dataset, so only the first may yield."""
    worker = get_worker_info()
    if not worker:
        return True
    if worker.dataset is not dataset:  # the wrapper may shard by worker, and the parent cannot see our position
        raise UsageError(
            f"A dataset inside another would lose or repeat batches in a loader's workers. {NO_WORKERS} "
            "Or give the loader this dataset itself, with your code as its transform=."
        )
    if worker.id == 0 and (cursor.refusal or (is_random and not cursor.is_explicit)):
        raise UsageError(cursor.refusal or _SAME_ORDER)
    return worker.id == 0


def note_copy(cursor: Cursor, is_random: bool) -> None:
    """The dataset is about to be forked or pickled, perhaps for a loader's first worker."""
    iterator = _starting_first_worker()
    if iterator is None:
        return
    cursor.refusal = ""
    if any(module == _ACCELERATE for module, _ in callers()):
        cursor.refusal = _SHARDED_TWICE
    elif lightning.is_opening_training_loader():
        cursor.refusal = f"Lightning cannot set the epoch or the position of a dataset in a worker. {NO_WORKERS}"
    elif cursor.is_restored and (cursor.position.steps_taken or cursor.is_spent):
        cursor.refusal = f"A loader's workers would resume from this state again in every epoch. {NO_WORKERS}"
    elif is_random and iterator._persistent_workers:
        cursor.refusal = f"set_epoch() does not reach persistent workers. {NO_WORKERS}"
    elif is_random and (cursor.is_with_workers or not cursor.is_freshly_set):
        cursor.refusal = _SAME_ORDER
    cursor.is_with_workers = True


def _starting_first_worker() -> Any:
    for _, frame in callers():
        if frame.f_code.co_name == "__init__" and isinstance(own := frame.f_locals.get("self"), _BaseDataLoaderIter):
            # A map-style loader makes no pass over us. Its collate_fn or its transform may hold us all the same.
            return own if getattr(own, "_workers", None) == [] and isinstance(own._dataset, IterableDataset) else None
    return None


def _before_fork() -> None:
    dataset = getattr(_starting_first_worker(), "_dataset", None)
    if isinstance(cursor := getattr(dataset, "_cursor", None), Cursor):
        note_copy(cursor, dataset._depends_on_epoch)  # type: ignore[union-attr]


os.register_at_fork(before=_before_fork)
