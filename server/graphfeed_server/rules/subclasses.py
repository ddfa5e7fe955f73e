"""Turns what a PyG subclass's own `__inc__` and `__cat_dim__` answered into rules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphfeed_common import roles
from graphfeed_common.batches.schema import Count
from graphfeed_common.roles import Role
from graphfeed_common.sample_types import SUBCLASS_ANSWERS
from graphfeed_common.store import Arrays, Store

from ..options import Rule
from ..store.faults import Faults
from . import pyg
from .counts import Counts
from .tree import Family, Item


class _Answer(NamedTuple):
    """How a subclass batches one field."""

    axis: int | None  # None for stacking
    offsets: np.ndarray  # [positions, 1 or 2]: what each sample adds to every row, or to each of two
    answered: np.ndarray  # the positions that are of such a class


def follow_subclass(family: Family, store: Store, counts: Counts, faults: Faults) -> None:
    for child, answer in _answers(family, store, faults):
        if not (isinstance(child, Item) and answer and _follow(child, answer, counts, faults.kept())):
            kind = "concat, stack or list" if isinstance(child, Item) else "list"
            raise faults.stop(
                child.name,
                "its PyG subclass batches it through its own __inc__ or __cat_dim__, in a way that no rule matches.",
                f"Say how to batch it with --rule {child.name}=RULE, such as {kind}.",
            )


def _follow(item: Item, answer: _Answer, counts: Counts, kept: np.ndarray) -> bool:
    leaf, item.reason, item.is_by_subclass = item.leaf, "its PyG subclass says so", True
    is_last = not leaf.ndim or answer.axis == leaf.ndim - 1
    found = [_count_like(item, each, answer.answered, counts) for each in answer.offsets.T] if leaf.is_integer else []
    if not answer.offsets.any() and not (is_last and leaf.ndim == 2 and any(found)):  # as in graphs with no nodes
        item.rule = Rule("stack" if answer.axis is None or not leaf.ndim else "concat")
        item.axis = answer.axis if leaf.ndim else None
        return True
    is_joined = is_last or (answer.axis == 0 and leaf.ndim == 2)
    if not found or not is_joined or not (all(found) or answer.answered[kept].all()):
        return False
    names = [name or f"what the class adds to row {end} of {item.name}" for end, name in enumerate(found)]
    counts.others |= {name: each for name, each in zip(names, answer.offsets.T) if name not in found}
    for end, name in enumerate(names):
        if name not in found:
            counts.described[name] = Count("class", item.name, end, str(item.node.saved_key))
    item.rule, item.counts = Rule("index"), (names[0], names[-1])
    # Any class says "the last dimension" of an index by default, also of one that was saved as [E, 2].
    item.axis = None if is_last and all(found) and leaf.ndim <= 2 else answer.axis or 0
    return True


def _count_like(index: Item, offsets: np.ndarray, among: np.ndarray, counts: Counts) -> str:
    """The field whose rows or value the class must have meant."""
    assert index.family
    items = [item for end in pyg.end_types(index.family) if end for item in end.items.values()]
    items = [item for item in items if counts.is_count(item) or not roles.has(item.key, Role.INDEX)]
    items.sort(key=lambda item: (not roles.has(item.key, Role.NODE_COUNT), not roles.has(item.key, Role.LIKELY_COUNTS)))
    usable = (item for item in items if counts.can_count(item) and item is not index)
    return next((item.name for item in usable if (counts.held_by(item) == offsets)[among].all()), "")


def _answers(family: Family, store: Store, faults: Faults) -> Iterator[tuple[Family | Item, _Answer | None]]:
    """For the fields that the user gave no rule. None stands for a way that we cannot follow."""
    answers, kept = family.node.children.get(SUBCLASS_ANSWERS), faults.kept()
    for child in family.children.values() if answers else ():
        assert answers
        node = answers.children.get(child.node.saved_key)
        if not node or (isinstance(child, Item) and child.rule):
            continue
        rows, answered, is_strange = np.zeros((store.count, 3), np.int64), np.zeros(store.count, bool), False
        for form in node.forms:
            assert isinstance(form, Arrays)
            positions, starts, sizes = (
                store.values(ref, form.count) for ref in (form.positions, form.start, *form.dims)
            )
            is_strange |= bool((sizes[kept[positions]] == 0).any())
            if len(form.data):
                rows[positions] = form.data.take(np.stack([starts, starts + 1, starts + sizes - 1], 1), mode="clip")
            answered[positions] = kept[positions]
        axes = np.unique(rows[answered, 0])
        if is_strange or len(axes) > 1:
            yield child, None
        elif len(axes):
            offsets = rows[:, 1:] if (rows[:, 1] != rows[:, 2]).any() else rows[:, 1:2]
            yield child, _Answer(int(axes[0]) - 1 if axes[0] else None, offsets, answered)
