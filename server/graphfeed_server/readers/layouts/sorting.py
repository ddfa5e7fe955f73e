"""Tells a collection of samples from structure around it, such as splits, columns or settings.

Either reading gives back what was saved. A collection costs no Python object for each sample and is read-only, so
this errs towards structure where there is little, and towards a collection where there is much.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from graphfeed_common.roles import Role, has, split_in
from graphfeed_common.store import saved_class_of

from ..samples import FEW_PARTS, Graph, LateTensor, SparseTensor, bytes_of
from .pyg_joined import is_collated
from .rows import is_array, kind_of, length_of
from .top_level import FEW_KEYS, WORDS

_LARGE_BYTES = 1 << 20
_MOST_LOOSE = 1000  # entries of one dict or list
_MOST_PLAIN_VALUES = 10_000
_DEEPEST = 4  # a look goes no further, so that a cycle ends it
_SCALARS = (int, float, complex, str, bytes, set, frozenset, np.generic)


@dataclass(frozen=True)
class LiveSamples:
    """A user's `Dataset`, or the like of one."""

    source: Any


@dataclass(frozen=True)
class Sorter:
    """Its methods take a value that `look` has returned. None of them reads more than its first items."""

    look: Callable[[Any], Any]  # gives a stand-in for the outermost level of one of the reader's objects

    def holds_samples(self, value: Any, *, is_likely: bool = False, depth: int = 0) -> bool:
        """`is_likely`: samples are expected here, so even a list of numbers or strings holds them."""
        if isinstance(value, LiveSamples):
            return True
        if not (isinstance(value, dict) or is_list(value)) or depth > _DEEPEST or self.is_collated(value):
            return False
        items = self.first_items(value)
        if len(value) <= FEW_PARTS and any(self._is_large(item) or self._is_dataset(item, depth) for item in items):
            return False
        if not is_likely and all(map(self._is_plain, items)):
            return False
        return not isinstance(value, dict) or self._is_table(value, items, depth)

    def is_many(self, value: Any) -> bool:
        """Too many to be a Python object each, whether or not they are samples."""
        if isinstance(value, Graph) or not (isinstance(value, dict) or is_list(value)) or len(value) <= FEW_KEYS:
            return False
        if all(map(self._is_plain, self.first_items(value))):
            return self._count(value) > _MOST_PLAIN_VALUES
        return len(value) > _MOST_LOOSE and not is_model_state(value)

    def is_collated(self, value: Any) -> bool:
        return type(value) in (list, tuple) and len(value) <= 4 and is_collated(type(value)(map(self.look, value)))

    def first_items(self, value: Any, most: int = FEW_KEYS) -> list[Any]:
        items = value.values() if isinstance(value, dict) else value
        return [self.look(item) for item in islice((item for item in items if item is not None), most)]

    def _is_table(self, mapping: dict[Any, Any], items: list[Any], depth: int) -> bool:
        if isinstance(mapping, Graph) or not items or is_model_state(mapping):
            return False
        if len(mapping) > _MOST_LOOSE:
            return True
        has_fields, is_alike = any(has(key, Role.FIELD) for key in mapping), len(set(map(kind_of, items))) == 1
        if len(mapping) > FEW_KEYS:
            are_columns = has_fields and all(map(is_array, items)) and len(set(map(length_of, items))) == 1
            return not are_columns and (is_alike or has_ids(mapping))
        if has_fields or saved_class_of(type(mapping)) or _has_splits(mapping):
            return False
        # Under a name, even a few ids make a table.
        is_named = not has_ids(mapping)
        if any(self._is_dataset(item, depth, is_named=is_named) for item in items):
            return False
        return is_alike and (not is_named or all(map(_is_record, items)))

    def _is_dataset(self, value: Any, depth: int, *, is_named: bool = False) -> bool:
        """Rather than one sample."""
        if isinstance(value, LiveSamples) or self.is_collated(value):
            return True
        if isinstance(value, dict):
            is_long = len(value) > FEW_KEYS or (is_named and has_ids(value))
            if not isinstance(value, Graph) and _has_splits(value):
                return True
        else:
            is_long = (length_of(value) or 0) > FEW_PARTS
        return is_long and self.holds_samples(value, depth=depth + 1)

    def _is_plain(self, value: Any, depth: int = 0) -> bool:
        """A number or a string, or lists of those."""
        if type(value) is LateTensor or not isinstance(value, list | tuple):
            return isinstance(value, _SCALARS)
        return depth < _DEEPEST and all(self._is_plain(item, depth + 1) for item in self.first_items(value, FEW_PARTS))

    def _is_large(self, value: Any) -> bool:
        """So that a copy for each lookup would defeat the sharing."""
        value = value.indices if isinstance(value, SparseTensor) else value
        return bytes_of(value) >= _LARGE_BYTES if is_array(value) else self.is_many(value)

    def _count(self, plain: Any, depth: int = 0) -> float:
        """An estimate of its values. A long string counts as several."""
        if isinstance(plain, str | bytes):
            return 1 + len(plain) // 64
        if not isinstance(plain, dict | list | tuple) or depth > _DEEPEST:
            return 1
        counts = [self._count(item, depth + 1) for item in self.first_items(plain, FEW_PARTS)] or [1]
        return len(plain) * sum(counts) / len(counts)


def is_list(value: Any) -> bool:
    """A short tuple is things side by side."""
    return isinstance(value, list) or (type(value) is tuple and len(value) > FEW_PARTS)


def has_ids(mapping: dict[Any, Any]) -> bool:
    """Most keys are no words. Those of an edge type, such as ("drug", "binds", "protein"), are."""

    def is_name(key: Any) -> bool:
        words = key if type(key) is tuple and len(key) == 3 else [key]
        return all(isinstance(word, str) and WORDS.fullmatch(word) for word in words)

    keys = list(islice(mapping, FEW_KEYS))
    return 2 * sum(map(is_name, keys)) < len(keys)


def names_split(key: Any) -> bool:
    return isinstance(key, str) and bool(split_in(key))


def is_model_state(value: Any) -> bool:
    return isinstance(value, dict) and any(has(key, Role.MODEL_STATE) for key in islice(value, FEW_KEYS))


def _has_splits(mapping: dict[Any, Any]) -> bool:
    keys = list(filter(names_split, islice(mapping, FEW_KEYS)))
    return len(set(map(split_in, keys))) > 1 or any(has(key, Role.SPLIT) for key in keys)


def _is_record(value: Any) -> bool:
    return isinstance(value, Graph) or (
        isinstance(value, dict) and any(has(key, Role.FIELD) for key in islice(value, FEW_KEYS))
    )
