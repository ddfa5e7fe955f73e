"""Batches cross gRPC in groups, or in parts for a client or a server that knows no groups."""

import math

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfeed_common.address import Address
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.batch_wire import Batch, Receiver, as_group, as_parts
from graphfeed_protos.methods import SERVICE
from support.effort import tries
from support.graphs import collate, random_graphs
from support.loads import saved
from support.servers import Server

ARRAYS = [pb.Array(dtype="uint8", ndim=1), pb.Array(dtype="int64", ndim=2), pb.Array(dtype="int64", ndim=1)]
COUNTS = st.sampled_from([0, 1, 1023, 1025, 300_001, 1_100_003])
EXTREMES = st.sampled_from([0, 255, 256, 65535, 65536, 2**32 - 1, 2**32, -1, -(2**63)])
BATCHES = st.lists(st.tuples(COUNTS, COUNTS, EXTREMES, COUNTS, EXTREMES), min_size=1, max_size=3)


def batch_of(step, small, first, first_extreme, second, second_extreme):
    arrays = [np.arange(small).astype(np.uint8), np.arange(first)[None] % 251, np.arange(second) % 7]
    arrays[1][:, -1:], arrays[2][:1] = first_extreme, second_extreme
    content, places = b"", []
    for array in arrays:
        places += [len(content), *array.shape]
        content += array.tobytes() + bytes(-array.nbytes % 64)
    return Batch(3, step, [len(content), 1, 1, *places], np.frombuffer(content, np.uint8))


def rewritten(messages):
    """By protobuf itself, which puts the fields in another order."""
    return [pb.StreamReply.FromString(message).SerializeToString() for message in messages]


@settings(max_examples=tries(160))
@given(BATCHES, st.sampled_from(["parts", "group", "rewritten"]))
def test_batches_arrive_whole_in_messages_within_grpcs_limit(sizes, way):
    sent = [batch_of(step, *each) for step, each in enumerate(sizes)]
    messages = list(as_parts(sent) if way == "parts" else as_group(sent, ARRAYS))
    assert max(map(len, messages)) < 4 << 20
    receiver = Receiver()
    found = [
        batch
        for message in (rewritten(messages) if way == "rewritten" else messages)
        for each in (b"", message)  # a heartbeat may come at any time
        for batch in receiver.take(each)[1]
    ]
    assert [(*each[:3], each.buffer.tobytes()) for each in found] == [(*b[:3], b.buffer.tobytes()) for b in sent]


@pytest.mark.parametrize("takes_groups", [False, True])
def test_a_client_with_only_the_proto_file_reads_the_batches(takes_groups):
    graphs = random_graphs(400)
    request = pb.StreamRequest(batch_size=100, takes_groups=takes_groups)
    with Server(saved(graphs)) as server, grpc.insecure_channel(Address(server.address).grpc_target) as channel:
        call = channel.unary_stream(f"/{SERVICE}/Stream", pb.StreamRequest.SerializeToString, pb.StreamReply.FromString)
        replies = (reply for reply in call(request, timeout=60) if reply.WhichOneof("kind"))
        header, reply = next(replies).header, next(replies)
    assert reply.WhichOneof("kind") == ("group" if takes_groups else "part")
    batch, data = (reply.group.batches[0], reply.data) if takes_groups else (reply.part, reply.part.data)
    assert bool(batch.narrowed) == takes_groups
    for offset, count, size in zip(*[iter(batch.narrowed)] * 3):
        wide = np.frombuffer(data, f"<u{size}", count, offset).astype("<i8")
        data = data[:offset] + wide.tobytes() + data[offset + count * size :]
    numbers, found = iter(batch.layout[3:]), []
    for array in header.arrays:
        offset, shape = next(numbers), [next(numbers) for _ in range(array.ndim)]
        found.append(np.frombuffer(data, array.dtype, math.prod(shape), offset).reshape(shape).tolist())
    assert [name for name, tensor in collate(graphs[:100]).items() if tensor.tolist() not in found] == []
