"""Asks a server for a source's or a dataset's samples, and maps them.

No thread and no connection to the server is left behind, because the caller will fork a DataLoader's workers.
"""

import contextlib
import errno
import functools
import json
import math
import mmap
import os
import weakref
from collections.abc import Callable, Sequence
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from graphfeed_common import grpc_relay, launched, memory_file, ring_client
from graphfeed_common.address import Address
from graphfeed_common.contents import collections_of, outline_from_json
from graphfeed_common.deadline import Deadline
from graphfeed_common.lease import INSIDE_SERVER_VARIABLE
from graphfeed_common.load_request import LoadRequest
from graphfeed_common.mapping import HUGE_PAGE, Mapping
from graphfeed_common.source_identity import identity_of
from graphfeed_common.watched_file import WatchedFile
from graphfeed_protos import PROTOCOL_VERSION, frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import DataChangedError, LoadError, UnavailableError, UnknownCallError, UsageError

from .base import wants_grpc
from .remote_store import RemoteContents, RemoteStore

_ALIGNMENT = 64


class Holding:
    """What a server holds, in this process. Unless it came over gRPC, it does not need the server any more.

    The arrays of `outline` are read-only, and stay mapped for as long as any of them lives. For a mapped pack, `check`
    raises DataChangedError if its files have changed: call it before and after each read.
    """

    def __init__(self, reply: pb.OutlineReply, given: Sequence[int], remote: RemoteContents | None = None) -> None:
        """The descriptors that are given stay the caller's."""
        self.fingerprint: str = reply.fingerprint
        self._reply, self._remote = reply, remote
        memfd = os.dup(given[0])
        weakref.finalize(self, os.close, memfd).atexit = False
        watched = [
            WatchedFile(file.path, os.dup(descriptor), file.checksum, tuple(file.stamp))
            for file, descriptor in zip(reply.files[1:], given[1:])
        ]
        self._descriptors = [memfd, *(file.descriptor for file in watched)]
        self._passed_to: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.check = functools.partial(_check, watched) if watched else None
        wholes = [
            Mapping(descriptor, file.bytes, writable=False, private=True).array()
            for file, descriptor in zip(reply.files, given)
        ]
        self._arrays = [_view(wholes[place.file], place) for place in reply.arrays]
        self.outline = self._outline_over(self._arrays)

    def private_outline(self) -> Any:
        """The same tree. Its arrays outside collections are copy-on-write views, in a mapping of their own."""
        arrays = list(self._arrays)
        by_file: dict[int, dict[int, pb.ArrayPlace]] = {}
        for number in self._reply.outside_stores:
            by_file.setdefault(self._reply.arrays[number].file, {})[number] = self._reply.arrays[number]
        for file, places in by_file.items():
            filled = [(place.offset, arrays[at].nbytes) for at, place in places.items() if arrays[at].size] or [(0, 1)]
            start = min(offset for offset, _ in filled) // HUGE_PAGE * HUGE_PAGE
            size = max(map(sum, filled)) - start
            whole = Mapping(self._descriptors[file], size, writable=True, private=True, offset=start).array()
            for number, place in places.items():
                arrays[number] = _view(whole, place, start)
        return self._outline_over(arrays)

    @property
    def can_be_inherited(self) -> bool:
        """Not over gRPC, and not a mapped pack, which a new server maps at no cost in memory."""
        return not (self._remote or self.check)

    def for_spawn(self) -> "Callable[[], Holding] | None":
        """While multiprocessing pickles a new process: a function that maps the same memory there, with no server."""
        child = context.get_spawning_popen()
        if child is None or not self.can_be_inherited:
            return None
        if child not in self._passed_to:  # a spawn fails if it is given one descriptor twice
            self._passed_to[child] = reduction.DupFd(self._descriptors[0])
        return functools.partial(_from_parent, self._reply.SerializeToString(), self._passed_to[child])

    def _outline_over(self, arrays: list[np.ndarray]) -> Any:
        if self.check:
            self.check()
        outline = outline_from_json(json.loads(self._reply.outline), arrays)
        if self._remote:
            for number, collection in enumerate(collections_of(outline)):
                empty = collection.store
                stand_in: Any = RemoteStore(self._remote, number, empty.count, empty.nones, empty.skipped)
                collection.store = stand_in
        return outline


def holding_of_dataset(address: Address, dataset: str, fingerprint: str, transport: str, timeout: float) -> Holding:
    """Its outline is one collection, whose positions are sample_index values."""
    request, deadline = pb.OutlineRequest(dataset=dataset, fingerprint=fingerprint), Deadline(timeout)
    try:
        holding = launched.retry(address, deadline, lambda: _ask(address, request, transport, deadline))
    except DataChangedError:
        raise DataChangedError(
            f"The server came back with other data as {dataset}. "
            "Restart it with the same files and options, or make a new RemoteGraphDataset."
        ) from None
    if not holding:
        raise UsageError(f"The server at {address} is too old to share its samples. Upgrade graphfeed there.")
    return holding


def holding_of_source(
    address: Address,
    request: LoadRequest,
    transport: str,
    timeout: float,
    *,
    waits: bool,
    fingerprint: str = "",
    is_leased: bool = False,
) -> Holding | None:
    """None unless that server holds the request's one source, or any contents with `fingerprint`.

    A server that is loading the source is waited for, and with `waits`, an absent one too. `is_leased` says that a
    lease has just checked the source's code, and the files that it reads.
    """
    if not waits and not os.path.exists(address.path) and not os.path.exists(address.ring_path):
        return None
    (source,) = request.sources
    asked = pb.OutlineRequest(source=identity_of(request, source), fingerprint=fingerprint)
    if is_leased:
        asked.source.code = ""
    deadline = Deadline(timeout)

    def attempt() -> Holding | None:
        try:
            return _ask(address, asked, transport, deadline)
        except UnavailableError as error:
            # A source's own code must not wait for a load, which may be the one that it is part of.
            is_loading = error.work and not os.environ.get(INSIDE_SERVER_VARIABLE)
            if waits or is_loading or not deadline.remaining:  # the last is there, and silent
                raise
        except LoadError:  # perhaps over a rule, which samples do not need
            if waits:
                raise
        return None

    return deadline.retry(attempt)


def _ask(address: Address, request: pb.OutlineRequest, transport: str, deadline: Deadline) -> Holding | None:
    request.protocol_version = PROTOCOL_VERSION
    try:
        return (_fetch if wants_grpc(address, transport) else _map)(address, request, deadline)
    except OSError as error:
        raise ring_client.explain(address, error) from None
    except UnknownCallError:
        return None
    except UsageError as error:
        if frames.NO_CALL in str(error):
            return None
        raise


def _map(address: Address, request: pb.OutlineRequest, deadline: Deadline) -> Holding | None:
    connection, answer = ring_client.begin_call(address, "Outline", request, deadline)
    with contextlib.closing(connection):
        reply = pb.OutlineReply.FromString(answer)
        for _ in reply.files:
            ring_client.next_frame(connection, deadline)
        if len(connection.descriptors) < len(reply.files):
            raise OSError(errno.EMFILE, "the kernel dropped a descriptor")
        return Holding(reply, list(connection.descriptors)) if reply.outline else None


def _fetch(address: Address, request: pb.OutlineRequest, deadline: Deadline) -> Holding | None:
    """Copies the arrays outside the stores into a memfd of our own. Those of the stores become empty."""
    reply = grpc_relay.call(address, "Outline", request, deadline)
    if not reply.outline:
        return None
    wanted, sizes, end = set(reply.outside_stores), [], 0
    for number, place in enumerate(reply.arrays):
        place.file, place.offset = 0, end
        if number not in wanted:
            place.shape[:] = [0]
        sizes.append(size := math.prod(place.shape) * DTYPES[place.dtype].itemsize)
        end += size + -size % _ALIGNMENT
    del reply.files[:]
    remote = RemoteContents(address, reply.fingerprint, deadline.timeout)
    with memory_file.create("graphfeed-copy", reply.files.add(bytes=end or mmap.PAGESIZE).bytes) as file:
        for number, start, data in remote.parts_of_arrays(reply.outline, sizes):
            memory_file.write(file, data, reply.arrays[number].offset + start)
        return Holding(reply, [file.fileno()], remote)


def _from_parent(reply: bytes, passed: Any) -> Holding:
    descriptor = passed.detach()  # it stays open, for any other copy of this call
    os.set_inheritable(descriptor, False)
    return Holding(pb.OutlineReply.FromString(reply), [descriptor])


def _view(whole: np.ndarray, place: pb.ArrayPlace, start: int = 0) -> np.ndarray:
    return np.ndarray(tuple(place.shape), DTYPES[place.dtype], whole, place.offset - start if all(place.shape) else 0)


def _check(files: list[WatchedFile]) -> None:
    for file in files:
        if complaint := file.complaint():
            raise DataChangedError(complaint)
