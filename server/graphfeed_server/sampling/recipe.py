"""What a sampled batch holds: the graph's fields with the keys that PyG's loaders add, as JSON and a list of arrays."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import msgpack
import numpy as np

from graphfeed_common.batches.recipe import Node, check_fields, check_format, is_wanted
from graphfeed_common.pyg_names import EDGE_INDEX, NODE_COUNT
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos import values as codec
from graphfeed_protos.dtypes import DTYPE_NAMES
from graphfeed_protos.errors import UsageError

from ..rules.schema import Field, Group, child_name
from .draw import Draw
from .gather import RowGather
from .graph import EdgeType, Graph, NodeType, Values
from .owners import Owner, doubt_about, owner_of, refuse_rows
from .seeds import Seeds

Makers = dict[Any, Callable[[], Node]]


class Rows(NamedTuple):
    """Not yet copied."""

    gather: RowGather
    ids: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.ids), *self.gather.row_shape)


class Output(NamedTuple):
    array: pb.Array
    make: Callable[[Draw], np.ndarray | Rows]


class SampledRecipe:
    def __init__(self, graph: Graph, seeds: Seeds, fields: Sequence[str], batch_format: str) -> None:
        check_format(batch_format)
        self._graph, self._seeds, self._fields = graph, seeds, list(fields)
        self._is_pyg = batch_format == "pyg" or (batch_format == "auto" and graph.root.kind != "dict")
        self._known: list[str] = []
        self.outputs: list[Output] = []
        self.warnings: list[str] = []
        self.has_sample_mask = False
        self.tree = self._group(graph.root, (), [])
        check_fields(graph.name, self._fields, self._known)

    def _group(self, group: Group, keys: tuple[Any, ...], around: list[Owner]) -> Node:
        graph = self._graph
        types: list[Owner] = [*graph.nodes.values(), *graph.edges.values()]
        own = [each for each in types if each.group is group]
        if not group.is_mapping:
            refuse_rows(graph, group.name, len(group.children), around, f"Serve it with --rule {group.name}=list")
        # PyG leaves a graph's inner containers whole.
        owners = own or (around if graph.root.kind == "dict" else [])
        makers: Makers = {
            key: partial(self._group if isinstance(child, Group) else self._field, child, (*keys, key), owners)  # type: ignore[arg-type]
            for key, child in group.children.items()
        }
        for owner in own:
            if isinstance(owner, NodeType):
                self._add_keys_of_nodes(owner, makers)
            else:
                self._add_keys_of_edges(owner, makers)
        if self._seeds.owner in own:
            self._add_keys_of_seeds(makers)
        children = []
        for key, make in makers.items():
            self._known.append(name := child_name(group.name, key))
            if is_wanted(name, self._fields, is_group=isinstance(group.children.get(key), Group)):
                children.append([key, make()])
        kind = "dict" if group.is_mapping else group.kind
        if self._is_pyg and (own or not keys):
            kind = "one graph" if not keys else "type"
        return {"kind": kind, "children": children, "has_types": graph.has_types}

    def _add_keys_of_nodes(self, kind: NodeType, makers: Makers) -> None:
        if NODE_COUNT in makers:
            makers[NODE_COUNT] = partial(self._numbers, 0, lambda draw: len(draw.nodes[kind]))
        makers.setdefault("n_id", partial(self._array, "int64", 1, lambda draw: draw.nodes[kind]))
        makers["num_sampled_nodes"] = partial(self._numbers, 1, lambda draw: draw.per_hop[kind])

    def _add_keys_of_edges(self, kind: EdgeType, makers: Makers) -> None:
        """Edges that were saved under another name keep that too, and its layout."""
        makers[EDGE_INDEX] = partial(self._array, "int64", 2, lambda draw: draw.edges[kind][:2])
        keys = {id(child): key for key, child in kind.group.children.items()}
        for end, field in enumerate(kind.fields):
            rows = end if len(kind.fields) == 2 else slice(2)
            make = partial(_ends, kind, rows, not field.axis)
            dtype = field.dtype if field.has_given_dtype else "int64"  # as from PyG, also for int32
            makers[keys[id(field)]] = partial(self._array, dtype, len(field.dims), make)
        makers.setdefault("e_id", partial(self._array, "int64", 1, lambda draw: draw.edges[kind][2]))
        makers["num_sampled_edges"] = partial(self._numbers, 1, lambda draw: draw.per_hop[kind])

    def _add_keys_of_seeds(self, makers: Makers) -> None:
        seeds = self._seeds
        makers["input_id"] = partial(self._array, "int64", 1, lambda draw: seeds.input_ids(draw.places))
        if isinstance(seeds.owner, NodeType):
            makers["batch_size"] = partial(self._numbers, 0, lambda draw: len(draw.places))
        else:
            makers["edge_label_index"] = partial(self._array, "int64", 2, lambda draw: draw.label_index)
            makers.pop("edge_label", None)
            makers.pop("edge_label_time", None)
            if seeds.labels is not None or seeds.negatives:
                like = np.ones(1, np.float32) if seeds.labels is None else seeds.labels
                makers["edge_label"] = partial(self._array, DTYPE_NAMES[like.dtype], like.ndim, partial(_labels, seeds))
        makers["sample_mask"] = self._sample_mask

    def _sample_mask(self) -> Node:
        self.has_sample_mask = True
        return self._array("bool", 1, lambda draw: np.arange(len(draw.places)) < draw.real)

    def _field(self, field: Field, keys: tuple[Any, ...], owners: list[Owner]) -> Node:
        graph, values = self._graph, self._graph.values(field)
        if field.sparse:
            raise UsageError(
                f"{graph.name}, field {field.name}: it is sparse, and sampling takes rows of dense tensors only. "
                "Make it dense with --preprocess, or leave it out with fields=."
            )
        if field.join == "list":
            return self._list(values, keys[-1], owners)
        if field.from_python and not values.shape and not field.has_given_dtype and field.fill is None:
            return {"kind": "constant", "value": graph.saved_value(keys)}
        axis = field.axis
        owner = owner_of(graph, keys[-1], field, values.shape[axis], owners) if values.shape else None
        if not owner:
            self.warnings += doubt_about(keys[-1], field, values.shape, owners)
            return self._array(field.dtype, len(values.shape), lambda _: values.whole())
        if axis or field.join == "index":
            return self._array(field.dtype, len(values.shape), lambda draw: values.take(_ids(draw, owner), axis))
        gather = RowGather(values)
        return self._array(field.dtype, len(values.shape), lambda draw: Rows(gather, _ids(draw, owner)))

    def _list(self, values: Values, key: Any, owners: list[Owner]) -> Node:
        """One encoded value, which may be a list with an item for each node or edge."""
        data = values.stored()
        length = _list_length(data)
        owner = None if length is None else owner_of(self._graph, key, values.field, length, owners)
        if length is None and (shape := getattr(codec.decode(data.data, 1)[0], "shape", ())):
            refuse_rows(self._graph, values.field.name, shape[0], owners, "Serve it with no --rule")
        items = cache(partial(_item_bounds, data))

        def make(draw: Draw) -> np.ndarray:
            if not owner:
                return data
            ids = _ids(draw, owner)
            chosen = map(data.data.__getitem__, map(slice, items()[ids].tolist(), items()[ids + 1].tolist()))
            return np.frombuffer(b"".join([msgpack.Packer().pack_array_header(len(ids)), *chosen]), np.uint8)

        node = self._array("uint8", 1, make, host=True) | {"kind": "values", "static": False}
        return {"kind": "only item", "children": [[0, node]]}

    def _numbers(self, ndim: int, make: Callable[[Draw], Any]) -> Node:
        """Python's own, in the batch."""
        return self._array("int64", ndim, lambda draw: np.array(make(draw), np.int64), host=True) | {"kind": "numbers"}

    def _array(self, dtype: str, ndim: int, make: Callable[[Draw], Any], *, host: bool = False) -> Node:
        self.outputs.append(Output(pb.Array(dtype=dtype, ndim=ndim, host=host), make))
        return {"kind": "array", "array": len(self.outputs) - 1}


def _ids(draw: Draw, owner: Owner) -> np.ndarray:
    return draw.nodes[owner] if isinstance(owner, NodeType) else draw.edges[owner][2]


def _ends(kind: EdgeType, rows: int | slice, as_columns: bool, draw: Draw) -> np.ndarray:
    return draw.edges[kind][rows].T if as_columns else draw.edges[kind][rows]


def _labels(seeds: Seeds, draw: Draw) -> np.ndarray:
    given = np.ones(len(draw.places), np.float32) if seeds.labels is None else seeds.labels[draw.places]
    labels = np.zeros((draw.label_index.shape[1], *given.shape[1:]), given.dtype)
    labels[: len(given)] = given
    return labels


def _list_length(data: np.ndarray) -> int | None:
    unpacker = msgpack.Unpacker()
    unpacker.feed(data[:5].tobytes())
    try:
        return int(unpacker.read_array_header())
    except ValueError:
        return None


def _item_bounds(data: np.ndarray) -> np.ndarray:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data.tobytes())
    bounds = np.empty(unpacker.read_array_header() + 1, np.int64)
    for at in range(len(bounds) - 1):
        bounds[at] = unpacker.tell()
        unpacker.skip()
    bounds[-1] = len(data)
    return bounds
