"""Keeps a dataset's position and Lightning's count of batches in step across a resume.

Lightning ends an epoch by its own count, which it takes from the checkpoint whatever the number of ranks is now.
It also leaves a checkpoint's loader states unread once `estimated_stepping_batches` has set up the loaders, and
never tells the epoch to a dataset inside a DataLoader. Each would lose or repeat samples with no error. It has no
hook for datasets, so we find its loops on the stack, and import nothing of it.
"""

from collections.abc import Mapping
from typing import Any

from graphfeed_protos.errors import UsageError

from .._distributed.position import Cursor
from .callers import callers

_PACKAGES = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")
_NO_STATE = (
    "this checkpoint is from the middle of an epoch, and a plain DataLoader saves no position. The epoch goes on at "
    "Lightning's batch {}, which loses or repeats samples if the ranks, data or settings have changed. "
    "Give Lightning the dataset itself, or a StatefulDataLoader."
)


class Fit:
    """Lightning's fit loop, as seen by one of the datasets that it trains on."""

    def __init__(self, loop: Any, dataset: Any, cursor: Cursor, loader: Any, *, is_fetching: bool) -> None:
        self._loop, self._dataset, self._cursor, self._loader = loop, dataset, cursor, loader
        self._batches = loop.epoch_loop.batch_progress
        self._epoch: int = loop.epoch_progress.current.processed
        self.is_fetching = is_fetching  # for a training step, and not for a hook of the user's

    def load_unread_state(self) -> None:
        loaders = [each for each in self._loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
        states = getattr(self._loop, "_combined_loader_states_to_load", [])
        if len(states) != len(loaders):
            return
        for at, (loader, state) in enumerate(zip(loaders, states)):
            own = state.get("dataset_state", state) if loader is self._loader else None
            if isinstance(own, Mapping) and "just_finished" in own:
                states[at] = {}
                if self._loop.restarting or own["epoch"] - own["just_finished"] == self._epoch:
                    self._dataset.load_state_dict(own)

    @property
    def resumes_mid_epoch(self) -> bool:
        """Then the position holds, even if the user or a cycled loader numbers epochs in another way."""
        cursor, batches = self._cursor, self._batches
        return bool(
            cursor.is_restored and cursor.position.steps_taken and batches.current.ready and not batches.is_last_batch
        )

    @property
    def is_mid_step(self) -> bool:
        """A signal or an exception can save a checkpoint while the model has yet to learn from the latest batch."""
        count, fetcher = self._batches.current, self._loop._data_fetcher
        return count.ready > count.processed or (fetcher is not None and fetcher.fetched == count.ready + 1)

    def keep_epoch_open(self) -> None:
        """A count that looks complete would end the epoch before we are asked for a batch."""
        cursor, batches = self._cursor, self._batches
        has_more = self.resumes_mid_epoch or (cursor.is_restored and cursor.position.epoch == self._epoch)
        if has_more and self._sets_length and (batches.is_last_batch or batches.current.ready >= self._length):
            self._count_from(0)

    def follow_length(self, former: int) -> None:
        """A state has brought another plan, after Lightning has read the former one's length."""
        loop, loaders, before = self._loop, self._loop._combined_loader, self._length
        at = [each is self._loader for each in loaders.flattened].index(True)
        limit, length = loaders.limits[at], len(self._dataset)
        loaders.limits[at] = length if limit == former else min(limit, length)
        if loop.max_batches == before:  # or else it has yet to work out these
            loop.max_batches = loop._data_fetcher.length = self._length
            if loop.trainer.val_check_batch == before:
                loop.trainer.val_check_batch = self._length

    def settle_position(self, world_size: int) -> list[str]:
        """Before a pass. Returns warnings."""
        self.load_unread_state()
        cursor, done = self._cursor, self._batches.current.ready
        if done and len(self._dataset) < self._length:
            return []  # a shorter loader, which Lightning cycles
        if not cursor.is_explicit and not self.resumes_mid_epoch:
            cursor.go_to_epoch(self._epoch)
        if cursor.is_restored:
            return []
        has_begun = self._loop.epoch_progress.current.started > self._epoch
        if not done:
            if has_begun and getattr(self._loop.epoch_loop, "restarted_on_train_batch_end", False):
                raise _too_many_batches()  # so many that Lightning has started its count again
            return []
        if self._batches.is_last_batch:
            if not has_begun:
                return []  # the count is that of the epoch before
            if done != len(self._dataset) - 1:  # or else the last step was interrupted
                cursor.go_to_end()
                return []
        if done >= len(self._dataset):
            raise _too_many_batches()
        cursor.go_to_step(done, world_size)
        return [_NO_STATE.format(done)]

    def expect(self, batches_left: int) -> None:
        """So that the epoch ends, and validation runs, just after our last batch."""
        if not self._sets_length:
            return
        if batches_left > self._length:
            raise _too_many_batches()
        self._loop._data_fetcher.fetched = self._length - batches_left
        self._count_from(self._length - batches_left)

    def _count_from(self, count: int) -> None:
        _set_count(self._batches, count)
        # Under max_steps, Lightning takes a checkpoint from an epoch's end for that epoch's last moment.
        if self._resumes_at_epoch_end:
            self._loop.epoch_progress.increment_completed()
            self._loop.reset_restart_stage()

    @property
    def _resumes_at_epoch_end(self) -> bool:
        loop = self._loop
        is_behind = loop.epoch_progress.current.completed < self._epoch
        return bool(loop.restarting and is_behind and hasattr(loop, "reset_restart_stage"))

    @property
    def _length(self) -> int:
        loaders = self._loop._combined_loader
        return (min if loaders._mode == "min_size" else max)(loaders.limits)

    @property
    def _sets_length(self) -> bool:
        """Not so under limit_train_batches, or beside a longer loader."""
        return self._length == len(self._dataset)


def find_fit(dataset: Any, cursor: Cursor) -> Fit | None:
    """None unless we were called from within a fit that trains on this dataset."""
    loops = _loops()
    if "fit_loop" not in loops or "evaluation_loop" in loops:
        return None
    is_fetching = list(loops)[:2] == ["fetchers", "training_epoch_loop"]
    for loader in getattr(getattr(loops["fit_loop"], "_combined_loader", None), "flattened", ()):
        if loader is dataset or getattr(loader, "dataset", None) is dataset:
            return Fit(loops["fit_loop"], dataset, cursor, loader, is_fetching=is_fetching)
    return None


def trainer_place() -> tuple[int, int] | None:
    """The rank and world size by which the trainer that calls us would shard a loader.

    They need not be the launcher's: a trainer on one device may test after a distributed fit.
    """
    for loop in _loops().values():
        if trainer := getattr(loop, "trainer", None):
            sharding = trainer.distributed_sampler_kwargs
            return (sharding["rank"], sharding["num_replicas"]) if sharding else (0, 1)
    return None


def is_opening_training_loader() -> bool:
    loops = _loops()
    return "fetchers" in loops and "fit_loop" in loops and "evaluation_loop" not in loops


def restart_validation() -> None:
    """Lightning saves no position for validation, yet would cut a resumed one short by the batches done before."""
    loops = _loops()
    if list(loops)[:2] == ["fetchers", "evaluation_loop"] and loops["evaluation_loop"].restarting:
        loops["evaluation_loop"]._data_fetcher.fetched = 0
        _set_count(loops["evaluation_loop"].batch_progress, 0)


def _loops() -> dict[str, Any]:
    """The objects at work in Lightning's package of loops, by module, the innermost first."""
    found: dict[str, Any] = {}
    for module, frame in callers():
        if module.startswith(_PACKAGES) and "self" in frame.f_code.co_varnames:
            found.setdefault(module.partition(".loops.")[2], frame.f_locals["self"])
    return found


def _set_count(batches: Any, count: int) -> None:
    change = count - batches.current.ready
    for stage in ("ready", "started", "processed", "completed"):
        setattr(batches.current, stage, getattr(batches.current, stage) + change)
    batches.is_last_batch = False


def _too_many_batches() -> UsageError:
    return UsageError(
        "This checkpoint is from the middle of an epoch, whose rest does not fit Lightning's count of batches on this "
        "number of ranks. Resume on as many ranks as before, or from a checkpoint at an epoch's end."
    )
