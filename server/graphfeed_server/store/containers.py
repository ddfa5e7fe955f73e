"""Whether a dict, list or tuple is fields side by side, or one value such as a list of tokens."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphfeed_common import store
from graphfeed_common.store import MAPPINGS, SEQUENCES

from ..limits import MAX_NESTING
from ..readers.samples import LateTensor, SparseTensor

_LONGEST_RECORD = 64


def kind_of(value_type: type) -> str:
    """Empty for what is no container."""
    return "" if value_type is LateTensor else store.kind_of(value_type)


def kinds_to_split(values: Sequence[Any], *, is_root: bool) -> dict[str, Any]:
    """MAPPINGS, SEQUENCES or neither, by what most of the first values are."""
    kinds = ["dict" if kind == "ordered" else kind for kind in map(kind_of, map(type, values))]
    usual = Counter(kinds).most_common(1)[0][0]
    if usual not in SEQUENCES:
        return MAPPINGS if usual else {}
    sequences = [value for value, kind in zip(values, kinds) if kind == usual]
    if any(holds_tensor(value) for value in sequences):
        return SEQUENCES
    same_length, is_mixed = len(set(map(len, sequences))) == 1, is_root and not _is_uniform(sequences[0])
    if usual == "tuple":
        return SEQUENCES if is_mixed or (same_length and len(sequences[0]) <= _LONGEST_RECORD) else {}
    return SEQUENCES if is_mixed and same_length else {}


def holds_tensor(value: Any, depth: int = 0) -> bool:
    """Also true past the deepest nesting allowed, so that a cycle ends the search, and is then refused."""
    if isinstance(value, np.ndarray | LateTensor | SparseTensor) or depth > MAX_NESTING:
        return True
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    if {int, float, str}.issuperset(map(type, items)):
        return False
    return any(holds_tensor(item, depth + 1) for item in items)


def _is_uniform(items: Sequence[Any]) -> bool:
    return len({float if kind is int else kind for kind in map(type, items)}) < 2
