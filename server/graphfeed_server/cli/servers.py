"""`status --all` and `stop`: the servers of this user."""

import contextlib
import json
import os
import shlex
import signal
import socket
import struct
import time
from dataclasses import replace
from typing import Any

from graphfeed_common import keeping, ring_client
from graphfeed_common.address import ADDRESS_VARIABLE, Address, private_folder
from graphfeed_common.history import History
from graphfeed_common.launched import named_address
from graphfeed_common.offers import Offer
from graphfeed_common.progress_display import duration_text
from graphfeed_common.stems import Stem, remove_if_abandoned
from graphfeed_protos.errors import GraphFeedError, LoadError, UnavailableError
from graphfeed_protos.text import printable

from ..memory import size_text
from .tables import table

_ANSWER_SECONDS, _EXIT_SECONDS = 3, 30
_CREDENTIALS = struct.Struct("3i")  # pid, user and group


def show_servers(as_json: bool) -> None:
    found = [_facts(address, offer) for address, offer in _servers().items()]
    rows = [
        [
            ", ".join(each["datasets"]) or "-",
            each["state"],
            each["pid"],
            size_text(each["resident_bytes"]),
            "-" if each["leaves_in"] is None else duration_text(each["leaves_in"]),
            each["address"],
        ]
        for each in found
    ]
    lines = table([["datasets", "state", "pid", "RAM", "leaves in", "address"], *rows])
    print(json.dumps(found, indent=2) if as_json else "\n".join(lines) if rows else "You have no server running.")


def stop_server(given: str | None) -> None:
    address = Address.resolve(given)
    if not (given or os.environ.get(ADDRESS_VARIABLE) or Offer.at(address)):
        address = _only_kept_server()
    pid, offer = _pid_at(address), Offer.at(address)
    stem = Stem(offer.lease) if offer and offer.lease else None
    try:
        os.kill(pid, 0)
        if stem:  # or its users would start it again
            verdict = "The server was ended with `data-server stop`. Start the job again."
            history = History.read(stem.history) or History()
            replace(history, verdict=verdict, verdict_code=LoadError.code).write(stem.history)
        os.kill(pid, signal.SIGTERM)
    except PermissionError:
        raise GraphFeedError(f"The server at {printable(address)} is another user's. Stop it as that user.") from None
    except ProcessLookupError:
        pass
    deadline = time.monotonic() + _EXIT_SECONDS
    while offer and (Offer.at(address) == offer or (stem and stem.has_server())):
        if time.monotonic() > deadline:
            raise GraphFeedError(f"The server at {printable(address)} does not end. Run: kill -9 {pid}")
        time.sleep(0.02)
    if stem:
        remove_if_abandoned(stem)
    print(f"Stopped the server at {printable(address)} (pid {pid}).")


def _servers() -> dict[Address, Offer]:
    """One that `serve` put at an address of the user's own choice leaves no trace here."""
    addresses = [Address(str(path)) for path in sorted(private_folder().glob("*.sock"))]
    addresses += [Address(kept.address) for kept in map(keeping.Keeping.of, keeping.kept_stems()) if kept]
    return {address: offer for address in filter(None, [*addresses, named_address()]) if (offer := Offer.at(address))}


def _leaves_in(offer: Offer) -> float | None:
    stem = Stem(offer.lease)
    return keeping.seconds_left(stem) if offer.lease and keeping.Keeping.of(stem) and keeping.is_unused(stem) else None


def _facts(address: Address, offer: Offer) -> dict[str, Any]:
    facts = {"address": address.path, "pid": offer.pid, "leaves_in": _leaves_in(offer)}
    with contextlib.suppress(GraphFeedError):
        status = ring_client.status(address, _ANSWER_SECONDS)
        names = [each.name for each in status.datasets] or [*filter(None, [status.progress.dataset])]
        return facts | {"state": status.state, "datasets": names, "resident_bytes": status.resident_bytes}
    return facts | {"state": "no answer", "datasets": [], "resident_bytes": 0}


def _only_kept_server() -> Address:
    servers = _servers()
    if len(kept := [address for address, offer in servers.items() if _leaves_in(offer) is not None]) == 1:
        return kept[0]
    commands = "".join(f"\n  data-server stop --address {printable(shlex.quote(each.path))}" for each in servers)
    raise UnavailableError(f"Say which server to stop:{commands}" if servers else "You have no server running.")


def _pid_at(address: Address) -> int:
    """From the kernel. The number that a server in a container knows itself by is another process here."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        try:
            connection.connect(address.ring_path)
        except OSError as error:
            raise ring_client.explain(address, error) from None
        pid = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]
    if not pid:
        raise GraphFeedError(f"The server at {printable(address)} runs in another container. Stop that container.")
    return pid
