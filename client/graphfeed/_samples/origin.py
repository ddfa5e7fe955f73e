"""Where samples came from: all that a pickle holds, and the way back to them from it.

The fields of an origin are a stored format. Add new ones at the end, with a default.
"""

import dataclasses
import os
import weakref
from typing import Any, NamedTuple

from graphfeed_common.address import Address
from graphfeed_common.launched import in_this_job
from graphfeed_common.load_request import LoadRequest, Source
from graphfeed_common.source_identity import identity_of
from graphfeed_protos.errors import DataChangedError

from .._transport.holding import holding_of_dataset
from .collector import spare_inherited_objects
from .opened import Opened
from .servers import Wanted

# What this process has mapped. Loading a source twice, or unpickling its handle, maps it no second time.
mapped: "weakref.WeakValueDictionary[Origin, Opened]" = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=lambda: spare_inherited_objects() if mapped else None)


class DatasetOrigin(NamedTuple):
    """A served dataset's samples."""

    address: str | None
    dataset: str
    fingerprint: str
    transport: str
    timeout: float

    @property
    def trusts(self) -> bool:
        return False

    def open(self) -> Opened:
        address = in_this_job(Address.resolve(self.address))
        holding = holding_of_dataset(address, self.dataset, self.fingerprint, self.transport, self.timeout)
        return Opened(holding, address)


class SourceOrigin(NamedTuple):
    """A source that `load` has opened."""

    location: str
    options: tuple[tuple[str, Any], ...]  # those of the LoadRequest that were given
    address: str
    fingerprint: str
    stamps: str  # of its files, unless code has a part in it
    transport: str
    timeout: float

    @classmethod
    def of(cls, wanted: Wanted, opened: Opened) -> "SourceOrigin":
        request = wanted.request
        options = tuple((name, value) for name, value in vars(request).items() if value and name != "sources")
        found = opened.address.path, opened.holding.fingerprint, _stamps_of(request)
        return cls(wanted.location, options, *found, wanted.transport, wanted.timeout)

    @property
    def request(self) -> LoadRequest:
        return dataclasses.replace(LoadRequest((Source.of(self.location),)), **dict(self.options))

    @property
    def trusts(self) -> bool:
        return self.request.trust or self.request.runs_code

    def open(self) -> Opened:
        wanted, address = Wanted(self.request, self.transport, self.timeout), Address(self.address)
        opened = wanted.ask(address, self.fingerprint)
        if not opened:
            opened = wanted.find([]) if wanted.is_visible() else wanted.wait_for(address, self.fingerprint)
        opened = opened or wanted.launch()
        # Another version of graphfeed may lay the same file out otherwise, and so give it another fingerprint.
        is_same_file = bool(self.stamps) and self.stamps == _stamps_of(self.request)
        if opened.holding.fingerprint != self.fingerprint and not is_same_file:
            raise DataChangedError(
                f"{self.location} has changed since it was loaded, and the server that held it has gone. "
                "Put it back as it was, or call graphfeed.load again."
            )
        return opened


Origin = DatasetOrigin | SourceOrigin


def opened_at(origin: Origin) -> Opened:
    return mapped.get(origin) or mapped.setdefault(origin, origin.open())


def _stamps_of(request: LoadRequest) -> str:
    return "" if request.runs_code else identity_of(request, request.sources[0]).stamps
