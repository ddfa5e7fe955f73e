"""What a dataset says about itself."""

from dataclasses import dataclass
from typing import Any

import torch

from graphfeed_protos import graphfeed_pb2 as pb


@dataclass(frozen=True)
class FieldInfo:
    """How one field is batched.

    >>> RemoteGraphDataset("train").info.fields["x"]
    FieldInfo(rule='concat', dtype=torch.float32, shape=(None, 4), categories=None)
    """

    rule: str
    dtype: torch.dtype | None  # None for the rule "list"
    shape: tuple[int | None, ...]  # in one sample; None where it varies
    categories: list[Any] | None  # the name of each code


@dataclass(frozen=True)
class DatasetInfo:
    """What a dataset, or a view of one, holds.

    >>> info = RemoteGraphDataset("train").info
    >>> info.name, info.num_samples, list(info.fields)
    ('train', 10, ['x', 'edge_index', 'y'])
    """

    name: str
    num_samples: int
    fields: dict[str, FieldInfo]
    dropped: int  # of the samples that were asked for, those that the load left out
    fingerprint: str


@dataclass(frozen=True)
class Stats:
    """What a dataset has delivered, and how long the trainer has waited for it.

    >>> RemoteGraphDataset("train").stats()
    Stats(batches=0, bytes=0, wait_seconds=0.0, unpinned_batches=0)
    """

    batches: int
    bytes: int
    wait_seconds: float
    unpinned_batches: int = 0  # those that took a slower way to the GPU, because CUDA refused to pin memory


def field_info(field: pb.Field) -> FieldInfo:
    names = [category.text if category.HasField("text") else category.number for category in field.categories]
    return FieldInfo(
        field.rule,
        getattr(torch, field.dtype, None),
        tuple(None if size < 0 else size for size in field.shape),
        names if field.rule == "category" else None,
    )


def difference(before: pb.Description, now: pb.Description) -> str:
    """Between two descriptions whose fingerprints differ."""
    if before.num_samples != now.num_samples:
        return f"it had {before.num_samples:,} samples, and now has {now.num_samples:,}"
    old, new = ({field.name: field for field in each.fields} for each in (before, now))
    if old.keys() != new.keys():
        return f"it had the fields {', '.join(old)}, and now has {', '.join(new)}"
    for name, field in old.items():
        for trait in ("rule", "dtype", "shape", "categories"):
            if getattr(field, trait) != getattr(new[name], trait):
                was, is_now = (str(getattr(field_info(each), trait))[:200] for each in (field, new[name]))
                return f"field {name} had the {trait} {was}, and now has {is_now}"
    changed = [name for name, field in old.items() if field.fingerprint != new[name].fingerprint]
    return f"the values of {', '.join(changed)}, or their order, differ" if changed else "other samples were dropped"
