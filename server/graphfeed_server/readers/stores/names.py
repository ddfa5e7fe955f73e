"""The order of samples, or of shards, that are kept under names."""

import re
from collections import Counter
from collections.abc import Iterable

from ..samples import FEW_PARTS

_NUMBER = re.compile(r"[0-9]+")


def series_of(name: str) -> str:
    """The same for graph_9 and graph_10."""
    return _NUMBER.sub("0", name)


def in_order(names: Iterable[str]) -> list[str]:
    """By number if they differ only in their numbers, with a few odd ones last. Otherwise as they are."""
    names = list(names)
    usual, count = max(Counter(map(series_of, names)).items(), key=lambda pair: pair[1], default=("", 0))
    if len(names) - count >= min(count, FEW_PARTS):
        return names
    odd = [name for name in names if series_of(name) != usual] if count < len(names) else []
    widest, numbered = max(map(len, names)), (name for name in names if name not in odd)
    return sorted(numbered, key=lambda name: "".join(each.zfill(widest) for each in _NUMBER.findall(name))) + odd
