"""From a store's stand-ins to what was saved: tensors, sparse tensors, graphs and the user's classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from graphfeed_common.contents import SavedClass
from graphfeed_common.sample_types import SparseTensor, TensorArray
from graphfeed_common.store import kind_of, saved_class_of
from graphfeed_common.tensors import to_tensor
from graphfeed_protos.errors import GraphFeedError

from .classes import find_class, maker_of

_PLAIN = frozenset([int, float, bool, str, bytes, type(None)])


def revive(
    value: Any, trusts: bool, other: Callable[[Any], Any] = lambda leaf: leaf, *, in_hetero: bool = False
) -> Any:
    """Tensors share the memory of the arrays. `other` gets each leaf, once it is what it was."""
    value_type = type(value)
    if value_type in _PLAIN:
        return value
    if kind := kind_of(value_type):
        if isinstance(value, dict):
            items: Any = {key: revive(item, trusts, other, in_hetero=kind == "hetero") for key, item in value.items()}
        else:
            items = (
                list(value) if _PLAIN.issuperset(map(type, value)) else [revive(item, trusts, other) for item in value]
            )
        names = (value_type.__name__, *value._fields) if hasattr(value, "_fields") else ()
        if in_hetero and kind == "data":
            return maker_of("type", "", (), trusts)(items)
        return maker_of(kind, saved_class_of(value_type), names, trusts)(items)
    if isinstance(value, TensorArray):
        value = to_tensor(np.asarray(value))
    elif isinstance(value, SparseTensor):
        value = _sparse_tensor(value)
    elif isinstance(value, SavedClass):
        name, value = value.name, find_class(value.name, trusts)
        if not value:
            raise GraphFeedError(
                f"This file holds the class {name}. Import its module first, or pass weights_only=False."
            )
    elif isinstance(value, np.ndarray) and value.dtype == object:
        for at, item in np.ndenumerate(value):
            value[at] = revive(item, trusts, other)
    return other(value)


def _sparse_tensor(sparse: SparseTensor) -> torch.Tensor:
    indices, values = (to_tensor(np.asarray(part)) for part in (sparse.indices, sparse.values))
    if sparse.layout == "coo":
        tensor = torch.sparse_coo_tensor(indices, values, sparse.shape, check_invariants=False)
        places = np.ravel_multi_index(tuple(sparse.indices), sparse.shape[: len(indices)]) if len(values) else ()
        return tensor._coalesced_(bool((np.diff(places) > 0).all()))  # or `indices()` would refuse
    dim = int(sparse.layout == "csc")
    pointers = torch.searchsorted(indices[dim].contiguous(), torch.arange(sparse.shape[dim] + 1))
    make = torch.sparse_csc_tensor if dim else torch.sparse_csr_tensor
    return make(pointers, indices[1 - dim].contiguous(), values, sparse.shape, check_invariants=False)
