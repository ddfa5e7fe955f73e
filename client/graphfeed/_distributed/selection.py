"""Which samples a dataset serves: subsets, splits and weights."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from graphfeed_protos.errors import UsageError

from .._options import whole_number
from .groups import deal_balanced, deal_in_order

# A part draws a warning when it misses its size by more than both of these.
_FAR_OFF, _FEW_SAMPLES = 0.25, 2


@dataclass(frozen=True)
class Selection:
    indices: np.ndarray | None = None  # sample_index values; None for all
    weights: np.ndarray | None = None
    draws: int = 0
    dropped: int | None = None  # of the indices that were asked for
    keeps_order: bool = False  # under whole(), which a token budget may not sort by length


def subset(indices: Any, own: np.ndarray, stored: np.ndarray, source_samples: int, name: str) -> Selection:
    """`own` has the sample_index values of this dataset, and `stored` those of the server's."""
    wanted = as_vector(indices, "indices")
    if wanted.dtype.kind not in "iu" and len(wanted):
        hint = ' For a mask, pass column("sample_index")[mask].' if wanted.dtype.kind == "b" else ""
        raise UsageError(f"indices must be whole sample_index values; got {wanted.dtype}.{hint}")
    wanted = wanted.astype(np.int64)
    dropped, absent, present = range(3)
    kinds = np.full(source_samples + 1, dropped, np.int8)
    kinds[stored] = kinds[-1] = absent
    kinds[own] = present
    found = kinds[np.clip(wanted, -1, source_samples)]
    if (found == absent).any():
        index = wanted[np.argmax(found == absent)]
        where = "this subset of " if 0 <= index < source_samples else ""
        raise UsageError(
            f"There is no sample_index {index} in {where}{name}, whose source has {source_samples:,} samples. "
            'Use values from column("sample_index").'
        )
    kept = wanted[found == present]
    if not len(kept):
        raise UsageError(f"This subset of {name} has no samples. Name at least one that was loaded.")
    return Selection(kept, dropped=len(wanted) - len(kept))


def split(
    own: np.ndarray, sizes: Sequence[float], seed: int, groups: Any, balance: bool
) -> tuple[list[Selection], list[str]]:
    """The parts, and warnings. Each part keeps the dataset's order. A group is never divided."""
    if balance not in (True, False):
        raise UsageError(f"balance must be True or False; got {balance!r}.")
    ends = _part_ends(sizes, len(own))
    labels = own if groups is None else as_vector(groups, "group_by")
    if len(labels) != len(own):
        raise UsageError(f"group_by must have one value for each of the {len(own):,} samples; got {len(labels):,}.")
    try:
        _, group_of, members = np.unique(labels, return_inverse=True, return_counts=True)
    except TypeError:
        raise UsageError("group_by must hold values that can be sorted, such as all strings or all numbers.") from None
    if len(members) < len(ends):
        raise UsageError(f"There are too few {'samples' if groups is None else 'groups'} for {len(ends)} parts.")
    seed = whole_number("seed", seed, -(2**63), 2**64 - 1) % 2**32
    wanted = np.diff(ends, prepend=0).astype(np.int64)
    is_balanced = balance and groups is not None  # single samples always fit
    part_of = deal_balanced(members, wanted, seed) if is_balanced else deal_in_order(members, ends, seed)
    warnings = _size_warnings(members, part_of, wanted, None if is_balanced else seed)
    part_of = part_of[group_of]
    return [Selection(own[part_of == part], dropped=0) for part in range(len(ends))], warnings


def _size_warnings(members: np.ndarray, part_of: np.ndarray, wanted: np.ndarray, seed: int | None) -> list[str]:
    """`seed` is None for a split that is balanced already."""
    got = np.bincount(part_of, members)
    if (abs(got - wanted) <= np.maximum(_FAR_OFF * wanted, _FEW_SAMPLES)).all() or members.max() == 1:
        return []
    problem = (
        f"the split's parts have {_listed(got)} samples, and not {_listed(wanted)}, "
        f"because groups stay whole and the largest has {members.max():,}."
    )
    balanced = got if seed is None else np.bincount(deal_balanced(members, wanted, seed), members)
    if abs(balanced - wanted).sum() < abs(got - wanted).sum():
        return [f"{problem} Pass balance=True for {_listed(balanced)}."]
    return [f"{problem} balance=True comes no closer, so choose other sizes or smaller groups."]


def _listed(counts: np.ndarray) -> str:
    return " / ".join(f"{int(count):,}" for count in counts)


def weighted(base: Selection, weights: Any, count: int, draws: int | None) -> Selection:
    values = as_vector(weights, "weights")
    if values.dtype.kind not in "biuf" or len(values) != count:
        raise UsageError(
            f"weights must be one number for each of the {count:,} samples; got {len(values):,} of {values.dtype}."
        )
    values = values.astype("<f8")
    wrong = ~(np.isfinite(values) & (values >= 0))
    if wrong.any() or not values.any():
        problem = f"weight {wrong.argmax()} is {values[wrong.argmax()]}" if wrong.any() else "all are 0"
        raise UsageError(f"weights must be finite, not negative, and not all 0; {problem}.")
    return Selection(
        base.indices, values, count if draws is None else whole_number("num_samples", draws, 1), base.dropped
    )


def _part_ends(sizes: Sequence[float], count: int) -> np.ndarray:
    sizes = list(as_vector(sizes, "sizes").tolist())
    if sizes and all(isinstance(size, numbers.Real) and size > 0 for size in sizes):
        if sum(sizes) == count and all(size == int(size) for size in sizes):
            return np.cumsum(sizes)
        if abs(sum(sizes) - 1) < 1e-6:
            return np.round(np.cumsum(sizes) / sum(sizes) * count)
    raise UsageError(
        f"A split takes fractions above 0 that add up to 1, or counts that add up to {count:,}; got {sizes}."
    )


def as_vector(values: Any, name: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.double() if values.is_floating_point() else values).detach().cpu().numpy()
    elif isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    elif isinstance(values, set | frozenset):
        values = sorted(values)  # a set's own order may differ between ranks
    try:
        vector = np.asarray(values if hasattr(values, "__len__") else list(values))
    except (TypeError, ValueError):
        vector = None
    if vector is None or vector.ndim != 1:
        raise UsageError(
            f"{name} must be a flat sequence; got {'a ragged one' if vector is None else f'shape {vector.shape}'}."
        )
    return vector
