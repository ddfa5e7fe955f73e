"""Finds the dense tensors in any batch, and builds that batch again around their copies on a device."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import torch

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# The `to` of these packages' containers does no more than move what they hold.
_GRAPHS, _MAPPINGS = "torch_geometric.data.", "transformers."
_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
_LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csc, torch.sparse_bsc, *_BY_ROWS)


def moved(batch: Any, device: torch.device) -> Any:
    """One tensor at a time."""
    return _rebuilt(batch, lambda value: value.to(device))


def dense_tensors(batch: Any) -> list[torch.Tensor]:
    """Those that a copy of their bytes can move. A sparse tensor gives its indices and its values."""
    found: list[torch.Tensor] = []

    def note(value: Any) -> Any:
        found.extend(_pieces(value) if _is_plain(value) else ())
        return value

    _rebuilt(batch, note)
    return found


def with_tensors(batch: Any, tensors: Iterator[torch.Tensor], device: torch.device) -> Any:
    """`tensors` take the places of its `dense_tensors`. Whatever else has a `to` moves itself."""
    return _rebuilt(batch, lambda value: _joined(value, tensors) if _is_plain(value) else value.to(device))


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """`change` gets each thing that has a `to`, also inside containers."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, torch.Tensor):
        return change(value)
    if callable(to := getattr(value, "to", None)):
        package = getattr(to, "__module__", None) or ""
        if package.startswith(_GRAPHS) and callable(getattr(value, "apply", None)):
            return _rebuilt_graph(value, change)
        if not (package.startswith(_MAPPINGS) and isinstance(value, MutableMapping)):
            return change(value)
    if isinstance(value, list | tuple):
        items = [_rebuilt(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        value = copy.copy(value)
        value.update({key: _rebuilt(item, change) for key, item in value.items()})
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _rebuilt(getattr(value, field.name), change))
    return value


def _rebuilt_graph(graph: Any, change: Callable[[Any], Any]) -> Any:
    """PyG hides the errors of some calls. Each later tensor would then get the place of the one before it."""
    errors: list[Exception] = []

    def rebuild(item: Any) -> Any:
        try:
            return _rebuilt(item, change)
        except Exception as error:
            errors.append(error)
            raise

    graph = copy.copy(graph).apply(rebuild)
    if errors:
        raise errors[0]
    return graph


def _is_plain(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout in _LAYOUTS
        and not (value.requires_grad or value.is_quantized or value.is_nested)
    )


def _pieces(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.layout == torch.strided:
        return (tensor,)
    if tensor.layout == torch.sparse_coo:
        return tensor._indices(), tensor._values()  # as torch's guide says to read one that is not coalesced
    if tensor.layout in _BY_ROWS:
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def _joined(like: torch.Tensor, pieces: Iterator[torch.Tensor]) -> torch.Tensor:
    """Checking or coalescing a sparse tensor on the device would make the host wait for it."""
    first = next(pieces)
    if like.layout == torch.strided:
        return first
    options: dict[str, Any] = {"dtype": like.dtype, "device": first.device, "check_invariants": False}
    if like.layout != torch.sparse_coo:
        return torch.sparse_compressed_tensor(
            first, next(pieces), next(pieces), like.shape, layout=like.layout, **options
        )
    if torch.__version__.startswith("2.0."):  # it has no is_coalesced=
        return torch.sparse_coo_tensor(first, next(pieces), like.shape, **options)._coalesced_(like.is_coalesced())
    return torch.sparse_coo_tensor(first, next(pieces), like.shape, is_coalesced=like.is_coalesced(), **options)
