"""Takes apart graphs that PyG has joined into one: the `(data, slices, ...)` of an `InMemoryDataset`, or a `Batch`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from graphfeed_common import pyg_names
from graphfeed_common.pyg_names import EDGE_INDEX, NODE_COUNT, NODE_COUNTS, Place
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...limits import MAX_NESTING
from ..samples import Graph, HeteroGraph, LateTensor, SparseTensor, as_array, slices_of
from .rows import PYTHON_REMEDY, is_array, listed

_OWN_ATTRIBUTES = "_global_store"  # where `HeteroData.to_dict` puts what belongs to no type
_REMEDY = f"Save a plain list of the graphs with torch.save(list(dataset), ...), {PYTHON_REMEDY}"


class SavedBatch(Graph):
    """A PyG `Batch` from a file, with what PyG noted about each attribute while it joined the graphs."""

    slices: dict[Any, Any]
    increments: dict[Any, Any]


def is_batch(value: Any) -> bool:
    """A `Batch` that was put together by hand has no slices, and is one graph."""
    return isinstance(value, SavedBatch) and isinstance(getattr(value, "slices", None), dict)


def separate_batch(batch: SavedBatch, warn: Callable[[str], None]) -> Iterator[Graph]:
    warn_of_later_attributes(batch, batch.slices, warn)
    plain = HeteroGraph(batch) if isinstance(batch, HeteroGraph) else Graph(batch)
    return _Separator().graphs(plain, batch.slices, batch.increments)


def has_batch_vector(batch: Any) -> bool:
    """For a `SavedBatch` or a live one, as is the next function."""
    return any(pyg_names.PTR in store for _, store in _stores_of_batch(batch))


def warn_of_later_attributes(batch: Any, slices: dict[Any, Any], warn: Callable[[str], None]) -> None:
    types = dict(_stores_of_batch(batch))
    if not all(isinstance(slices.get(name, {}), dict) for name in types):
        raise _mismatch(listed(types))
    later = [
        key
        for name, store in types.items()
        for key in store
        if key not in (slices if name is None else slices.get(name, ()))
        and not (key in (NODE_COUNT, NODE_COUNTS, *types) or pyg_names.is_added_by_batch(key))
    ]
    if later:
        warn(
            f"the Batch was given {listed(later)} after PyG joined it, so its graphs are served without that. "
            "Set it on each graph of batch.to_data_list(), and save that list."
        )


def _stores_of_batch(batch: Any) -> list[tuple[Any, Any]]:
    if isinstance(batch, Graph):
        return [(None, batch), *_stores(batch).items()]
    return [(store._key, store) for store in batch.stores]


def is_collated(container: Any) -> bool:
    if type(container) not in (tuple, list) or not 2 <= len(container) <= 4:
        return False
    data, slices, *extras = container
    if not isinstance(data, dict) or any(isinstance(part, Graph) for part in (slices, *extras)):
        return False
    if any(isinstance(extra, type) for extra in extras):
        return slices is None or isinstance(slices, dict)
    if slices is None:
        return isinstance(data, Graph) and type(container) is tuple
    if not isinstance(slices, dict):
        return False
    if isinstance(data, Graph):
        return not slices or bool(slices.keys() & data.keys())
    # Two plain dicts could also be two samples, but those would not differ in their dimensions.
    edges, bounds = data.get(EDGE_INDEX), slices.get(EDGE_INDEX)
    return [len(part.shape) for part in (edges, bounds) if part is not None and is_array(part)] == [2, 1]


def separate(container: Any) -> Iterator[Graph]:
    data, slices, *extras = container
    kinds = [part for part in (*extras, type(data)) if isinstance(part, type) and issubclass(part, Graph)]
    kind = kinds[0] if kinds else Graph
    if not isinstance(data, Graph):
        data = _from_dict(data, kind)
    if slices is None:
        return iter([_only_graph(data)])
    return _Separator().graphs(data, slices, None)


def _from_dict(data: dict[Any, Any], kind: type[Graph]) -> Graph:
    if not issubclass(kind, HeteroGraph):
        return kind(data)
    for key, store in data.items():
        if not isinstance(store, dict):
            raise _field_error(key, f"a HeteroData's type holds no attributes.\n{_REMEDY}")
    stores = {key: Graph(store) for key, store in data.items() if key != _OWN_ATTRIBUTES}
    return kind({**data.get(_OWN_ATTRIBUTES, {}), **stores})


def _only_graph(data: Graph) -> Graph:
    graph = type(data)(data)
    for key, store in _stores(data).items():
        graph[key] = type(store)(store)
    for store in (graph, *_stores(graph).values()):
        counts = _node_counts(store.pop(NODE_COUNTS, None), NODE_COUNTS)
        if counts and len(counts) > 1:
            raise LoadError(f"it has node counts for {len(counts)} graphs, but no slices.\n{_REMEDY}")
        if counts:
            store[NODE_COUNT] = counts[0]
    return graph


def _stores(data: Graph) -> dict[Any, Graph]:
    if not isinstance(data, HeteroGraph):
        return {}
    return {key: store for key, store in data.items() if isinstance(store, Graph)}


def _node_counts(counts: Any, field: str) -> list[int] | None:
    counts = as_array(counts)
    if isinstance(counts, np.ndarray):
        counts = counts.tolist()
    if counts is None or (isinstance(counts, list) and all(count is None for count in counts)):
        return None
    if isinstance(counts, list):
        counts = [as_array(count) for count in counts]
        counts = [c.item() if isinstance(c, (np.ndarray, np.generic)) and c.size == 1 else c for c in counts]
        if all(type(count) is int for count in counts):
            return counts
    raise _field_error(field, f"the node counts are not a list of integers.\n{_REMEDY}")


class _Separator:
    """Checks every field's slices first, and gives an iterator over each field's parts."""

    def __init__(self) -> None:
        self._count: int | None = None
        self._counted_field = ""

    def graphs(self, data: Graph, slices: dict[Any, Any], increments: Any) -> Iterator[Graph]:
        """`increments` has the shape of `slices`, and says what was added to each graph's values."""
        graphs = self._store(data, slices, increments, "", "nodes" if isinstance(data, HeteroGraph) else "data")
        if self._count is None:
            raise LoadError(f"its slices name none of the attributes of its data.\n{_REMEDY}")
        return graphs

    def _store(self, store: Graph, slices: Any, increments: Any, prefix: str, place: Place) -> Iterator[Graph]:
        if not isinstance(slices, dict):
            raise _mismatch(prefix.rstrip("."))
        types = _stores(store) if not prefix else {}
        parts: dict[Any, Iterable[Any]] = {}
        for key, value in store.items():
            field = prefix + ("__".join(map(str, key)) if isinstance(key, tuple) else str(key))
            if key in types:
                of_type: Place = "edges" if isinstance(key, tuple) else "nodes"
                parts[key] = self._store(value, slices.get(key, {}), _part(increments, key), field + ".", of_type)
            elif key == NODE_COUNTS:
                if counts := _node_counts(value, field):
                    self._agree(len(counts), field)
                    parts[NODE_COUNT] = counts
            elif key in slices and value is not None:  # as in PyG, what has no slices is in no graph
                parts.setdefault(
                    key, self._attribute(str(key), value, slices[key], _part(increments, key), field, place, 0)
                )
        rows = zip(*parts.values()) if parts else repeat(())
        return (type(store)(zip(parts, row)) for row in rows)

    def _attribute(
        self, key: str, value: Any, slices: Any, increments: Any, field: str, place: Place, depth: int
    ) -> Iterable[Any]:
        def member(name: Any, key: str) -> Iterable[Any]:
            steps = _part(increments, name)
            return self._attribute(key, value[name], slices[name], steps, f"{field}.{name}", place, depth + 1)

        if depth > MAX_NESTING:
            raise _field_error(key, f"it is nested more than {MAX_NESTING} deep.\nFlatten it.")
        if is_array(value):
            pieces = _cut(value, self._bounds(slices, field), pyg_names.is_index(key, place), field)
            if not is_array(increments) or not (steps := as_array(increments)).any():
                return pieces
            fits = steps.shape[:1] == (self._count,) and steps.shape[1:] in ((), (*value.shape[:1], 1))
            if not fits or not {steps.dtype.kind, DTYPES.get(value.dtype, value.dtype).kind} <= set("biuf"):
                raise _mismatch(field)
            return ((piece - step).astype(piece.dtype) for piece, step in zip(pieces, steps))
        if isinstance(value, SparseTensor) and is_array(slices) and len(slices.shape) == 2:
            return _cut_sparse(value, [self._bounds(bounds, field) for bounds in as_array(slices).T], field)
        if isinstance(value, dict):
            if not isinstance(slices, dict) or not value.keys() <= slices.keys():
                raise _mismatch(field)
            parts = [member(name, str(name)) for name in value]
            return (dict(zip(value, row)) for row in (zip(*parts) if parts else repeat(())))
        if type(value) not in (list, tuple):
            raise _field_error(field, f"a joined {type(value).__name__} cannot be taken apart.\n{_REMEDY}")
        if type(slices) is list and slices and type(slices[0]) is not int:  # each graph has a list of tensors
            if len(slices) != len(value):
                raise _mismatch(field)
            return map(list, zip(*(member(position, key) for position in range(len(value)))))
        if self._bounds(slices, field) != list(range(len(value) + 1)):
            raise _mismatch(field)
        return value

    def _bounds(self, slices: Any, field: str) -> list[int]:
        bounds = as_array(slices).tolist() if is_array(slices) and len(slices.shape) == 1 else slices
        if type(bounds) is not list or not bounds or any(type(bound) is not int for bound in bounds):
            raise _mismatch(field)
        if bounds[0] != 0 or bounds != sorted(bounds):
            raise _field_error(field, "its slices do not rise from 0.\nProcess the dataset again.")
        self._agree(len(bounds) - 1, field)
        return bounds

    def _agree(self, count: int, field: str) -> None:
        if self._count is None:
            self._count, self._counted_field = count, field
        elif count != self._count:
            raise _field_error(
                field,
                f"it is cut into {count} graphs, but {printable(self._counted_field)} into {self._count}."
                "\nProcess the dataset again. PyG writes this for TU files whose last graphs have no edges: "
                "serve their folder instead.",
            )


def _part(increments: Any, key: Any) -> Any:
    if type(increments) is list and type(key) is int and key < len(increments):
        return increments[key]
    return increments.get(key) if isinstance(increments, dict) else None


def _cut_sparse(joined: SparseTensor, bounds: list[list[int]], field: str) -> Iterator[SparseTensor]:
    """`bounds` are those of its rows, and if it was joined along the diagonal, of its columns."""
    indices, values, dimensions = as_array(joined.indices), as_array(joined.values), len(bounds)
    if not bounds or len(indices) < dimensions or tuple(each[-1] for each in bounds) != joined.shape[:dimensions]:
        raise _mismatch(field)
    corners, owners = np.array(bounds).T, np.searchsorted(bounds[0], indices[0], "right") - 1
    order = np.argsort(owners, kind="stable")
    for graph, (start, end) in enumerate(pairwise(np.searchsorted(owners[order], np.arange(len(corners))))):
        own = indices[:, order[start:end]]
        own[:dimensions] -= corners[graph, :, None]
        shape = (*(corners[graph + 1] - corners[graph]).tolist(), *joined.shape[dimensions:])
        yield SparseTensor(joined.layout, own, values[order[start:end]], shape)


def _cut(array: np.ndarray | LateTensor, bounds: list[int], last: bool, field: str) -> Iterator[np.ndarray]:
    total = bounds[-1]
    if array.shape and array.shape[axis := len(array.shape) - 1 if last else 0] == total:
        return slices_of(array, bounds, axis)
    if total in array.shape:
        raise _field_error(
            field,
            f"its shape {list(array.shape)} was joined along dimension "
            f"{array.shape.index(total)}, not PyG's usual one, so it comes from a Data subclass with its own "
            f"__cat_dim__.\n{_REMEDY}",
        )
    raise _field_error(
        field,
        f"its slices end at {total}, but its shape is {list(array.shape)}.\n"
        "Process the dataset again, or save a list of the graphs.",
    )


def _mismatch(field: str) -> LoadError:
    return _field_error(field, f"its slices do not match its values.\n{_REMEDY}")


def _field_error(field: object, message: str) -> LoadError:
    return LoadError(f"field {printable(field)}: {message}")
