"""Builds a real PyG `Batch`, with the private parts that `to_data_list` and indexing need."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import torch

from graphfeed_protos.errors import GraphFeedError

from .._integrations.pyg_internals import check_batches
from .parts import GRAPHS, Build, Node, compile_items, key_of

try:
    from torch_geometric.data import Batch, Data, HeteroData
except ImportError:
    raise GraphFeedError(
        'These batches are PyG graphs, and PyG is not installed. Install torch_geometric, or pass format="dict".'
    ) from None

_STORES = ("data", "hetero")
_MOST_DIMENSIONS = 17  # of a stacked field
_SPARSE = "A batch with a joined sparse tensor cannot be split. Serve it with --rule FIELD=list."
_GAINED = (
    "This batch cannot be split: a dict inside the graph has gained keys, such as batch and ptr, that no sample has. "
    "Name only that dict's own fields in fields=, and follow none of them."
)
_Place = tuple[Any, str, int]  # all that PyG tells about a tensor: its store's key, its own key, and its dimensions


class _OwnAxes:
    """Replaces one batch's `__cat_dim__`, for fields that are not joined as PyG would guess from their names."""

    def __init__(self, axes: dict[_Place, set[int | None]], is_hetero: bool) -> None:
        self._axes, self._is_hetero = axes, is_hetero

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A batch that version 0.1 pickled has one axis for a key, whatever the tensor's dimensions."""
        if "_is_hetero" not in state:
            axes = {
                (*place, ndim): {axis} for place, axis in state["_axes"].items() for ndim in range(_MOST_DIMENSIONS + 1)
            }
            state = {"_axes": axes, "_is_hetero": False}
        self.__dict__.update(state)

    def __call__(self, key: str, value: Any, store: Any = None, *_: Any) -> int | None:
        store_key = getattr(store, "_key", None)
        guess = {_guessed_axis(store_key, key, self._is_hetero)}
        axis, *others = self._axes.get((store_key, key, getattr(value, "ndim", 0)), guess)
        if others:
            raise GraphFeedError(
                f"This batch cannot be split: PyG knows several of its tensors as {key}, and they are joined along "
                "different dimensions. Give them keys of their own, or leave some out with fields=."
            )
        return axis


class _Inseparable:
    """In place of the slices of a tensor that PyG could not cut rightly."""

    def __init__(self, reason: str = _SPARSE) -> None:
        self._reason = reason

    def __getitem__(self, _graph: int) -> NoReturn:
        raise GraphFeedError(vars(self).get("_reason", _SPARSE))  # version 0.1 pickled no reason


def compile_batch(node: Node, compile_node: Callable[[Node], Build]) -> Build:
    check_batches()
    is_hetero = node["kind"] == "hetero"
    base = HeteroData if is_hetero else Data
    kind = type(Batch(_base_cls=base))
    typed = {key_of(key): child for key, child in node["children"] if is_hetero and child["kind"] in _STORES}
    own = node | {"children": [pair for pair in node["children"] if key_of(pair[0]) not in typed]}
    fillers = {key: _compile_store(store, compile_node) for key, store in {None: own, **typed}.items()}
    own_axes = _own_axes({None: own, **typed}, is_hetero)

    def build(parts: list[Any]) -> Any:
        batch = object.__new__(kind)  # calling the class would have PyG derive it anew
        base.__init__(batch)
        slices, increments = {}, {}
        for key, fill in fillers.items():
            if key is None:
                slices, increments = fill(batch._global_store if is_hetero else batch._store, parts)
            else:
                store = batch.get_edge_store(*key) if isinstance(key, tuple) else batch.get_node_store(key)
                slices[key], increments[key] = fill(store, parts)
        private = (batch._global_store if is_hetero else batch._store).__dict__
        private.update(_num_graphs=parts[GRAPHS], _slice_dict=slices, _inc_dict=increments)
        if own_axes:
            batch.__dict__["__cat_dim__"] = own_axes
        return batch

    return build


def _compile_store(node: Node, compile_node: Callable[[Node], Build]) -> Callable[[Any, list[Any]], Any]:
    children = {key_of(key): child for key, child in node["children"]}
    has_count = children.pop("num_nodes", None) and "nodes" in node
    items = compile_items(list(children.values()), compile_node)
    separable = {
        key: child
        for key, child in children.items()
        if "slices" in child or ("children" in child and "is_gained" not in child)
    }

    def fill(store: Any, parts: list[Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        store._mapping.update(zip(children, items(parts)))
        if has_count:
            store.__dict__["_num_nodes"] = counts = parts[node["nodes"]].diff().tolist()
            store._mapping["num_nodes"] = sum(counts)
        increments = partial(_increments, torch.zeros(parts[GRAPHS], dtype=torch.long, device="cpu"))
        return (
            {key: _per_leaf(child, _slices, parts) for key, child in separable.items()},
            {key: _per_leaf(child, increments, parts) for key, child in separable.items()},
        )

    return fill


def _per_leaf(node: Node, make: Callable[[Node, list[Any]], Any], parts: list[Any]) -> Any:
    if "children" not in node:
        return make(node, parts) if "slices" in node else _Inseparable(_GAINED)
    items = {key_of(key): _per_leaf(child, make, parts) for key, child in node["children"]}
    return items if node["kind"] == "dict" else list(items.values())


def _slices(node: Node, parts: list[Any]) -> Any:
    return _Inseparable() if node["kind"] == "sparse" and node["rule"] != "list" else parts[node["slices"]]


def _increments(zeros: torch.Tensor, node: Node, parts: list[Any]) -> torch.Tensor:
    """PyG 2.3 takes no None for a field that is not offset."""
    starts = [parts[array][:-1] for array in node["increments"]]
    return torch.stack(starts, 1).unsqueeze(2) if len(starts) == 2 else starts[0] if starts else zeros


def _own_axes(stores: dict[Any, Node], is_hetero: bool) -> _OwnAxes | None:
    """None where PyG guesses every axis."""
    axes: dict[_Place, set[int | None]] = {}
    is_needed = False
    for store_key, store in stores.items():
        for key, leaf in _leaves(store, ""):
            axes.setdefault((store_key, key, leaf["ndim"]), set()).add(leaf["axis"])
            is_needed |= leaf["axis"] != _guessed_axis(store_key, key, is_hetero) % leaf["ndim"]
    return _OwnAxes(axes, is_hetero) if is_needed else None


def _leaves(node: Node, key: str) -> Iterator[tuple[str, Node]]:
    """The tensors, each under the key by which PyG asks for its axis. In a list, that is the list's own."""
    if node["kind"] == "array" and "axis" in node:
        yield key, node
    for child_key, child in node.get("children", ()):
        yield from _leaves(child, key if node["kind"] in ("list", "tuple") else str(key_of(child_key)))


def _guessed_axis(store_key: Any, key: str, is_hetero: bool) -> int:
    if is_hetero:
        return -1 if isinstance(store_key, tuple) and "index" in key else 0
    return -1 if "index" in key or key == "face" else 0
