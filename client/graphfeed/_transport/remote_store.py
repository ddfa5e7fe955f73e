"""Samples over gRPC, for a process that cannot map the store."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from graphfeed_common import grpc_relay, launched, sample_wire
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline
from graphfeed_protos import PROTOCOL_VERSION
from graphfeed_protos import graphfeed_pb2 as pb

_MOST_AT_ONCE = 4096


@dataclass(frozen=True)
class RemoteContents:
    """It keeps no connection, so it works after a fork and after the server's restart."""

    address: Address
    fingerprint: str
    timeout: float

    def call(self, method: str, request: Any) -> Any:
        request.protocol_version, request.fingerprint = PROTOCOL_VERSION, self.fingerprint
        deadline = Deadline(self.timeout)
        return launched.retry(self.address, deadline, lambda: grpc_relay.call(self.address, method, request, deadline))

    def parts_of_arrays(self, outline: str, sizes: Iterable[int]) -> Iterator[tuple[int, int, bytes]]:
        """Each with its array's number, and its start there."""
        outline_hash = xxhash.xxh3_64_intdigest(outline.encode())
        for number, size in enumerate(sizes):
            request = pb.ArrayPartRequest(outline_hash=outline_hash, array=number)
            while request.start < size:
                yield number, request.start, (data := self.call("ArrayPart", request).data)
                request.start += len(data)


@dataclass(eq=False)
class RemoteStore:
    """Stands in for a `Store`."""

    contents: RemoteContents
    collection: int
    count: int
    nones: np.ndarray
    skipped: np.ndarray

    def samples(self, positions: Iterable[int]) -> list[Any]:
        """What `Store.sample` gives for each."""
        wanted = list(map(operator.index, positions))
        for position in wanted:
            if not 0 <= position < self.count:
                raise IndexError(position)
        found: list[Any] = []
        while rest := wanted[len(found) : len(found) + _MOST_AT_ONCE]:
            reply = self.contents.call("Samples", pb.SamplesRequest(collection=self.collection, positions=rest))
            found += sample_wire.decode(reply.data, reply.count)
        return found
