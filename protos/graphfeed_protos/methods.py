"""The RPCs of graphfeed.proto, as both transports look them up."""

from typing import Any, NamedTuple

from . import graphfeed_pb2 as pb

SERVICE = "graphfeed.v1.DataServer"
WORK_METADATA = "graphfeed-work"  # UnavailableError.work, over gRPC


class Method(NamedTuple):
    request: Any
    reply: Any


UNARY_METHODS = {
    "Status": Method(pb.StatusRequest, pb.StatusReply),
    "Describe": Method(pb.DescribeRequest, pb.Description),
    "Column": Method(pb.ColumnRequest, pb.ColumnReply),
    "Plan": Method(pb.StreamRequest, pb.StreamHeader),
    "Take": Method(pb.StreamRequest, pb.TakeReply),
    "Steps": Method(pb.StreamRequest, pb.StepsReply),
    "Outline": Method(pb.OutlineRequest, pb.OutlineReply),
    "Samples": Method(pb.SamplesRequest, pb.SamplesReply),
    "ArrayPart": Method(pb.ArrayPartRequest, pb.ArrayPartReply),
}

# A batch's layout starts with these numbers; each array's offset and shape follow.
LAYOUT_BYTES, LAYOUT_GRAPHS, LAYOUT_REAL, LAYOUT_ARRAYS = range(4)
