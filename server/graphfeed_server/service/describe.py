"""A store as clients see it: its description, and its columns."""

import math

import numpy as np

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError, choices

from ..store.fingerprint import field_fingerprint
from ..store.schema import Field, Store

_LARGEST_COLUMN = 2**31 - 2**20  # a protobuf message ends at 2 GiB


def describe(store: Store) -> pb.Description:
    return pb.Description(
        dataset=store.name,
        num_samples=len(store),
        source_samples=store.source_samples,
        bytes=store.nbytes,
        fingerprint=store.fingerprint,
        fields=[_describe_field(field) for field in store.fields],
        warnings=store.warnings + [drop for drop in store.drops if drop.startswith("skipped")],
    )


def _describe_field(field: Field) -> pb.Field:
    return pb.Field(
        name=field.name,
        rule=field.rule,
        dtype=field.dtype,
        shape=[-1 if size is None else size for size in field.shape],
        categories=[
            pb.Category(text=n) if isinstance(n, str) else pb.Category(number=n) for n in field.categories or ()
        ],
        fingerprint=field_fingerprint(field),
    )


def column(store: Store, name: str) -> pb.ColumnReply:
    counted = {
        "sample_index": [store.positions],
        "num_nodes": store.node_counts,
        "num_edges": store.edge_counts,
    }
    fields = {field.name: field for field in store.fields}
    if name not in fields and counted.get(name):
        return pb.ColumnReply(dtype="int64", shape=[len(store)], data=store.total(counted[name]).tobytes())
    if name not in fields:
        known = [*fields, *(key for key, refs in counted.items() if refs)]
        raise UsageError(f"{store.name} has no field {name}. {choices(name, known)}")

    field = fields[name]
    starts, sizes = store.values(field.start), store.sizes(field)
    if field.sparse or ((sizes != sizes[0]).any() and field.join != "list"):
        raise UsageError(f"{name} has no single value for each sample: its shape varies. Iterate over whole() instead.")
    if sizes.sum() * field.data.itemsize > _LARGEST_COLUMN:
        raise UsageError(f"{name} takes more than 2 GiB, too much for a column. Iterate over whole() instead.")
    if field.join == "list":
        runs = map(field.data.data.__getitem__, map(slice, starts.tolist(), (starts + sizes).tolist()))
        return pb.ColumnReply(shape=[len(store)], data=b"".join(runs))
    shape = [int(store.values(dim)[0]) for dim in field.dims]
    values = np.lib.stride_tricks.sliding_window_view(field.data, int(sizes[0]))[starts if sizes[0] else 0 * starts]
    if field.join == "index":
        values = values.astype(field.dtype)
    if field.join == "concat" and shape[0] == 1:
        shape = shape[1:]
    return pb.ColumnReply(
        dtype=field.dtype,
        shape=[len(store), *(shape if math.prod(shape) != 1 else ())],
        data=values.tobytes(),
    )
