"""Keeps a dataset's position and Lightning's count of batches in step across a resume.

Lightning ends an epoch by its own count, which it takes from the checkpoint whatever the number of ranks is now.
It also leaves a checkpoint's loader states unread once `estimated_stepping_batches` has set up the loaders, and
never tells the epoch to a dataset inside a DataLoader. Each would lose or repeat samples with no error.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from graphfeed_common.assumptions import LIGHTNING_COUNTS
from graphfeed_protos.errors import UsageError

from .._distributed.cursor import Cursor, Epochs
from .lightning import Loops, running_loops

Method = TypeVar("Method", bound=Callable[..., Any])

# The first versions that do these.
_LIMITS_EACH_LOADER, _SAVES_LOADERS, _MENDS_RESUMED_COUNTS = (2, 1), (2, 2), (2, 5)
_NO_STATE = (
    "this checkpoint is from the middle of an epoch, and {} saves no position. The epoch goes on at Lightning's "
    "batch {}, which loses or repeats samples if the ranks, data or settings have changed. {}"
)
_PLAIN_LOADER = "a plain DataLoader", "Give Lightning the dataset itself, or a StatefulDataLoader."
_OLD_LIGHTNING = (
    "Lightning before 2.2",
    "Upgrade it, or save the dataset's state_dict() in on_save_checkpoint, and load it in on_load_checkpoint.",
)


def _uses_private_counts(method: Method) -> Method:
    @functools.wraps(method)
    def guarded(fit: "Fit", *arguments: Any) -> Any:
        with fit.assumption.relied_on():
            return method(fit, *arguments)

    return cast(Method, guarded)


class Fit:
    """Lightning's fit loop, as seen by one of the datasets that it trains on."""

    def __init__(self, loops: Loops, dataset: Any, cursor: Cursor, loader: Any) -> None:
        self.assumption = LIGHTNING_COUNTS._replace(package=loops.package)
        self._loop, self._dataset, self._cursor, self._loader = loops["fit_loop"], dataset, cursor, loader
        self._batches = self._loop.epoch_loop.batch_progress
        self._epoch: int = self._loop.epoch_progress.current.processed  # trainer.current_epoch lags on a resume
        # For a training step, and not for a hook of the user's.
        self.is_fetching = list(loops)[:2] == ["fetchers", "training_epoch_loop"]
        if self.is_fetching or "training_epoch_loop" not in loops:
            self._count_saved_step()

    @_uses_private_counts
    def load_unread_state(self) -> None:
        if self.assumption.version < _SAVES_LOADERS:
            return
        loaders = [each for each in self._loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
        states = self._loop._combined_loader_states_to_load
        if len(states) != len(loaders):
            return
        for at, (loader, state) in enumerate(zip(loaders, states)):
            own = state.get("dataset_state", state) if loader is self._loader else None
            if isinstance(own, Mapping) and "just_finished" in own:
                states[at] = {}
                if self._loop.restarting or own["epoch"] - own["just_finished"] == self._epoch:
                    self._dataset.load_state_dict(own)

    @property
    @_uses_private_counts
    def resumes_mid_epoch(self) -> bool:
        """Then the position holds, even if the user or a cycled loader numbers epochs in another way."""
        cursor, batches = self._cursor, self._batches
        return bool(
            cursor.is_restored and cursor.position.steps_taken and batches.current.ready and not batches.is_last_batch
        )

    @property
    @_uses_private_counts
    def is_mid_step(self) -> bool:
        """A signal or an exception can save a checkpoint while the model has yet to learn from the latest batch."""
        count, fetcher = self._batches.current, self._loop._data_fetcher
        return count.ready > count.processed or (fetcher is not None and fetcher.fetched == count.ready + 1)

    @_uses_private_counts
    def keep_epoch_open(self) -> None:
        """A count that looks complete would end the epoch before we are asked for a batch."""
        cursor, batches = self._cursor, self._batches
        has_more = self.resumes_mid_epoch or (cursor.is_restored and cursor.position.epoch == self._epoch)
        if has_more and self._sets_length and (batches.is_last_batch or batches.current.ready >= self._length):
            self._count_from(0)

    @_uses_private_counts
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

    @_uses_private_counts
    def settle_position(self, world_size: int) -> list[str]:
        """Before a pass. Returns warnings."""
        self.load_unread_state()
        cursor, done = self._cursor, self._batches.current.ready
        if done and len(self._dataset) < self._length:
            return []  # a shorter loader, which Lightning cycles
        if cursor.epochs is Epochs.AUTOMATIC and not self.resumes_mid_epoch:
            cursor.go_to_epoch(self._epoch)
        doubts = self.assumption.doubts() if done or cursor.is_restored else []
        if done == self._length < len(self._dataset) and not self._follows_a_whole_epoch:
            cursor.go_to_end()  # of an epoch that limit_train_batches cuts short
            return doubts
        return doubts + ([] if cursor.is_restored else self._follow_count(done, world_size))

    @_uses_private_counts
    def expect(self, batches_left: int) -> None:
        """So that the epoch ends, and validation runs, just after our last batch."""
        if not self._sets_length:
            return
        if batches_left > self._length:
            raise _too_many_batches()
        self._loop._data_fetcher.fetched = self._length - batches_left
        self._count_from(self._length - batches_left)

    def _follow_count(self, done: int, world_size: int) -> list[str]:
        """Where no position was saved."""
        if not done:
            mends_counts = self.assumption.version >= _MENDS_RESUMED_COUNTS
            if mends_counts and self._has_begun and self._loop.epoch_loop.restarted_on_train_batch_end:
                raise _too_many_batches()  # so many that Lightning has started its count again
            return []
        if self._follows_a_whole_epoch:
            return []
        is_last_step_unfinished = done == min(len(self._dataset), self._length) - 1
        if self._batches.is_last_batch and not is_last_step_unfinished:
            self._cursor.go_to_end()
            return []
        if done >= len(self._dataset):
            raise _too_many_batches()
        self._cursor.go_to_step(done, world_size)
        cause, remedy = _PLAIN_LOADER if self.assumption.version >= _SAVES_LOADERS else _OLD_LIGHTNING
        return [_NO_STATE.format(cause, done, remedy)]

    def _count_saved_step(self) -> None:
        """Older versions take a step that was saved from on_train_batch_end, as ModelCheckpoint does, once more."""
        if self.assumption.version >= _MENDS_RESUMED_COUNTS or not self._loop.restarting:
            return
        current, total = self._batches.current, self._batches.total
        if not self.is_fetching:
            current.completed = current.processed
        elif total.completed < total.processed:  # Lightning has already set the current count back
            _set_count(self._batches, current.ready + 1, is_last=self._batches.is_last_batch)
            self._loop._data_fetcher.fetched += 1
        total.completed = total.processed

    def _count_from(self, count: int) -> None:
        _set_count(self._batches, count)
        # Under max_steps, Lightning takes a checkpoint from an epoch's end for that epoch's last moment.
        if self.assumption.version >= _MENDS_RESUMED_COUNTS and self._resumes_at_epoch_end:
            self._loop.epoch_progress.increment_completed()
            self._loop.reset_restart_stage()

    @property
    def _resumes_at_epoch_end(self) -> bool:
        loop = self._loop
        is_behind = loop.epoch_progress.current.completed < self._epoch
        return bool(loop.restarting and is_behind)

    @property
    def _has_begun(self) -> bool:
        return bool(self._loop.epoch_progress.current.started > self._epoch)

    @property
    def _follows_a_whole_epoch(self) -> bool:
        """Then the count is that of the epoch before."""
        return self._batches.is_last_batch and not self._has_begun

    @property
    def _length(self) -> int:
        if self.assumption.version < _LIMITS_EACH_LOADER:
            return self._loop.trainer.num_training_batches
        loaders = self._loop._combined_loader  # the trainer's own number is unset while it loads the states
        return (min if loaders._mode == "min_size" else max)(loaders.limits)

    @property
    def _sets_length(self) -> bool:
        """Not so under limit_train_batches, or beside a longer loader."""
        return self._length == len(self._dataset)


def find_fit(dataset: Any, cursor: Cursor) -> Fit | None:
    """None unless we were called from within a fit that trains on this dataset."""
    loops = running_loops()
    if "fit_loop" not in loops or "evaluation_loop" in loops:
        return None
    with LIGHTNING_COUNTS._replace(package=loops.package).relied_on():
        combined = loops["fit_loop"]._combined_loader
        for loader in () if combined is None else combined.flattened:
            if loader is dataset or getattr(loader, "dataset", None) is dataset:
                return Fit(loops, dataset, cursor, loader)
    return None


def reopen_unstarted_epoch() -> None:
    """A checkpoint from on_train_epoch_start has the count of the epoch before, so Lightning would skip this one."""
    loops = running_loops()
    if "fit_loop" not in loops or loops.is_in_hook:
        return
    assumption = LIGHTNING_COUNTS._replace(package=loops.package)
    with assumption.relied_on():
        loop = loops["fit_loop"]
        epochs = loop.epoch_progress.total
        if loop.restarting and epochs.ready > epochs.started:
            _set_count(loop.epoch_loop.batch_progress, 0)
            if assumption.version < _MENDS_RESUMED_COUNTS:
                epochs.ready = epochs.started


def restart_validation() -> None:
    """Lightning saves no position for validation, yet would cut a resumed one short by the batches done before."""
    loops = running_loops()
    if list(loops)[:2] != ["fetchers", "evaluation_loop"]:
        return
    with LIGHTNING_COUNTS._replace(package=loops.package).relied_on():
        if loops["evaluation_loop"].restarting:
            loops["evaluation_loop"]._data_fetcher.fetched = 0
            _set_count(loops["evaluation_loop"].batch_progress, 0)


def _set_count(batches: Any, count: int, *, is_last: bool = False) -> None:
    change = count - batches.current.ready
    for stage in ("ready", "started", "processed", "completed"):
        setattr(batches.current, stage, getattr(batches.current, stage) + change)
    batches.is_last_batch = is_last


def _too_many_batches() -> UsageError:
    return UsageError(
        "This checkpoint is from the middle of an epoch, whose rest does not fit Lightning's count of batches on this "
        "number of ranks. Resume on as many ranks as before, or from a checkpoint at an epoch's end."
    )
