"""What a server says of itself in its address's lock file, so that a lease can use it and start no second copy."""

import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from graphfeed_protos.errors import GraphFeedError

from . import inputs, ring_client
from .address import Address
from .load_request import LoadRequest
from .locks import is_locked
from .scheduler import job_tag
from .source_key import key_of

_ANSWER_SECONDS = 2


@dataclass(frozen=True)
class Offer:
    key: str  # of its sources and load options, taken before the load
    job: str
    pid: int
    token: str  # in a container, each new server has the same pid
    lease: str  # its stem, if it has one
    record: tuple[int, int] | None  # the descriptor and inode of what its user's code has read. None if no code runs

    @classmethod
    def at(cls, address: Address) -> "Offer | None":
        """Of a live server."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            if is_locked(address.lock_path):
                with open(address.lock_path, "rb") as file:
                    return cls(**json.load(file))
        return None

    def text(self) -> str:
        return json.dumps(asdict(self))

    def is_fresh(self) -> bool:
        """False too if we cannot tell, as for another user's server."""
        if not self.record:
            return True
        descriptor, inode = self.record
        path = f"/proc/{self.pid}/fd/{descriptor}"
        with contextlib.suppress(OSError, ValueError):
            return os.stat(path).st_ino == inode and not inputs.has_changed(path) and os.path.exists(path)
        return False


def find_lender(
    request: LoadRequest, addresses: Iterable[Address], *, of_any_job: bool = False
) -> tuple[Address, Offer] | None:
    """The first server with just these sources and options. One with more would give other rules and default names."""
    for address in addresses:
        offer = Offer.at(address)
        if offer and (of_any_job or offer.job in ("", job_tag())) and offer.key == key_of(request, []):
            with contextlib.suppress(GraphFeedError):
                if offer.is_fresh() and ring_client.status(address, _ANSWER_SECONDS).state != "failed":
                    return address, offer
    return None
