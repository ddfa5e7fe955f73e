"""One dataset's way to its server: it waits for it, reconnects, and makes sure that the data is the same."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from torch.utils.data import get_worker_info

from graphfeed_common import grpc_relay, launched
from graphfeed_common.address import ADDRESS_VARIABLE, Address
from graphfeed_common.deadline import Deadline
from graphfeed_protos import PROTOCOL_VERSION
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import DataChangedError, GraphFeedError, LimitError, UnavailableError, UsageError

from .._distributed.position import Position
from .._info import difference
from .base import RawBatch, Stream, Transport, wants_grpc
from .shm import ShmTransport

T = TypeVar("T")

_LIMIT_GRACE_SECONDS = 0.5

_links: "weakref.WeakSet[Link]" = weakref.WeakSet()
_grpc_is_inherited = False


class Link:
    _stream: Stream | None
    _request: pb.StreamRequest | None

    def __init__(
        self, name: str | None, address: str | os.PathLike[str] | None, transport: str, timeout: float
    ) -> None:
        self.name = name
        # The default at this moment, so that a later launch() of other data does not move this dataset.
        self.address = os.fspath(address) if address else os.environ.get(ADDRESS_VARIABLE)
        # Where else to look for the name, besides this process's own servers. None if the address was given.
        self._elsewhere: list[str] | None = None if address else []
        self.known: pb.Description | None = None
        self.sampling: pb.Sampling | None = None  # then its samples are seeds
        self._transport, self._timeout = transport, timeout
        self._promised: tuple[pb.StreamRequest, tuple[Any, ...]] | None = None
        self._reset()

    def describe(self) -> pb.Description:
        if self.known is None:
            self.known = self._find()
            self.name = self.known.dataset
        return self.known

    def sibling(self, address: str | os.PathLike[str] | None, transport: str, timeout: float) -> "Link":
        """To the same data, for a view of the dataset."""
        link = Link(self.name, address, transport, timeout)
        link.known, link.sampling = self.known, self.sampling
        if address == self.address:
            link._elsewhere = self._elsewhere
        return link

    def turn_to_seeds(self, sampling: pb.Sampling) -> None:
        """The server checks them now."""
        self.describe()
        self.sampling, self.known = sampling, None
        self.known = self._retry(self._describe_now)
        if not self.known.has_seeds:
            raise too_old_for_sampling()

    def call(self, method: str, request: Any) -> Any:
        self._address_to_our_data(request)
        return self._retry(lambda transport, deadline: transport.call(method, request, deadline))

    def take(self, request: pb.StreamRequest, position: Position, following: Position) -> RawBatch:
        """The stream stays open, and ahead, for as long as the same `request` object is passed."""
        with self._lock:
            stream, started = self._stream, time.monotonic()
            if stream and request is self._request and not self._is_shared_with_child:
                try:
                    return stream.take(position, following, self._timeout)
                except UnavailableError as error:
                    self.close()
                    if time.monotonic() - started >= self._timeout:
                        raise UnavailableError(f"Gave up after {self._timeout:g} s. {error}") from None
                except LimitError:
                    self.close()
                except BaseException:  # such as Ctrl-C, in the middle of a frame
                    self.close()
                    raise

            def reopen(transport: Transport, deadline: Deadline) -> RawBatch:
                stream = self._open(transport, deadline, request, position)
                try:
                    return stream.take(position, following, deadline.remaining)
                except BaseException:
                    self.close()
                    raise

            return self._retry(reopen, started)

    def open(self, request: pb.StreamRequest, position: Position) -> pb.StreamHeader:
        with self._lock:
            return self._retry(lambda transport, deadline: self._open(transport, deadline, request, position)).header

    def close(self) -> None:
        stream, self._stream, self._request = self._stream, None, None
        if stream:
            stream.close()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        known = self.known and self.known.SerializeToString()
        arguments = (self.name, self.address, self._transport, self._timeout)
        state = {"arguments": arguments, "known": known, "elsewhere": None if known else self._other_addresses()}
        return state | {"sampling": self.sampling.SerializeToString()} if self.sampling else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        Link.__init__(self, *state["arguments"])
        self.known = state["known"] and pb.Description.FromString(state["known"])
        self._elsewhere = state.get("elsewhere")
        self.sampling = pb.Sampling.FromString(state["sampling"]) if "sampling" in state else None

    def _other_addresses(self) -> list[str] | None:
        if self._elsewhere is None:
            return None
        known = dict.fromkeys(launched.launched_addresses() + self._elsewhere)
        return [each for each in known if each != self.address]

    def _find(self) -> pb.Description:
        """On the default server, or else on the latest that was launched for this process with that name."""
        try:
            return self._retry(self._describe_now)
        except UsageError as error:
            refusals = [str(error)]
        for address in (self.name and self._other_addresses()) or ():
            try:
                found, self.address = self._describe_at(address), address
                return found
            except GraphFeedError as error:
                refusals.append(f"Another that was launched: {error}")
        raise UsageError("\n".join(refusals))

    def _describe_at(self, given: str) -> pb.Description:
        address, deadline = _resolve(given), Deadline(self._timeout)

        def attempt() -> pb.Description:
            return self._describe_now(self._choose_transport(address), deadline)

        return launched.retry(address, deadline, attempt) if launched.is_expected(address) else attempt()

    def _reset(self) -> None:
        self._stream = self._request = None
        self._is_shared_with_child = False
        self._lock = threading.Lock()
        _links.add(self)

    def _address_to_our_data(self, request: Any) -> None:
        known = self.describe()
        request.protocol_version, request.dataset, request.fingerprint = (
            PROTOCOL_VERSION,
            known.dataset,
            known.fingerprint,
        )

    def _open(self, transport: Transport, deadline: Deadline, request: pb.StreamRequest, position: Position) -> Stream:
        self.close()
        self._address_to_our_data(request)
        request.start.CopyFrom(position.message())
        request.pid = os.getpid()
        stream = transport.open(request, position, deadline)
        # Our caller goes on reading batches by the first header that it saw.
        header = stream.header
        form = (header.steps_per_epoch, header.spare_nodes, header.tree, list(header.arrays))
        if self._promised and self._promised[0] is request and self._promised[1] != form:
            stream.close()
            raise GraphFeedError(
                f"The server came back with the same data as {self.name}, but cuts or lays out its batches otherwise. "
                "Restart it with the same files, options and version, or make a new RemoteGraphDataset."
            )
        self._stream, self._request, self._promised = stream, request, (request, form)
        self._is_shared_with_child = False
        return stream

    def _describe_now(self, transport: Transport, deadline: Deadline) -> pb.Description:
        request = pb.DescribeRequest(protocol_version=PROTOCOL_VERSION, dataset=self.name, sampling=self.sampling)
        return transport.call("Describe", request, deadline)

    def _retry(self, attempt: Callable[[Transport, Deadline], T], started: float | None = None) -> T:
        address, deadline = _resolve(self.address), Deadline(self._timeout, started)

        def once() -> T:
            transport = self._choose_transport(address)
            try:
                return attempt(transport, deadline)
            except DataChangedError:
                assert self.known
                how = difference(self.known, self._describe_now(transport, deadline))
                raise DataChangedError(
                    f"The server came back with other data as {self.name}: {how}. "
                    "Restart it with the same files and options, or make a new RemoteGraphDataset."
                ) from None

        try:
            return launched.retry(address, deadline, once)
        except LimitError:  # the server may not have noticed yet that a stream has closed
            time.sleep(_LIMIT_GRACE_SECONDS)
        deadline = Deadline(self._timeout)
        return launched.retry(address, deadline, once)

    def _choose_transport(self, address: Address) -> Transport:
        if not wants_grpc(address, self._transport):
            return ShmTransport(address)
        if _grpc_is_inherited or get_worker_info():
            return ShmTransport(address) if os.path.exists(address.ring_path) else _RelayedCalls(address)
        from .over_grpc import GrpcTransport

        return GrpcTransport(address)


class _RelayedCalls(ShmTransport):
    """For a forked child with only the gRPC socket. It can make calls, but a stream still needs the ring."""

    def call(self, method: str, request: Any, deadline: Deadline) -> Any:
        return grpc_relay.call(self._address, method, request, deadline)


def too_old_for_sampling() -> UsageError:
    return UsageError("The server is too old for neighbors() and links(). Upgrade graphfeed on the server side.")


def _resolve(given: str | None) -> Address:
    return launched.in_this_job(Address.resolve(given))


def _after_fork_in_parent() -> None:
    # The child may still be copying a batch that another thread took during the fork, and that we may drop.
    # So its ring is never filled again.
    for link in list(_links):
        if link._stream and link._stream.lends_memory:
            link._is_shared_with_child = True


def _after_fork_in_child() -> None:
    global _grpc_is_inherited
    _grpc_is_inherited = "grpc" in sys.modules
    for link in list(_links):
        if link._stream:
            link._stream.disown()
        link._reset()


os.register_at_fork(after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
