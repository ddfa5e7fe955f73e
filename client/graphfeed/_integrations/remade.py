"""Notices a dataset or a view that is made anew for each epoch, and so gives the order of epoch 0 every time."""

import uuid
from collections.abc import Hashable
from typing import NamedTuple

from .._distributed.cursor import Cursor, Epochs
from .._distributed.position import Position
from .callers import callers

_ENOUGH_EVIDENCE, _MOST_REMEMBERED = 2, 1024
_REMADE = (
    "this dataset or view is made anew at the same place in your code again and again, and each starts at epoch 0, so "
    "every pass has the same random draws. Make it once, before the loop, or call set_epoch(epoch) on each."
)


class Origin(NamedTuple):
    place: int  # in the user's code, with every call that led there
    family: str  # shared by a dataset and its views

    @classmethod
    def here(cls, parent: "Origin | None" = None) -> "Origin":
        place = hash(tuple((frame.f_code.co_filename, frame.f_lineno) for _, frame in callers()))
        return cls(place, parent.family if parent else uuid.uuid4().hex)


_earlier: dict[Hashable, tuple[str, Cursor, int]] = {}  # the family and cursor of the latest one, and the evidence


def remade_warnings(origin: Origin, settings: Hashable, cursor: Cursor) -> list[str]:
    """For a pass that begins epoch 0 of a random order by itself.

    One that gave more than a look at one batch is evidence, and so is a view of the same dataset. One that went past
    its first epoch was a run of its own, as in a search over learning rates.
    """
    family, former, evidence = _earlier.pop((origin.place, settings), ("", None, 0))
    if former is None or former.epochs is not Epochs.AUTOMATIC or former.position > Position(1):
        evidence = 0
    elif former is not cursor:
        evidence += (former.position > Position(0, 1)) + (family == origin.family)
    if len(_earlier) >= _MOST_REMEMBERED:
        _earlier.clear()
    _earlier[origin.place, settings] = origin.family, cursor, evidence
    return [_REMADE] * (evidence >= _ENOUGH_EVIDENCE)
