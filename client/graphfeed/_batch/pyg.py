"""Builds a real PyG `Batch`, with the private parts that `to_data_list` and indexing need."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from graphfeed_protos.errors import GraphFeedError

from .parts import GRAPHS, Build, Node, compile_items, key_of

try:
    from torch_geometric.data import Batch, Data, HeteroData
except ImportError:
    raise GraphFeedError(
        'These batches are PyG graphs, and PyG is not installed. Install torch_geometric, or pass format="dict".'
    ) from None

_STORES = ("data", "hetero")


class _OwnAxes:
    """Replaces one batch's `__cat_dim__`, for fields that are not joined as PyG would guess from their names."""

    def __init__(self, axes: dict[tuple[Any, str], int | None]) -> None:
        self._axes = axes

    def __call__(self, key: str, _value: Any, store: Any = None, *_: Any) -> int | None:
        return self._axes.get((getattr(store, "_key", None), key), _guessed_axis(key))


class _Inseparable:
    """In place of a joined sparse tensor's slices, which PyG would cut along one dimension only."""

    def __getitem__(self, _graph: int) -> NoReturn:
        raise GraphFeedError("A batch with a joined sparse tensor cannot be split. Serve it with --rule FIELD=list.")


def compile_batch(node: Node, compile_node: Callable[[Node], Build]) -> Build:
    is_hetero = node["kind"] == "hetero"
    base = HeteroData if is_hetero else Data
    kind = type(Batch(_base_cls=base))
    typed = {key_of(key): child for key, child in node["children"] if is_hetero and child["kind"] in _STORES}
    own = node | {"children": [pair for pair in node["children"] if key_of(pair[0]) not in typed]}
    fillers = {key: _compile_store(store, compile_node) for key, store in {None: own, **typed}.items()}
    axes = {
        (store_key, str(key)): leaf["axis"]
        for store_key, store in {None: own, **typed}.items()
        for key, leaf in _leaves(store)
        if leaf["axis"] is None or (leaf["axis"] == 1) != (_guessed_axis(str(key)) == -1)
    }
    own_axes = _OwnAxes(axes) if axes else None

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
    separable = {key: child for key, child in children.items() if "slices" in child or "children" in child}

    def fill(store: Any, parts: list[Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        store._mapping.update(zip(children, items(parts)))
        if has_count:
            store.__dict__["_num_nodes"] = counts = parts[node["nodes"]].diff().tolist()
            store._mapping["num_nodes"] = sum(counts)
        return (
            {key: _per_leaf(child, _slices, parts) for key, child in separable.items()},
            {key: _per_leaf(child, _increments, parts) for key, child in separable.items()},
        )

    return fill


def _per_leaf(node: Node, make: Callable[[Node, list[Any]], Any], parts: list[Any]) -> Any:
    if "children" not in node:
        return make(node, parts) if "slices" in node else None
    items = {key_of(key): _per_leaf(child, make, parts) for key, child in node["children"]}
    return items if node["kind"] == "dict" else list(items.values())


def _slices(node: Node, parts: list[Any]) -> Any:
    return _Inseparable() if node["kind"] == "sparse" and node["rule"] != "list" else parts[node["slices"]]


def _increments(node: Node, parts: list[Any]) -> torch.Tensor | None:
    starts = [parts[array][:-1] for array in node["increments"]]
    return torch.stack(starts, 1).unsqueeze(2) if len(starts) == 2 else starts[0] if starts else None


def _leaves(node: Node) -> list[tuple[Any, Node]]:
    found: list[tuple[Any, Node]] = []
    for key, child in node["children"]:
        found += (
            _leaves(child) if "children" in child else [(key, child)] * (child["kind"] == "array" and "axis" in child)
        )
    return found


def _guessed_axis(key: str) -> int:
    return -1 if "index" in key or key == "face" else 0
