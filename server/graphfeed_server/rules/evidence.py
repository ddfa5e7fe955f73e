"""What the values of integers say about whether they are node numbers, and about which field has the nodes."""

from dataclasses import dataclass

import numpy as np

from .indexes import extremes_of, range_of
from .tree import Item, Leaf

_MOST_SAMPLES, _MOST_VALUES = 400, 100_000  # that are looked at closely; the second is for one sample
_LEAST_SHARE_OF_REACH, _LEAST_SHARE_OF_VARIETY, _LEAST_GROWTH = 0.75, 0.7, 0.3
_FEWEST_FOR_SINGLES, _SMALLEST_TELLING_GRAPH = 20, 8


def mostly(matches: np.ndarray, voters: np.ndarray) -> bool:
    return bool(2 * (matches & voters).sum() > voters.sum())


@dataclass
class _Look:
    """For some of the samples in which a field is not empty."""

    counts: np.ndarray  # of nodes
    sizes: np.ndarray
    reach: np.ndarray  # the largest value, plus 1
    variety: np.ndarray  # distinct values
    totals: np.ndarray
    positions: np.ndarray


def numbers_them(leaf: Leaf, counts: np.ndarray, kept: np.ndarray, edges: list[np.ndarray]) -> bool:
    """Whether the values behave as numbers of the things that `counts` counts.

    Those lie below the count in every sample, reach about as high and vary about as much as random ones would, and
    grow with it. Types, labels and tokens stop at the same value in every graph. Degrees grow, but repeat.
    """
    look = _look_at(leaf, counts, kept)
    if not look:
        return False
    nodes, sizes = look.counts.astype(np.float64), look.sizes
    if look.reach.sum() < _LEAST_SHARE_OF_REACH * (nodes * sizes / (sizes + 1) + 0.5).sum():
        return False
    if look.variety.sum() < _LEAST_SHARE_OF_VARIETY * (nodes * (1 - (1 - 1 / nodes) ** sizes)).sum():
        return False
    is_per_node = bool((sizes == look.counts).all())
    for each in edges if is_per_node else ():
        if any(
            (look.totals == ends * each[look.positions] + loops * look.counts).all()
            for ends in (1, 2)
            for loops in (0, 1)
        ):
            return False  # degrees
    if np.median(sizes) <= 2 and not _spread_evenly(look):
        return False
    if np.ptp(nodes) > 0.1 * nodes.mean():
        grows = look.reach.max() > nodes.min() and np.polyfit(nodes, look.reach, 1)[0] >= _LEAST_GROWTH
    else:  # in graphs of one size, only a table with rows of its own can tell
        has_own_rows = not leaf.ndim or not any((leaf.shapes[:, 0] == each)[kept].all() for each in (counts, *edges))
        reaches_end = nodes.min() >= _SMALLEST_TELLING_GRAPH and look.reach.max() >= nodes.min() - 1
        grows = reaches_end and (has_own_rows or look.variety.sum() >= 0.9 * nodes.sum())
    lowest, highest = range_of(leaf) if grows else (counts, counts)
    return bool(grows and ((lowest >= 0) & (highest < counts))[kept & leaf.shapes.all(1)].all())


def agreed_node_data(others: list[Item], indexes: list[Item], kept: np.ndarray) -> Item | None:
    """The first field with a row for each node, if the edges point to one number of rows and nothing disagrees."""
    ends = [end + 1 for index in indexes for end in _highest_of_each_end(index.leaf)]
    reach = np.max(ends, 0)
    voters = kept & (reach > 0)
    rows = {item: item.leaf.rows for item in others if item.leaf.rows is not None}

    def equal(one: np.ndarray, other: np.ndarray) -> bool:
        return bool((one == other)[kept].all())

    def is_per_edge(lengths: np.ndarray) -> bool:
        return any((lengths == sizes)[voters].all() for index in indexes for sizes in index.leaf.shapes.T)

    def is_evident(lengths: np.ndarray) -> bool:
        is_seconded = np.ptp(lengths[kept]) and sum(equal(lengths, each) for each in rows.values()) > 1
        is_close = is_seconded and not is_per_edge(lengths) and reach[voters].sum() >= 0.6 * lengths[voters].sum()
        return bool((lengths >= reach)[kept].all() and (mostly(lengths == reach, voters) or is_close))

    found = next((item for item, lengths in rows.items() if voters.any() and is_evident(lengths)), None)
    for lengths in rows.values() if found else ():
        assert found
        if not equal(lengths, rows[found]) and not is_per_edge(lengths):
            is_other_end = lengths[kept][0] > 1 and any(mostly(end == lengths, voters) for end in ends)
            if np.ptp(lengths[kept]) or is_other_end:
                return None
    return found


def _highest_of_each_end(leaf: Leaf) -> np.ndarray:
    if leaf.ndim != 2:
        return range_of(leaf)[1][None]
    as_rows, as_columns = (leaf.shapes == 2).sum(0)
    return extremes_of(leaf, int(as_rows >= as_columns))[:, 1:].T


def _look_at(leaf: Leaf, counts: np.ndarray, kept: np.ndarray) -> _Look | None:
    """None as soon as a value is out of range."""
    positions = np.flatnonzero(kept & leaf.shapes.all(1))
    positions = positions[:: -(-len(positions) // _MOST_SAMPLES) or 1]
    found = []
    for position in positions.tolist():
        values = leaf.values(position)
        values = values[:: -(-len(values) // _MOST_VALUES)]
        distinct = np.unique(values)
        if distinct[0] < 0 or distinct[-1] >= counts[position]:
            return None
        found.append(
            (counts[position], len(values), int(distinct[-1]) + 1, len(distinct), int(values.sum(dtype=np.int64)))
        )
    return _Look(*np.array(found, np.int64).T, positions) if len(found) > 1 else None  # type: ignore[call-arg]


def _spread_evenly(look: _Look) -> bool:
    """One or two numbers in a sample could be anything about its size, unless they fall all over the graph."""
    shares = (look.totals / look.sizes + 0.5) / look.counts
    return len(shares) >= _FEWEST_FOR_SINGLES and min((shares < 0.3).mean(), (shares > 0.7).mean()) >= 0.12
