"""An epoch's order: uint32 places in a list of samples."""

import numpy as np

from ..native import compiled, prefetch

_AHEAD = 24


def generator(seed: int, attempt: int = 0) -> np.random.RandomState:
    """numpy has frozen this generator's output. Attempt 0 is the stream of torch.manual_seed(seed)."""
    return np.random.RandomState([seed % 2**32, attempt] if attempt else seed % 2**32)


def permutation(count: int, random: np.random.RandomState) -> np.ndarray:
    """Equal to torch.randperm on the CPU, below the 214 million samples at which torch changes its method."""
    order = np.arange(count, dtype=np.uint32)
    _swap_from_the_front(order, random.randint(0, 2**32, count, np.uint32))
    return order


def weighted_draws(cumulative: np.ndarray, draws: int, random: np.random.RandomState) -> np.ndarray:
    """With replacement. Searching for sorted points and shuffling after spares a cache miss for each probe."""
    points = np.sort(random.random_sample(draws)) * cumulative[-1]
    last_with_weight = np.searchsorted(cumulative, cumulative[-1])
    found = np.minimum(np.searchsorted(cumulative, points, "right"), last_with_weight).astype(np.uint32)
    _swap_from_the_front(found, random.randint(0, 2**32, draws, np.uint32))
    return found


@compiled
def _swap_from_the_front(items: np.ndarray, randoms: np.ndarray) -> None:
    count = len(items)
    for at in range(count):
        randoms[at] = at + randoms[at] % np.uint32(count - at)
    for at in range(count - 1):
        if at + _AHEAD < count:
            prefetch(items.ctypes.data + 4 * np.int64(randoms[at + _AHEAD]))
        other = randoms[at]
        items[at], items[other] = items[other], items[at]
