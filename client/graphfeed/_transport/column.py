"""A field's value for every sample, as a numpy array."""

import numpy as np

from graphfeed_common.tensors import to_tensor
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos import values as codec
from graphfeed_protos.dtypes import DTYPES

from .link import Link


def fetch_column(link: Link, field: str, indices: np.ndarray | None) -> np.ndarray:
    """For the samples with these sample_index values, or for all."""
    if field == "sample_index" and indices is not None:
        return indices.copy()
    reply = link.call("Column", pb.ColumnRequest(field=str(field), sampling=link.sampling))
    if reply.dtype:
        column = np.frombuffer(reply.data, DTYPES[reply.dtype]).reshape(tuple(reply.shape)).copy()
        column = to_tensor(column).float().numpy() if column.dtype.names else column  # numpy has no bfloat16
    else:
        column = np.fromiter(codec.decode(reply.data, reply.shape[0]), object, reply.shape[0])
    if indices is None:
        return column
    row_of = np.zeros(link.describe().source_samples, np.int64)
    row_of[fetch_column(link, "sample_index", None)] = np.arange(len(column))
    return column[row_of[indices]]
