"""The one resume check: whoever stops and restores, each epoch holds each sample exactly once."""

import json
from collections import Counter

from support.graphs import indices_of


def assert_exactly_once(legs, samples):
    """`legs` has an entry for each run within one epoch: for each of its ranks, the real samples of each step."""
    for ranks in legs:
        assert len({len(steps) for steps in ranks}) == 1, f"the ranks took unequal steps: {list(map(len, ranks))}"
    seen = Counter(index for ranks in legs for steps in ranks for step in steps for index in step)
    expected = Counter(samples)
    assert seen == expected, f"lost {sorted(expected - seen)}, repeated {sorted(seen - expected)}"


def take(loader, steps=None):
    """The real samples of each of so many steps. As trainers do, it never asks for one batch more."""
    batches = iter(loader)
    return [indices_of([batch]) for batch in (batches if steps is None else (next(batches) for _ in range(steps)))]


def check_resume(make, samples, world_sizes, stops, epoch=1):
    """Runs an epoch in legs, each on new datasets from `make(rank=, world_size=)`. All but the last stop early."""
    legs, state = [], None
    for world_size, stop in zip(world_sizes, [*stops, None]):
        datasets = [make(rank=rank, world_size=world_size) for rank in range(world_size)]
        for dataset in datasets:
            if state:
                dataset.load_state_dict(state)
            dataset.set_epoch(epoch)
        legs.append([take(dataset, stop) for dataset in datasets])
        states = [dataset.state_dict() for dataset in datasets]
        assert states == states[:1] * world_size
        state = json.loads(json.dumps(states[0]))
        for dataset in datasets:
            dataset.close()
    assert_exactly_once(legs, samples)
    assert (state["epoch"], state["step"]) == (epoch + 1, 0)
    return legs
