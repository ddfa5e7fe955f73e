"""A dataset as clients see it: its description, and its columns."""

import math

import numpy as np

from graphfeed_common.batches.corners import spare_nodes
from graphfeed_common.batches.reserved import lengths_key
from graphfeed_common.narrow import widened
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError, choices
from graphfeed_protos.text import printable

from ..rules.fingerprint import field_fingerprint
from ..rules.schema import Dataset, Field

LARGEST_COLUMN = 2**31 - 2**20  # a protobuf message ends at 2 GiB


def describe(dataset: Dataset) -> pb.Description:
    spare = spare_nodes(dataset)
    warnings = dataset.warnings + [drop for drop in dataset.drops if drop.startswith("skipped")]
    return pb.Description(
        dataset=dataset.name,
        num_samples=len(dataset),
        source_samples=dataset.source_samples,
        bytes=dataset.nbytes,
        fingerprint=dataset.fingerprint,
        fields=[_describe_field(field) for field in dataset.fields],
        warnings=map(printable, warnings),
        # Several kinds of node are each padded to a total of our choice, which has the room without another plan.
        spare_nodes=spare if spare > 1 and len(dataset.node_counts) == 1 else 0,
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


def column(dataset: Dataset, name: str) -> pb.ColumnReply:
    counted = {
        "sample_index": [dataset.positions],
        "num_nodes": dataset.node_counts,
        "num_edges": dataset.edge_counts,
    }
    fields = {field.name: field for field in dataset.fields}
    padded = {lengths_key(field): field for field in dataset.fields if field.join == "pad"}
    if name not in fields and name in padded:
        lengths = np.column_stack([dataset.values(dim) for dim in padded[name].varying_dims])
        shape = list(lengths.shape if lengths.shape[1] > 1 else lengths.shape[:1])
        return pb.ColumnReply(dtype="int64", shape=shape, data=lengths.tobytes())
    if name not in fields and counted.get(name):
        return pb.ColumnReply(dtype="int64", shape=[len(dataset)], data=dataset.total(counted[name]).tobytes())
    if name not in fields:
        known = [*fields, *padded, *(key for key, refs in counted.items() if refs)]
        raise UsageError(f"{dataset.name} has no field {name}. {choices(name, known)}")

    field = fields[name]
    starts, sizes = dataset.values(field.start), dataset.sizes(field)
    if field.sparse or (field.join != "list" and any(np.ptp(dataset.values(dim)) for dim in field.dims)):
        hint = f" For its lengths, ask for {lengths_key(field)}." * (field.join == "pad")
        raise UsageError(
            f"{name} has no single value for each sample: its shape varies. Iterate over whole() instead.{hint}"
        )
    if sizes.sum() * (1 if field.join == "list" else DTYPES[field.dtype].itemsize) > LARGEST_COLUMN:
        raise UsageError(f"{name} takes more than 2 GiB, too much for a column. Iterate over whole() instead.")
    if field.join == "list":
        runs = map(field.data[:].data.__getitem__, map(slice, starts.tolist(), (starts + sizes).tolist()))
        return pb.ColumnReply(shape=[len(dataset)], data=b"".join(runs))
    shape = [int(dataset.values(dim)[0]) for dim in field.dims]
    values = np.lib.stride_tricks.sliding_window_view(field.data[:], int(sizes[0]))[starts if sizes[0] else 0 * starts]
    if field.is_transposed:
        values = values.reshape(len(dataset), *shape[::-1]).swapaxes(1, 2)
    with np.errstate(over="ignore"):  # a float64 beyond float32 is infinite in a batch too
        values = widened(values, DTYPES[field.dtype])
    if field.join == "concat" and not field.axis and shape[0] == 1:
        shape = shape[1:]
    return pb.ColumnReply(
        dtype=field.dtype,
        shape=[len(dataset), *(shape if math.prod(shape) != 1 else ())],
        data=values.tobytes(),
    )
