"""Hugging Face's `Trainer` saves no dataset's position, and tells the epoch only to the loader that it holds."""

from types import FrameType

from graphfeed_common.assumptions import TRANSFORMERS_FRAMES
from graphfeed_protos.errors import UsageError

from .._distributed.cursor import Cursor, Epochs
from .callers import callers

RECIPE = (
    "Give the Trainer samples in place of batches: train_dataset=dataset.samples or graphfeed.load(...), with your "
    'data_collator. See "Hugging Face Trainer" in docs/guides/trainers.md.'
)


def is_calling() -> bool:
    return bool(_running_methods())


def follow_resume(cursor: Cursor) -> None:
    """Goes to the epoch that a resumed Trainer is in, and raises if it is in the middle of one."""
    methods = _running_methods()
    if "train" not in methods or not methods.keys().isdisjoint(["evaluation_loop", "prediction_loop"]):
        return
    with TRANSFORMERS_FRAMES.relied_on():
        trainer, checkpoint = (methods["train"].f_locals[name] for name in ("self", "resume_from_checkpoint"))
    epoch, share_done = divmod(trainer.state.epoch or 0, 1)
    if not checkpoint or (cursor.epoch > epoch and not cursor.is_restored):
        return
    if share_done and not trainer.args.ignore_data_skip:
        raise UsageError(f"A Hugging Face Trainer cannot resume this dataset in the middle of an epoch. {RECIPE}")
    if cursor.epochs is Epochs.AUTOMATIC and not cursor.is_restored:
        cursor.go_to_epoch(int(epoch))


def _running_methods() -> dict[str, FrameType]:
    frames = [(module, frame) for module, frame in callers() if module.startswith("transformers.")]
    if frames:
        TRANSFORMERS_FRAMES.warn_without_names()
    return {frame.f_code.co_name: frame for module, frame in frames if module == "transformers.trainer"}
