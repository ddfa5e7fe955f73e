"""Starts a server from Python."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphfeed_common.address import ADDRESS_VARIABLE
from graphfeed_common.launched import LAUNCHED_VARIABLE, variables_with, variables_without
from graphfeed_common.lease import Lease

from ._request import request_for as request_for

Code = str | Callable[..., Any]
Location = Code | os.PathLike[str]
Option = str | Iterable[str] | Mapping[str, Any] | None

_open: list["LaunchedServer"] = []  # the last one is this process's default
_before: dict[str, str | None] = {}  # the variables, as they were


class LaunchedServer:
    """This process's use of a server. It lasts until `close`, or until the process ends.

    >>> with launch("train.pt") as server:
    ...     len(RemoteGraphDataset("train", batch_size=4, address=server.address))
    3
    """

    def __init__(self, lease: Lease) -> None:
        self.address = str(lease.address)
        self._lease = lease
        if not _open:
            _before.update({name: os.environ.get(name) for name in (ADDRESS_VARIABLE, LAUNCHED_VARIABLE)})
        _open.append(self)
        os.environ.update(variables_with(lease.address, lease.stem))

    def close(self) -> None:
        """The server leaves if this was its last user."""
        if self not in _open:
            return
        _open.remove(self)
        if os.environ.get(ADDRESS_VARIABLE) == self.address:
            _set(ADDRESS_VARIABLE, _open[-1].address if _open else _before[ADDRESS_VARIABLE])
        if not _open:
            _set(LAUNCHED_VARIABLE, _before[LAUNCHED_VARIABLE])
        elif self.address not in [_before[ADDRESS_VARIABLE], *(each.address for each in _open)]:
            os.environ.update(variables_without(self._lease.address))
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
    preprocess: Code | Iterable[Code] | Mapping[str, Code | Iterable[Code]] | None = None,
    drop: Option = None,
    rename: Option = None,
    rule: Option = None,
    dtype: Option = None,
    fill: Option = None,
    args: Mapping[str, Any] | None = None,
    skip_bad: bool = False,
    trust: bool = False,
    mmap: bool = False,
    parts: bool = False,
    samples_only: bool = False,
    single: bool = False,
    workers: int = 0,
    cache: bool | str | os.PathLike[str] = False,
    keep: float | str | None = None,
    timeout: float = 600.0,
) -> LaunchedServer:
    """Serves `sources`, and makes that server this process's default. Returns once it is ready.

    >>> server = launch({"rings": "train.pt"}, dtype={"y": "float64"})
    >>> RemoteGraphDataset("rings").info.fields["y"].dtype
    torch.float64
    >>> server.close()

    Every rank and job may call this: those with the same data and options share one server on each node.
    Each scheduler job has its own. If the server is killed, it is started again.
    A source, or a `preprocess`, may be a function or class at the top level of a module; `args` go to a source.
    The options are those of `data-server run`. `timeout` bounds each stretch in which the load gets nowhere.
    """
    lists = {"preprocess": preprocess, "drop": drop, "rename": rename, "rule": rule, "dtype": dtype, "fill": fill}
    switches = {"skip_bad": skip_bad, "trust": trust, "mmap": mmap, "parts": parts, "samples_only": samples_only}
    sooner = {"workers": workers, "cache": cache, "keep": keep}
    return LaunchedServer(Lease(request_for(sources, args=args, single=single, **lists, **switches, **sooner), timeout))


def _set(variable: str, value: str | None) -> None:
    if value:
        os.environ[variable] = value
    else:
        os.environ.pop(variable, None)
