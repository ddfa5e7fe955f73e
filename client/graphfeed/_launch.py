"""Starts a server from Python."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from graphfeed_common.address import ADDRESS_VARIABLE
from graphfeed_common.lease import Lease
from graphfeed_common.load_request import LoadRequest, Source, split_lists
from graphfeed_protos.errors import UsageError

Location = str | os.PathLike[str]
Option = str | Iterable[str] | Mapping[str, Any] | None

_open: list["LaunchedServer"] = []  # the last one is this process's default
_address_before: str | None = None


class LaunchedServer:
    """This process's use of a server. It lasts until `close`, or until the process ends.

    >>> with launch("train.pt") as server:
    ...     len(RemoteGraphDataset("train", batch_size=4, address=server.address))
    3
    """

    def __init__(self, lease: Lease) -> None:
        global _address_before
        self.address = str(lease.address)
        self._lease = lease
        if not _open:
            _address_before = os.environ.get(ADDRESS_VARIABLE)
        _open.append(self)
        os.environ[ADDRESS_VARIABLE] = self.address

    def close(self) -> None:
        """The server leaves if this was its last user."""
        if self not in _open:
            return
        _open.remove(self)
        if os.environ.get(ADDRESS_VARIABLE) == self.address:
            del os.environ[ADDRESS_VARIABLE]
            if previous := _open[-1].address if _open else _address_before:
                os.environ[ADDRESS_VARIABLE] = previous
        self._lease.close()

    def __enter__(self) -> "LaunchedServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LaunchedServer({self.address!r})"


def launch(
    sources: Location | Iterable[Location] | Mapping[str, Location],
    *,
    preprocess: Option = None,
    drop: Option = None,
    rename: Option = None,
    rule: Option = None,
    dtype: Option = None,
    fill: Option = None,
    skip_bad: bool = False,
    trust: bool = False,
    mmap: bool = False,
    timeout: float = 600.0,
) -> LaunchedServer:
    """Serves `sources`, and makes that server this process's default. Returns once it is ready.

    >>> server = launch({"rings": "train.pt"}, dtype={"y": "float64"})
    >>> RemoteGraphDataset("rings").info.fields["y"].dtype
    torch.float64
    >>> server.close()

    Every rank and job may call this: those with the same data and options share one server on each node.
    The options are those of `data-server serve`. `timeout` bounds each stretch in which the load gets nowhere.
    """
    if isinstance(sources, Mapping):
        parsed = [Source.of(_location(location), str(name)) for name, location in sources.items()]
    else:
        several = sources if isinstance(sources, list | tuple) else [sources]
        parsed = [Source.parse(_location(location)) for location in several]
    given = {"preprocess": preprocess, "drop": drop, "rename": rename, "rule": rule, "dtype": dtype, "fill": fill}
    options = {name: _option(name, value) for name, value in given.items()}
    request = LoadRequest(tuple(parsed), **options, skip_bad=bool(skip_bad), trust=bool(trust), mmap=bool(mmap))
    return LaunchedServer(Lease(request, timeout))


def _location(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(
            f"A source is a path, a glob or 'FILE.py:NAME'; got a {type(value).__name__}. "
            "The server is another process, so it builds Python objects by itself, from their name."
        )
    return os.fspath(value)


def _option(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    values = (
        [] if value is None else [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    )
    if not all(isinstance(each, str) for each in values):
        example = "'FILE.py:FUNCTION'" if name == "preprocess" else "those of the command line"
        raise UsageError(f"{name} takes strings, such as {example}; got {value!r}.")
    return split_lists(values)
