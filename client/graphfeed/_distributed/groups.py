"""Deals groups of samples to the parts of a split. Saved splits are seeds, so neither way may change its result."""

import numpy as np

_TRIES = 32


def deal_in_order(members: np.ndarray, ends: np.ndarray, seed: int) -> np.ndarray:
    """Each group's part. The groups are shuffled, and the row is cut near `ends`."""
    order = np.random.RandomState(seed).permutation(len(members))
    # A group goes to the part that holds its middle, as long as that leaves no part empty.
    cuts = np.searchsorted(np.cumsum(members[order]) - members[order] / 2, ends)
    parts = np.arange(len(ends))
    cuts = np.minimum(np.maximum.accumulate(np.maximum(cuts - parts, 1)), len(members) - len(ends) + 1) + parts
    part_of = np.empty(len(members), np.int32)
    part_of[order] = np.repeat(parts, np.diff(cuts, prepend=0))
    return part_of


def deal_balanced(members: np.ndarray, wanted: np.ndarray, seed: int) -> np.ndarray:
    """Each group's part. Large groups go first, to a random part that has room, and small ones fill the gaps.

    Groups of one size are dealt together, and even millions of groups have only some thousands of sizes.
    """
    random = np.random.RandomState(seed)
    sizes, counts = (each[::-1] for each in np.unique(members, return_counts=True))
    tries = []
    for _ in range(_TRIES):
        dealt = _deal_sizes(sizes, counts, wanted, random)
        # Relative to the parts' sizes, because a small part can least afford an error.
        tries.append((((sizes @ dealt - wanted) ** 2 / np.maximum(wanted, 1)).sum(), dealt))
        if not tries[-1][0]:
            break
    _, best = min(tries, key=lambda each: each[0])
    order = random.permutation(len(members))
    order = order[np.argsort(-members[order], kind="stable")]
    part_of = np.empty(len(members), np.int32)
    part_of[order] = np.repeat(np.tile(np.arange(len(wanted)), len(sizes)), best.ravel())
    return part_of


def _deal_sizes(sizes: np.ndarray, counts: np.ndarray, wanted: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """How many groups of each size go to each part, as [size, part]. The sizes descend."""
    dealt, room = np.zeros((len(sizes), len(wanted)), np.int64), wanted.copy()
    for row, size, count in zip(dealt, sizes.tolist(), counts.tolist()):
        places = np.maximum(room, 0) // size
        total = int(places.sum())
        if total > count:  # in proportion, rounded at random
            row[:] = np.diff((places.cumsum() * count + random.randint(total)) // total, prepend=0)
        else:
            row[:] = places
            for _ in range(count - total):
                row[np.argmax(room - row * size)] += 1
        room -= row * size
    for empty in np.flatnonzero(~dealt.any(0)):  # takes the smallest group that another part can spare
        at, giver = np.argwhere((dealt > 0) & (dealt.sum(0) > 1))[-1]
        dealt[at, giver] -= 1
        dealt[at, empty] += 1
    return dealt
