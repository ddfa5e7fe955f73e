"""The bytes of a field that is a list, or sparse, as the server would have sent them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from graphfeed_common.batches.schema import Field
from graphfeed_common.tensors import to_array
from graphfeed_protos import values as wire
from graphfeed_protos.dtypes import DTYPE_NAMES

from .places import MISSING, OWN_WAY, Members, Place, items_of, kind_of
from .stored import fill_value
from .tensors import require_present

_BASE_TYPES: tuple[Any, ...] = (str, bytes, float)
_JOINED_DIMENSIONS = {"index": 2, "concat": 1, "stack": 0}


def encode_values(field: Field, place: Place, members: Members) -> bytes:
    require_present(place, members, may_be_empty=False)
    encode, packed = wire.encoder(_simplify), []
    for at, value in enumerate(place.values):
        if field.sparse and field.rule != "list":
            joined = _JOINED_DIMENSIONS[field.rule]
            if value.shape[joined:] != (usual := place.values[0].shape)[joined:]:
                problem = f"has shape {list(value.shape)}, but in sample {members.indices[0]} {list(usual)}."
                raise members.error(place, at, f"{problem} Give all samples one width. {OWN_WAY}")
        try:
            packed.append(
                encode(fill_value(place.stored) if value is MISSING else _entries(value) if field.sparse else value)
            )
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise members.error(
                place, at, f"cannot go in a batch: {error}. Leave it out with fields=. {OWN_WAY}"
            ) from None
    return b"".join(packed)


def _entries(tensor: torch.Tensor) -> list[Any]:
    entries = tensor if tensor.layout == torch.sparse_coo else tensor.to_sparse_coo()
    return [entries._indices(), entries._values(), list(tensor.shape)]


def _simplify(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return to_array(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "mM":
        plain = np.asarray(value, value.dtype.newbyteorder("=") if value.dtype.kind in "biufc" else None)
        return plain if plain.dtype in DTYPE_NAMES else plain.tolist()
    if isinstance(value, np.generic) and value.dtype.kind not in "mM" and not isinstance(value.item(), np.generic):
        return value.item()
    if kind := kind_of(type(value)):
        items: Mapping[Any, Any] = items_of(value, kind)
        return tuple(value) if kind == "tuple" else list(value) if kind == "list" else dict(items)
    for base in _BASE_TYPES:
        if isinstance(value, base):
            return base(value)
    raise TypeError(
        "an integer does not fit in 64 bits" if type(value) is int else f"it holds a {type(value).__name__}"
    )
