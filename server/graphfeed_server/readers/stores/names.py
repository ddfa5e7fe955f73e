"""Samples, or shards, that are kept under names: their order, and whether they belong together."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from graphfeed_common.roles import split_in
from graphfeed_protos.errors import LoadError

from ..layouts.rows import listed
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


def check_no_splits(names: Iterable[str], things: str) -> None:
    """train_0 and train_1 beside test_0."""
    numbered = {series: name for name in names if (series := series_of(name)) != name}
    splits = {split_in(series.replace("0", "_")): name for series, name in islice(numbered.items(), FEW_PARTS + 1)}
    if len(splits) > 1 and None not in splits:
        raise LoadError(
            f"its {things} are of several splits ({listed(splits.values())}), which would be mixed up as one dataset.\n"
            "Save each split in its own file, or pick its samples in a Python function, and name that as FILE.py:NAME."
        )


def are_consecutive(names: list[str]) -> bool:
    """From 0 or 1, in the one number that differs. All are of one series."""
    numbers = zip(*(map(int, _NUMBER.findall(name)) for name in names))
    differing = [sorted(each) for each in numbers if len(set(each)) > 1]
    return len(names) == 1 or differing in ([list(range(len(names)))], [list(range(1, len(names) + 1))])
