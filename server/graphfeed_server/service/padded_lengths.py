"""Which lengths `Budget(tokens=)` counts."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError

from ..rules.schema import Dataset, Field


def counted_fields(dataset: Dataset, wanted: Sequence[str]) -> list[Field]:
    """The padded fields of the batch. If `wanted` leaves it none, as where a transform makes them, then all."""
    padded = [field for field in dataset.fields if field.join == "pad"]
    if padded:
        return [field for field in padded if _is_wanted(field, wanted)] or padded
    remedies = [f"If {field.name} holds sequences, serve it with {_padding(field)}." for field in _sequences(dataset)]
    other = "Budget(nodes=...)" if dataset.node_counts else "a plain batch_size"
    raise UsageError(
        f"{dataset.name} has no padded field, so a Budget cannot limit its tokens. "
        + " ".join([*remedies[:1], f"Otherwise, use {other}." if remedies else f"Use {other}."])
    )


def longest_of(dataset: Dataset, fields: Sequence[Field]) -> np.ndarray:
    """Each sample's largest size in any dimension that is padded."""
    lengths = []
    for field in fields:
        # One that varies only in a dataset served beside this one must not change the plan.
        sizes = list(map(dataset.values, field.varying_dims))
        lengths += [each for each in sizes if np.ptp(each)] or sizes
    return reduce(np.maximum, lengths)


def uncounted_sequences(dataset: Dataset, wanted: Sequence[str], counted: Sequence[Field]) -> list[str]:
    """Warnings. Ids that a tokenizer has padded to one length are stacked, and a short list beside them would count."""
    stacked = [
        field
        for field in _sequences(dataset)
        if field.join == "stack" and _is_ids(field) and not field.has_given_rule and _is_wanted(field, wanted)
    ]
    longest = longest_of(dataset, counted).max() if stacked else 0
    return [
        f"{field.name} has length {field.shape[0]:,} in every sample, so it is not padded, and the Budget's tokens "
        f"count only {counted[0].name}{' and others' * (len(counted) > 1)}, of up to {longest:,}. To count it, serve "
        f"it with {_padding(field)}. If it holds no tokens, pass --rule {field.name}=stack."
        for field in stacked
        if (field.shape[0] or 0) > longest
    ]


def _is_wanted(field: Field, wanted: Sequence[str]) -> bool:
    return not wanted or any(f"{field.name}.".startswith(f"{name}.") for name in wanted)


def _is_ids(field: Field) -> bool:
    return len(field.shape) == 1 and DTYPES[field.dtype].kind in "iu"


def _sequences(dataset: Dataset) -> list[Field]:
    """The fields that could be padded and are not, the likeliest first. A graph's nodes and edges are no tokens."""
    of_graphs = {*dataset.node_counts, *dataset.edge_counts}
    fields = [
        field
        for field in dataset.fields
        if field.join in ("stack", "concat") and field.shape and field.categories is None
        if field.dims[field.axis] not in of_graphs
    ]
    return sorted(fields, key=lambda field: (not _is_ids(field), -(field.shape[0] or 2**62)))


def _padding(field: Field) -> str:
    return f"--rule {field.name}=pad"
