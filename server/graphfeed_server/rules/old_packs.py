"""A store over the arrays of a version 1 pack, which holds each field only as batches need it."""

import numpy as np

from graphfeed_common import stored_values
from graphfeed_common.narrow import array_behind
from graphfeed_common.store import FIRST_STORED, ONE, Arrays, Containers, Encoded, Form, Node, Ref, SparseTensors, Store

from .schema import Dataset, Field, Group

AS_FOR_BATCHES = (
    "this pack is of version 1, and holds its samples as batches need them: numpy's arrays are tensors, an edge_index "
    "is [2, E], and Python's floats are rounded to float32. To get them as they were saved, pack their source again."
)
_PYTHON_DTYPES = {"float32": "float64", "int64": "int64", "int32": "int64", "bool": "bool"}


def store_over(dataset: Dataset) -> Store:
    absent = np.setdiff1d(np.arange(dataset.source_samples), dataset.values(dataset.positions))
    # The pack does not say which of them were None and which were bad.
    has_bad = any(drop.startswith("skipped") for drop in dataset.drops)
    nones, skipped = (absent[:0], absent) if has_bad else (absent, absent[:0])
    store = Store(Node([], {}), dataset.source_samples, nones, skipped, [*range(dataset.table.shape[1])], dataset.table)
    store.root = _node(dataset.root, None, dataset, store)
    return store


def _node(part: Group | Field, key: object, dataset: Dataset, store: Store) -> Node:
    samples = len(dataset), dataset.positions
    if isinstance(part, Field):
        return Node([_form(part, samples, dataset, store)], {}, key)
    children = {own: _node(child, own, dataset, store) for own, child in part.children.items()}
    return Node([Containers(*samples, part.kind, tuple(children), part.names)], children, key)


def _form(field: Field, samples: tuple[int, Ref], dataset: Dataset, store: Store) -> Form:
    if field.sparse:
        encoded = (*samples, array_behind(field.data), field.start, field.dims[0], True)
        return SparseTensors(*encoded, field.sparse[0], field.dtype, len(field.shape), (), Ref(ONE, 0))
    if field.join == "list":
        return Encoded(*samples, array_behind(field.data), field.start, field.dims[0], True)
    if field.categories is not None:
        return _names(field, samples, dataset, store)
    if field.from_python and field.dtype in _PYTHON_DTYPES:
        nesting = ("list",) * len(field.dims)
        return Arrays(*samples, "python", _PYTHON_DTYPES[field.dtype], field.data, field.start, field.dims, nesting)
    return Arrays(*samples, "tensor", field.dtype, field.data, field.start, field.dims)


def _names(field: Field, samples: tuple[int, Ref], dataset: Dataset, store: Store) -> Encoded:
    """In place of their codes."""
    names, encode = np.array(field.categories, object), stored_values.Encoder().encode
    starts, sizes = dataset.values(field.start), dataset.sizes(field)
    if field.dims:
        shapes = np.column_stack([dataset.values(dim) for dim in field.dims])
        codes = (field.data[start : start + size].reshape(shape) for start, size, shape in zip(starts, sizes, shapes))
        items, which = [encode(names[each].tolist()) for each in codes], np.arange(len(starts))
    else:
        items, which = list(map(encode, names)), field.data[starts]
    lengths = np.array(list(map(len, items)), np.int64)
    store.columns += [(np.cumsum(lengths) - lengths)[which], lengths[which]]
    start, length = (Ref(FIRST_STORED + len(store.columns) - back) for back in (2, 1))
    return Encoded(*samples, np.frombuffer(bytearray(b"".join(items)), np.uint8), start, length, True)
