"""The errors that users see, and how they cross a socket."""

import difflib
from collections.abc import Iterable

from .text import printable, printable_lines


class GraphFeedError(Exception):
    """The base of every error that graphfeed raises."""

    code = "INTERNAL"  # a gRPC status name; both transports use it

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class UsageError(GraphFeedError, ValueError):
    """An argument or request that cannot be served as it is."""

    code = "INVALID_ARGUMENT"


class LoadError(GraphFeedError):
    """The data could not be loaded."""

    code = "ABORTED"


class DataChangedError(GraphFeedError):
    """The server holds other data than the client began with."""

    code = "FAILED_PRECONDITION"


class LimitError(GraphFeedError):
    """The server is at one of its limits."""

    code = "RESOURCE_EXHAUSTED"


class UnknownCallError(GraphFeedError):
    """What answers is older than the call, or is no graphfeed server."""

    code = "UNIMPLEMENTED"


class UnavailableError(GraphFeedError):
    """No answer for now. `work` is how far the server's load has got, if it is loading."""

    code = "UNAVAILABLE"

    def __init__(self, message: str, work: int = 0) -> None:
        super().__init__(message)
        self.work = work


# What servers from before TokenBudget say of one. Nothing else that our client sends draws these words.
_NO_SIZE = "batch_size must be at least 1; got 0."


def error_from_wire(code: str, message: str, work: int = 0) -> GraphFeedError:
    if message == _NO_SIZE:
        return UsageError("The server is too old for Budget(tokens=). Upgrade graphfeed on the server side.")
    if code == UnavailableError.code:
        return UnavailableError(message, work)
    for kind in (UsageError, LoadError, DataChangedError, LimitError, UnknownCallError):
        if kind.code == code:
            return kind(message)
    return GraphFeedError(message)


def choices(wanted: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(known)
    close = difflib.get_close_matches(wanted[:100], names, n=1)
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return printable((f"Did you mean {close[0]}? " if close else "") + f"Choose from: {listed}.")
