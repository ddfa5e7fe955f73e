"""The servers that `run` and `launch` keep for this process, as a client sees them. Child processes see them too."""

import contextlib
import json
import os
from collections.abc import Callable
from typing import TypeVar

from graphfeed_protos.errors import UnavailableError, UsageError

from .address import ADDRESS_VARIABLE, Address
from .deadline import Deadline
from .history import History
from .locks import is_locked
from .stems import Stem, data_and_job

T = TypeVar("T")
LAUNCHED_VARIABLE = "GRAPHFEED_LAUNCHED"  # JSON: the stem for each address, the latest last


def launched_addresses() -> list[str]:
    """The latest first."""
    return list(reversed(_stems()))


def variables_with(address: Address, stem: Stem) -> dict[str, str]:
    """They make this server the default, and leave the datasets of the present default in reach."""
    stems = _stems()
    if (named := named_address()) and os.path.exists(named.path):
        stems.setdefault(named.path, "")
    stems.pop(address.path, None)
    return {ADDRESS_VARIABLE: address.path, LAUNCHED_VARIABLE: json.dumps(stems | {address.path: stem.path})}


def variables_without(address: Address) -> dict[str, str]:
    stems = _stems()
    stems.pop(address.path, None)
    return {LAUNCHED_VARIABLE: json.dumps(stems)}


def named_address() -> Address | None:
    with contextlib.suppress(UsageError):
        return Address.resolve() if os.environ.get(ADDRESS_VARIABLE) else None
    return None


def stem_at(address: Address) -> Stem | None:
    path = _stems().get(address.path)
    return Stem(path) if path else Stem.of(address)


def is_expected(address: Address) -> bool:
    """Whether a server is there, or should be back soon."""
    stem = stem_at(address)
    return bool(stem and os.path.exists(stem.users)) or is_locked(address.lock_path)


def in_this_job(address: Address) -> Address:
    """A dataset that was pickled in one scheduler job goes to the server that this job has launched for its data."""
    if theirs := data_and_job(address):
        for own in map(Address, launched_addresses()):
            if (ours := data_and_job(own)) and ours[0] == theirs[0]:
                return address if ours == theirs else own
    return address


def retry(address: Address, deadline: Deadline, attempt: Callable[[], T]) -> T:
    """As `deadline.retry`. It waits for a launched server that is being started again, and not for one given up."""

    def once() -> T:
        try:
            return attempt()
        except UnavailableError as error:
            stem = stem_at(address)
            history = stem and History.read(stem.history)
            if not stem or not history:
                raise
            if history.error:
                raise history.error from None
            if history.ready_since or not history.deaths:
                raise
            if stem.has_server():
                deadline.note_restart(history.patience)
            raise UnavailableError(f"{history.cause} {error}", error.work) from None

    return deadline.retry(once)


def _stems() -> dict[str, str]:
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(os.environ.get(LAUNCHED_VARIABLE, "{}")))
    return {}
