"""How a process gets to the one copy: the first time, and again in a worker that was handed only a pickle."""

import contextlib
import dataclasses
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphfeed_common.address import Address, private_folder
from graphfeed_common.contents import Collection, collections_of
from graphfeed_common.lease import Lease
from graphfeed_common.load_request import LoadRequest, is_python
from graphfeed_common.source_key import key_of
from graphfeed_common.store import Store
from graphfeed_protos.errors import DataChangedError, GraphFeedError, UnavailableError

from .._transport.holding import Holding, holding_of_dataset, holding_of_source
from .reader import compile_reader
from .revive import revive

_STRANGER_SECONDS = 2.0  # for another job's server, which may be stopped
_RETURN_SECONDS = 60.0  # for a server that someone else started, and may start again


class Opened:
    """One source's contents in this process. A server that we launched for it stays for as long as this does."""

    def __init__(self, holding: Holding, address: Address, lease: Lease | None) -> None:
        self.holding, self.address, self.is_ours = holding, address, bool(lease)
        self.collections: list[Collection] = collections_of(holding.outline)
        self._readers: dict[tuple[int, bool], Callable[[int], Any]] = {}
        if lease:
            weakref.finalize(self, lease.close)

    def reader(self, number: int, trusts: bool) -> Callable[[int], Any]:
        if (number, trusts) not in self._readers:
            self._readers[number, trusts] = _checked(_reader_of(self.collections[number].store, trusts), self.holding.check)
        return self._readers[number, trusts]


_open: "weakref.WeakValueDictionary[Any, Opened]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class DatasetOrigin:
    """A served dataset's samples."""

    address: str | None
    dataset: str
    fingerprint: str
    transport: str
    timeout: float
    trusts = False

    def open(self) -> Opened:
        if not (opened := _open.get(self)):
            address = Address.resolve(self.address)
            holding = holding_of_dataset(address, self.dataset, self.fingerprint, self.transport, self.timeout)
            opened = _open[self] = Opened(holding, address, None)
        return opened


@dataclass(frozen=True)
class SourceOrigin:
    """A source that `load` has opened."""

    request: LoadRequest
    address: str
    is_ours: bool  # the server is one that `load` launches
    fingerprint: str
    transport: str
    timeout: float

    @property
    def trusts(self) -> bool:
        return self.request.trust or bool(self.request.preprocess) or is_python(self.request.sources[0].location)

    def open(self) -> Opened:
        if opened := _open.get(self):
            return opened
        address = Address(self.address)
        opened = self._ask(address, waits=False)
        if not opened and not self.is_ours and not os.path.exists(f"{self.address.removesuffix('.sock')}.users"):
            with contextlib.suppress(UnavailableError) if _is_here(self.request) else contextlib.nullcontext():
                opened = self._ask(address, waits=_is_here(self.request) is False or os.path.exists(address.path))
        opened = opened or _launch(self.request, self.transport, self.timeout)
        if opened.holding.fingerprint != self.fingerprint:
            raise DataChangedError(
                f"{self.request.sources[0].location} has changed since it was loaded, and its server has gone. "
                "Put it back as it was, or call graphfeed.load again."
            )
        _open[self] = opened
        return opened

    def _ask(self, address: Address, *, waits: bool) -> Opened | None:
        timeout = min(self.timeout, _RETURN_SECONDS)
        holding = holding_of_source(address, self.request, self.transport, timeout, waits=waits, fingerprint=self.fingerprint)
        return holding and Opened(holding, address, None)


Origin = DatasetOrigin | SourceOrigin


def find_server(request: LoadRequest, launched: Sequence[str], transport: str, timeout: float) -> Opened | None:
    """One that holds this source already, other than the one that `load` would launch."""
    own = [Address(path) for path in launched] + [Address.resolve()]
    for address in dict.fromkeys(own):
        waits = address == own[-1] and not _is_here(request) and os.path.isdir(os.path.dirname(address.path))
        waits = waits and "GRAPHFEED_ADDRESS" in os.environ  # a sidecar may start after us
        if holding := holding_of_source(address, request, transport, timeout, waits=waits):
            return Opened(holding, address, None)
    ours = key_of(_for_samples(request), ["None"])
    for path in private_folder().glob("*.sock") if _is_here(request) else ():
        if not path.name.startswith(ours) and Address(str(path)) not in own:
            with contextlib.suppress(GraphFeedError):
                if holding := holding_of_source(Address(str(path)), request, transport, _STRANGER_SECONDS, waits=False):
                    return Opened(holding, Address(str(path)), None)
    return None


def open_source(request: LoadRequest, found: Opened | None, transport: str, timeout: float) -> tuple[SourceOrigin, Opened]:
    opened = found or _launch(request, transport, timeout)
    origin = SourceOrigin(request, str(opened.address), opened.is_ours, opened.holding.fingerprint, transport, timeout)
    return origin, _open.setdefault(origin, opened)  # loading twice maps it once


def _launch(request: LoadRequest, transport: str, timeout: float) -> Opened:
    lease = Lease(_for_samples(request), timeout)
    try:
        holding = holding_of_source(lease.address, request, transport, timeout, waits=True)
        if not holding:
            raise DataChangedError(f"{request.sources[0].location} changed while it was loaded. Load it again.")
    except BaseException:
        lease.close()
        raise
    return Opened(holding, lease.address, lease)


def _for_samples(request: LoadRequest) -> LoadRequest:
    return dataclasses.replace(request, samples_only=True)


def _is_here(request: LoadRequest) -> bool:
    """A container that shares only the sockets does not see the files."""
    source = request.sources[0]
    return is_python(source.location) or any(path.exists() for path in source.files())


def _reader_of(store: Any, trusts: bool) -> Callable[[int], Any]:
    if isinstance(store, Store):
        return compile_reader(store, trusts)
    return lambda position: revive(store.samples([position])[0], trusts)


def _checked(read: Callable[[int], Any], check: Callable[[], None] | None) -> Callable[[int], Any]:
    """A mapped pack's files can change under us."""
    if not check:
        return read

    def read_checked(position: int) -> Any:
        check()
        try:
            return read(position)
        finally:
            check()

    return read_checked
