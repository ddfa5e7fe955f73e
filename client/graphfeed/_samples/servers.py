"""Finds the server that holds a source, or launches one."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence

from graphfeed_common import lease
from graphfeed_common.address import ADDRESS_VARIABLE, Address, private_folder
from graphfeed_common.load_request import LoadRequest, is_python
from graphfeed_common.offers import Offer
from graphfeed_common.scheduler import job_tag
from graphfeed_protos.errors import DataChangedError, GraphFeedError, LoadError, UnavailableError

from .._transport.holding import holding_of_source
from .opened import Opened

_OTHER_JOB_SECONDS = 2.0  # its server may be stopped
_SIDECAR_SECONDS = 60.0  # for one that starts after us, or is being started again


class MissingSourceError(LoadError, FileNotFoundError):
    """What torch.load would raise, too."""


@dataclasses.dataclass(frozen=True)
class Wanted:
    request: LoadRequest
    transport: str
    timeout: float

    @property
    def location(self) -> str:
        return self.request.sources[0].location

    @property
    def _needs_server(self) -> bool:
        """What is mapped outlives its server, and another server would only hold a second copy."""
        return self.transport == "grpc"

    def find(self, launched: Sequence[str]) -> Opened | None:
        """On the servers of this process, the default one, then this user's others. Not in another scheduler job."""
        default = Address.resolve()
        own = dict.fromkeys([*map(Address, launched), default])
        for address in own:
            if opened := self.ask(address):
                return opened
        if not self.is_visible():
            is_named = ADDRESS_VARIABLE in os.environ and os.path.isdir(os.path.dirname(default.path))
            return self.wait_for(default) if is_named else None
        if self._needs_server:  # only a lease can start it again
            return None
        for address in (Address(str(path)) for path in private_folder().glob("*.sock")):
            if address in own or ((offer := Offer.at(address)) and offer.job not in ("", job_tag())):
                continue
            with contextlib.suppress(GraphFeedError):
                if opened := dataclasses.replace(self, timeout=_OTHER_JOB_SECONDS).ask(address):
                    return opened
        return None

    def ask(self, address: Address, fingerprint: str = "", *, waits: bool = False) -> Opened | None:
        holding = holding_of_source(
            address, self.request, self.transport, self.timeout, waits=waits, fingerprint=fingerprint
        )
        return Opened(holding, address, lease.stay_with(address, self.request)) if holding else None

    def wait_for(self, address: Address, fingerprint: str = "") -> Opened | None:
        with contextlib.suppress(UnavailableError):
            patient = dataclasses.replace(self, timeout=min(self.timeout, _SIDECAR_SECONDS))
            return patient.ask(address, fingerprint, waits=True)
        return None

    def launch(self) -> Opened:
        if not self.is_visible():
            sidecar = os.environ.get(ADDRESS_VARIABLE)
            raise MissingSourceError(
                f"{self.location}: there is no such file. Check the path."
                + f" No server at {sidecar} holds it either, under that path and these options." * bool(sidecar)
            )
        request = dataclasses.replace(self.request, samples_only=True)
        held = lease.Lease(request, self.timeout, restarts=self._needs_server)
        try:
            holding = holding_of_source(
                held.address, self.request, self.transport, self.timeout, waits=True, is_leased=True
            )
            if not holding:
                raise DataChangedError(f"{self.location} changed while it was loaded. Load it again.")
        except BaseException:
            held.close()
            raise
        return Opened(holding, held.address, held.close)

    def is_visible(self) -> bool:
        """A container that shares only the sockets does not see the files."""
        return is_python(self.location) or any(path.exists() for path in self.request.sources[0].files())
