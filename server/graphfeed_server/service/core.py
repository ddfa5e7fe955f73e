"""The server's answers, whichever transport the question came by."""

import errno
import importlib.metadata
import logging
import os
from typing import Any

from graphfeed_protos import PROTOCOL_VERSION
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import (
    DataChangedError,
    GraphFeedError,
    LoadError,
    UnavailableError,
    UsageError,
    choices,
)

from .. import memory
from ..progress import Progress
from ..store.schema import Store
from . import describe
from .feed import Feed
from .jobs import Jobs
from .streams import Limits, Streams

_VERSION = importlib.metadata.version("graphfeed")
log = logging.getLogger("graphfeed")


class Core:
    def __init__(self, limits: Limits, progress: Progress) -> None:
        self.streams = Streams(limits)
        self.failure = ""
        self.is_awaited = False  # someone has asked, and should hear why if the load fails
        self._progress = progress
        self._stores: dict[str, Store] = {}
        self._jobs = Jobs()

    def warm_up(self, store: Store) -> None:
        """Compiles the kernel, or loads it from the cache, before a trainer has to wait for that."""
        self._progress.enter("compiling for")
        first = store.values(store.positions)[:1].tobytes()
        feed = Feed(store, pb.StreamRequest(batch_size=1, shuffle=True, subset=first))
        feed.plan_ready()
        feed.write([0], -1)
        memory.give_back()

    def serve(self, stores: list[Store]) -> None:
        self._stores = {store.name: store for store in stores}

    def answer(self, method: str, request: Any) -> Any:
        check_version(request.protocol_version or PROTOCOL_VERSION)
        if method == "Status":
            self.is_awaited = True
            return self.status()
        store = self.store_for(request)
        if method == "Describe":
            return describe.describe(store)
        return describe.column(store, request.field) if method == "Column" else Feed(store, request).header

    def feed(self, store: Store, request: pb.StreamRequest) -> Feed:
        feed = Feed(store, request)
        feed.header.warnings.extend(self._jobs.compare(store.name, request))
        return feed

    def store_for(self, request: Any) -> Store:
        check_version(request.protocol_version or PROTOCOL_VERSION)
        stores, name = self._stores, request.dataset
        if self.failure:
            raise LoadError(self.failure)
        if not stores:
            self.is_awaited = True
            progress = self._progress
            raise UnavailableError(f"The server's load is stuck: {progress.stage} {progress.dataset}.", progress.work)
        if name not in stores and (name or len(stores) > 1):
            problem = f"The server has no dataset {name}." if name else "The server has several datasets, so name one."
            raise UsageError(f"{problem} {choices(name, stores)}")
        store = stores[name] if name else next(iter(stores.values()))
        if getattr(request, "fingerprint", "") not in ("", store.fingerprint):
            raise DataChangedError(f"The server's {store.name} is not the data that this client began with.")
        return store

    def status(self) -> pb.StatusReply:
        streams = self.streams.statuses()
        return pb.StatusReply(
            state="failed" if self.failure else "ready" if self._stores else "loading",
            error=self.failure,
            progress=self._progress.message(),
            datasets=[
                pb.DatasetStatus(
                    name=store.name,
                    num_samples=len(store),
                    bytes=store.nbytes,
                    dropped=store.source_samples - len(store),
                    mapped=store.mapped,
                    fingerprint=store.fingerprint,
                )
                for store in self._stores.values()
            ],
            streams=streams,
            resident_bytes=memory.resident_bytes(),
            ring_bytes=sum(stream.ring_bytes for stream in streams),
            pid=os.getpid(),
            version=_VERSION,
        )


def check_version(theirs: int) -> None:
    if theirs != PROTOCOL_VERSION:
        raise UsageError(
            f"This client speaks protocol version {theirs}, and the server {PROTOCOL_VERSION}. "
            f"Upgrade graphfeed on the {'client' if theirs < PROTOCOL_VERSION else 'server'} side."
        )


def as_refusal(error: Exception) -> GraphFeedError:
    """What a client is told. Nothing that one request does may end the server."""
    if isinstance(error, GraphFeedError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):  # until another client leaves
        return UnavailableError("The server has no file descriptor left. Raise its `ulimit -n`.")
    log.error("a request failed", exc_info=error)
    return GraphFeedError(f"The server could not answer: {type(error).__name__}: {error}. See its log.")
