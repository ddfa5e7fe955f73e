"""Stops the ways of wrapping a dataset that would give wrong batches with no error.

A loader's workers iterate over copies of the dataset, and the original never hears of their progress. So as they
start, we decide in the parent whether a copy can give the right batches. The copy carries the verdict and raises
it, because an error in a fork handler is ignored.
"""

import os
import sys
from typing import Any

from torch.utils.data import IterableDataset, dataloader, get_worker_info

from graphfeed_common.assumptions import ACCELERATE_LOADERS, LOADER_FRAMES, AssumptionError
from graphfeed_protos.errors import UsageError

from .._distributed.cursor import Cursor, Epochs, Phase, Reader
from . import hugging_face, lightning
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
    LOADER_FRAMES.warn_without_names()
    if refusal := _refusal_of_accelerate():
        raise UsageError(refusal)
    for module, frame in callers():
        fetcher = frame.f_locals.get("self") if module == "torch.utils.data._utils.fetch" else None
        with LOADER_FRAMES.relied_on():
            batches_again = fetcher and fetcher.auto_collation and fetcher.dataset is dataset
        if batches_again:
            raise UsageError(
                "This DataLoader would collate batches into batches of batches. "
                "Pass batch_size=None to it, or iterate over the dataset itself."
            )


def check_skipping() -> None:
    """accelerate's skip_first_batches takes whatever it gets for a DataLoader, and asks for its `dataset`."""
    if any(module == _ACCELERATE for module, _ in callers()):
        own_loop = "Save its state_dict() instead, as accelerator.register_for_checkpointing(dataset) does."
        remedy = hugging_face.RECIPE if hugging_face.is_calling() else own_loop
        raise UsageError(f"skip_first_batches cannot resume this dataset in the middle of an epoch. {remedy}")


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
    if worker.id == 0 and (cursor.refusal or (is_random and cursor.epochs is Epochs.AUTOMATIC)):
        raise UsageError(cursor.refusal or _SAME_ORDER)
    return worker.id == 0


def note_copy(cursor: Cursor, is_random: bool) -> None:
    """The dataset is about to be forked or pickled, perhaps for a loader's first worker."""
    iterator = _starting_first_worker()
    if iterator is None:
        return
    try:
        with LOADER_FRAMES.relied_on():
            cursor.refusal = _refusal_of_workers(cursor, is_random, are_persistent=iterator._persistent_workers)
    except AssumptionError as error:
        cursor.refusal = str(error)
    cursor.reader = Reader.WORKER


def _refusal_of_workers(cursor: Cursor, is_random: bool, *, are_persistent: bool) -> str:
    if refusal := _refusal_of_accelerate():
        return refusal
    if lightning.is_opening_training_loader():
        return f"Lightning cannot set the epoch or the position of a dataset in a worker. {NO_WORKERS}"
    if cursor.phase is Phase.SPENT or (cursor.is_restored and cursor.position.steps_taken):
        return f"A loader's workers would resume from this state again in every epoch. {NO_WORKERS}"
    if is_random and are_persistent:
        return f"set_epoch() does not reach persistent workers. {NO_WORKERS}"
    is_epoch_new = cursor.epochs is Epochs.JUST_SET and cursor.reader is Reader.ORIGINAL
    return _SAME_ORDER if is_random and not is_epoch_new else ""


def _refusal_of_accelerate() -> str:
    if "accelerate" in sys.modules:
        ACCELERATE_LOADERS.warn_without_names()
    if not any(module == _ACCELERATE for module, _ in callers()):
        return ""
    if hugging_face.is_calling():
        return f"A Hugging Face Trainer would shard these batches again, or lose their place. {hugging_face.RECIPE}"
    return _SHARDED_TWICE


def _starting_first_worker() -> Any:
    kind = getattr(dataloader, "_BaseDataLoaderIter", ())  # without it, `check_caller` warns
    for _, frame in callers():
        if frame.f_code.co_name == "__init__" and isinstance(own := frame.f_locals.get("self"), kind):
            # A map-style loader makes no pass over us. Its collate_fn or its transform may hold us all the same.
            is_first = getattr(own, "_workers", None) == []
            return own if is_first and isinstance(own._dataset, IterableDataset) else None
    return None


def _before_fork() -> None:
    dataset = getattr(_starting_first_worker(), "_dataset", None)
    if isinstance(cursor := getattr(dataset, "_cursor", None), Cursor):
        note_copy(cursor, dataset._depends_on_epoch)  # type: ignore[union-attr]


os.register_at_fork(before=_before_fork)
