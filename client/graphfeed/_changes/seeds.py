"""The random draws of a user's function depend on the seed, the epoch and a place in its order, and on nothing else."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

Seeds = list[int]  # for torch, numpy and `random`: with one seed, their generators would all give the same bits
FOR_SAMPLES, FOR_BATCHES, FOR_EXAMPLES = range(3)


def seeds_for(seed: int, epoch: int, places: np.ndarray, purpose: int) -> list[Seeds]:
    """The outputs of SplitMix64 at these places."""
    words = np.array([seed % 2**64, epoch, purpose], "<u8").view("<u4")
    mixed = np.random.SeedSequence(words).generate_state(3, np.uint64)
    mixed = mixed + places.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed >> np.uint64(32)).tolist()


def seed_all(seeds: Seeds) -> None:
    torch.default_generator.manual_seed(seeds[0])  # torch.manual_seed would seed every GPU too
    np.random.seed(seeds[1])
    random.seed(seeds[2])


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    states = torch.get_rng_state(), np.random.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
