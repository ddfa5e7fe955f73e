"""Python objects as samples, and samples as the objects that a user's function expects.

torch and PyG are looked up in sys.modules: an object can be theirs only if someone has imported them.
"""

import copy
import dataclasses
import sys
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphfeed_common.caching import cache
from graphfeed_common.pyg_names import BATCH_NOTES, NODE_COUNTS, beside_internals
from graphfeed_common.sample_types import OWN_ATTRIBUTES, SUBCLASS_ANSWERS, standing_for, standing_for_defaultdict
from graphfeed_common.store import saved_class_of

from ...limits import MAX_NESTING
from ..samples import (
    CHUNK_SAMPLES,
    BadSample,
    Graph,
    HeteroGraph,
    LateTensor,
    OrderedFields,
    Sink,
    SparseTensor,
    TensorArray,
    as_array,
    keeps_as_saved,
)
from .subclasses import answers_of, counts_own_nodes, is_pyg_graph

_PLAIN = frozenset([int, float, bool, str, bytes, type(None)])
_CHUNK_BYTES = 2 << 20
_LARGE_BYTES = 128 << 10


class Snapshots:
    """Gathers a source's samples into chunks for a sink.

    A source may overwrite a tensor as soon as it has yielded it. So a small one is copied, and a large one
    sends the chunk on at once.
    """

    def __init__(self, sink: Sink, *, copies_all: bool = False) -> None:
        """`copies_all` is for a sink that keeps what it gets."""
        self._sink, self._copies_all = sink, copies_all
        self._chunk: list[Any] = []
        self._bytes = 0

    def add(self, sample: Any) -> None:
        try:
            self._chunk.append(self.convert(sample))
        except (TypeError, ValueError, RuntimeError) as error:
            self._chunk.append(BadSample(f"{error}.\nConvert it in the source, or with --preprocess."))
        if self._bytes >= _CHUNK_BYTES or len(self._chunk) >= CHUNK_SAMPLES:
            self.flush()

    def flush(self) -> None:
        chunk, self._chunk, self._bytes = self._chunk, [], 0
        self._sink.add(chunk)

    def convert(self, value: Any, depth: int = 0) -> Any:
        """Objects of unknown types pass, so that --drop can still remove them."""
        kind = type(value)
        if kind in _PLAIN or kind in (BadSample, SparseTensor, LateTensor):
            return value
        if depth > MAX_NESTING:
            raise ValueError(f"it is nested more than {MAX_NESTING} deep")
        if isinstance(value, np.ndarray):
            return self._hold(value)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return self._convert_tensor(value)
        if is_pyg_graph(value):
            return self._convert_pyg(value, depth)
        if isinstance(value, list | tuple):
            self._bytes += 8 * len(value)
            return _with_each(value, self.convert, depth)
        original = value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            mapping = {key: self.convert(item, depth + 1) for key, item in value.items()}
            if kind is not dict and (own := _beside_items(original, value)) and keeps_as_saved():
                mapping[OWN_ATTRIBUTES] = self.convert(own, depth + 1)
            if kind is defaultdict:
                return standing_for_defaultdict(getattr(value, "default_factory", None))(mapping)
            return mapping if kind is dict else _stand_in_for(kind)(mapping)
        return value

    def _hold(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes >= _LARGE_BYTES and not self._copies_all:
            self._bytes += _CHUNK_BYTES
            return array
        self._bytes += array.nbytes
        return array.copy()

    def _convert_tensor(self, tensor: Any) -> Any:
        from graphfeed_common.tensors import to_array

        layout = str(tensor.layout).removeprefix("torch.").removeprefix("sparse_")
        if layout == "strided":
            return self._hold(to_array(tensor)).view(TensorArray)
        if layout == "coo":
            parts = [tensor._indices(), tensor._values()]
        elif layout == "csr":
            parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
        elif layout == "csc":
            parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
        else:
            raise TypeError(f"tensors of layout {tensor.layout} are not supported")
        *indices, values = (self._hold(to_array(part)) for part in parts)
        if layout == "coo":
            return SparseTensor(layout, indices[0], values, tuple(tensor.shape))
        return SparseTensor.from_compressed(layout, indices[0], indices[1], values, tuple(tensor.shape))

    def _convert_pyg(self, data: Any, depth: int) -> Graph:
        def convert_store(store: Any, kind: type[Graph], of_object: dict[str, Any]) -> Graph:
            graph = kind({key: self.convert(value, depth + 1) for key, value in store.items() if value is not None})
            if NODE_COUNTS in vars(store) and keeps_as_saved():
                graph[NODE_COUNTS] = self.convert(vars(store)[NODE_COUNTS], depth + 1)
            own = beside_internals(vars(store))
            if of_object:
                own[OWN_ATTRIBUTES] = of_object
            if own and keeps_as_saved():
                graph[OWN_ATTRIBUTES] = self.convert(own, depth + 1)
            if (answers := answers_of(data, store)) is not None:
                graph[SUBCLASS_ANSWERS] = answers
            return graph

        own_class, is_batch = _class_of_graph(type(data))
        of_graph = beside_internals(vars(data))
        if not hasattr(data, "_global_store"):
            graph = convert_store(data._store, standing_for(Graph, own_class), of_graph)
            if counts_own_nodes(data) and not keeps_as_saved():
                graph["num_nodes"] = int(data.num_nodes)
        else:
            graph = convert_store(data._global_store, standing_for(HeteroGraph, own_class), of_graph)
            stores = [*data.node_items(), *data.edge_items()]
            graph.update(
                {key: convert_store(store, Graph, {}) for key, store in stores if len(store) or keeps_as_saved()}
            )
        if is_batch and keeps_as_saved():
            graph.update({name: self.convert(getattr(data, name, None), depth + 1) for name in BATCH_NOTES})
        if SUBCLASS_ANSWERS in graph:
            graph.original = data
        return graph


class Outermost(Snapshots):
    """Converts only one level."""

    def convert(self, value: Any, depth: int = 0) -> Any:
        return value if depth else super().convert(value)


def _beside_items(container: Any, items: Mapping[Any, Any]) -> dict[str, Any]:
    """Of a dataclass or a mapping. A mapping's private attributes are its workings, which `__init__` sets up again."""
    kind, own = type(container), getattr(container, "__dict__", {})
    if saved_class_of(kind) or not saved_class_of(_stand_in_for(kind)):  # a stand-in, or it comes back as a dict
        return {}
    if dataclasses.is_dataclass(kind):
        return {key: value for key, value in own.items() if key not in items}
    workings = ["data"] if isinstance(container, UserDict) else []
    return {key: value for key, value in own.items() if key not in items and key not in workings and key[:1] != "_"}


@cache
def _stand_in_for(kind: type) -> Any:
    """For a dataclass or a mapping. It remembers a class that the trainer can fill again."""
    if issubclass(kind, Graph | OrderedFields) or saved_class_of(kind):
        return kind
    is_own = dataclasses.is_dataclass(kind) or (issubclass(kind, dict | UserDict) and kind is not OrderedDict)
    name = f"{kind.__module__}:{kind.__qualname__}" if is_own else ""
    return standing_for(OrderedFields if issubclass(kind, OrderedDict) else dict, name)


@cache
def _class_of_graph(kind: type) -> tuple[str, bool]:
    """The name of its subclass, if any, and whether it is a Batch, whose class PyG derives from that of its graphs."""
    pyg = sys.modules["torch_geometric.data"]
    own = next(each for each in kind.__mro__ if pyg.Batch not in (each, *each.__bases__))
    return "" if own in (
        pyg.Data,
        pyg.HeteroData,
    ) else f"{own.__module__}:{own.__qualname__}", pyg.Batch in kind.__mro__


def hash_of(value: Any) -> int:
    """Of a converted sample. It holds within one process and its forks."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hash((value.shape, value.tobytes()))
    if isinstance(value, SparseTensor):
        return hash_of([value.indices, value.values])
    if isinstance(value, dict | list | tuple):
        return hash(tuple(map(hash_of, value.values() if isinstance(value, dict) else value)))
    return hash(repr(value)) if isinstance(value, int | float | str | bytes | np.generic) else 0


def private_copy(value: Any, depth: int = 0) -> Any:
    """A source's sample that is free to change. `deepcopy` would copy the whole storage behind each view."""
    if type(value) in _PLAIN or type(value) is BadSample or depth > MAX_NESTING:
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.detach().clone()
    if _is_sequence(value):
        return _with_each(value, private_copy, depth)
    if is_pyg_graph(value):
        value = copy.copy(value)
        mappings = value.stores
    elif isinstance(value, dict | UserDict):
        mappings = [value := copy.copy(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, private_copy(getattr(value, field.name), depth + 1))
        return value
    else:
        return value
    for mapping in mappings:
        for key, item in list(mapping.items()):
            mapping[key] = private_copy(item, depth + 1)
    return value


def revive(value: Any, depth: int = 0) -> Any:
    """A reader's sample as its own library would have loaded it. Arrays are copies, free to change."""
    if type(value) in _PLAIN:
        return value
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, Graph) and value.original is not None:
        return copy.deepcopy(value.original)
    if isinstance(value, np.ndarray | LateTensor):
        array = np.array(as_array(value), subok=np.ma.isMaskedArray(value))
        return _torch_tensor(array) if type(value) in (TensorArray, LateTensor) else array
    if isinstance(value, SparseTensor):
        parts = [_torch_tensor(np.array(as_array(part))) for part in (value.indices, value.values)]
        sparse = sys.modules["torch"].sparse_coo_tensor(*parts, value.shape, check_invariants=True)
        return sparse if value.layout == "coo" else getattr(sparse, f"to_sparse_{value.layout}")()
    if isinstance(value, dict):
        mapping = {key: revive(item, depth + 1) for key, item in value.items()}
        if isinstance(value, OrderedFields):
            return OrderedDict(mapping)
        return _revive_graph(value, mapping) if isinstance(value, Graph) else mapping
    return _with_each(value, revive, depth) if _is_sequence(value) else value


def _is_sequence(value: Any) -> bool:
    """One that `_with_each` gives back in its own type."""
    return type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def _with_each(items: Any, change: Callable[[Any, int], Any], depth: int) -> Any:
    is_flat = _PLAIN.issuperset(map(type, items))
    changed = list(items) if is_flat else [change(item, depth + 1) for item in items]
    if isinstance(items, list):
        return changed
    return tuple.__new__(type(items) if hasattr(items, "_fields") else tuple, changed)


def _torch_tensor(array: np.ndarray) -> Any:
    from graphfeed_common.tensors import to_tensor

    return to_tensor(array)


def _revive_graph(graph: Graph, attributes: dict[Any, Any]) -> Any:
    try:
        from torch_geometric.data import Data, HeteroData
    except ImportError:
        return type(graph)(attributes)
    if not isinstance(graph, HeteroGraph):
        return Data.from_dict(attributes)
    return HeteroData({key: item.to_dict() if isinstance(item, Data) else item for key, item in attributes.items()})
