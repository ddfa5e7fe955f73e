"""One pass over a dataset, as the trainer sees it: an iterator that no error ends in silence."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from graphfeed_protos.errors import UsageError

from ._batch.session import Counters
from ._distributed.cursor import Claim, Cursor
from ._distributed.position import Position

Steps = Iterator[tuple[Position, Any]]  # each batch, with the position that follows it
Opener = Callable[[], tuple[Claim, Steps] | None]


class Pass(Iterator[Any]):
    """It opens at the first `next`, which settles the epoch: Lightning calls `iter` before `set_epoch`."""

    def __init__(
        self, opener: Opener, transform: Callable[[Any], Any] | None, cursor: Cursor, counters: Counters
    ) -> None:
        self._opener: Opener | None = opener
        self._transform, self._cursor, self._counters = transform, cursor, counters
        self._opened: tuple[Claim, Steps] | None = None
        self._after_rejected: Position | None = None  # follows a batch on which the transform raised
        self._failure = ""

    def __next__(self) -> Any:
        try:
            claim, steps = self._opened or self._open()
            if self._after_rejected:  # the caller has seen that error, and goes on without the batch
                self._cursor.advance(claim, self._after_rejected)
                self._after_rejected = None
            following, batch = next(steps)
        except StopIteration:
            self._opened = None
            self._report_failure()
            raise
        except BaseException as error:
            self._opened, self._failure = None, type(error).__name__
            raise
        if self._transform:
            batch = self._transformed(self._transform, batch, following)
        # Before the return: a trainer that knows our length never asks for one batch more.
        self._cursor.advance(claim, following)
        self._counters.batches += 1
        return batch

    def close(self) -> None:
        self._opener, self._opened, self._failure = None, None, ""

    def _open(self) -> tuple[Claim, Steps]:
        opener, self._opener = self._opener, None
        self._opened = opener() if opener else None
        if not self._opened:
            raise StopIteration
        return self._opened

    def _transformed(self, transform: Callable[[Any], Any], batch: Any, following: Position) -> Any:
        try:
            return transform(batch)
        except Exception as error:
            self._after_rejected = following
            if isinstance(error, StopIteration):  # which a `for` would take for the epoch's end
                raise RuntimeError("The transform raised StopIteration.") from error
            raise
        except BaseException as error:
            self._opened, self._failure = None, type(error).__name__
            raise

    def _report_failure(self) -> None:
        """Raises only once, so that a loop that catches everything still ends. Such a loop sees the warning."""
        if failure := self._failure:
            self._failure = ""
            message = (
                f"This pass was ended by an earlier {failure}, and has not given the rest of its epoch. "
                "To go on from there, call dataset.load_state_dict(dataset.state_dict()), and iterate again."
            )
            warnings.warn(f"graphfeed: {message}", stacklevel=3)
            raise UsageError(message) from None
