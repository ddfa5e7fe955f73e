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
from ..rules.schema import Dataset
from ..store.mapped_files import Guard
from . import describe
from .chosen import ChosenFeed, take
from .feed import Feed
from .jobs import Jobs
from .own_steps import own_steps
from .streams import Limits, Streams

_VERSION = importlib.metadata.version("graphfeed")
log = logging.getLogger("graphfeed")


class Core:
    def __init__(self, limits: Limits, progress: Progress) -> None:
        self.streams = Streams(limits)
        self.failure = ""
        self.is_awaited = False  # someone has asked, and should hear why if the load fails
        self._progress = progress
        self._datasets: dict[str, Dataset] = {}
        self._jobs = Jobs()

    def warm_up(self, dataset: Dataset) -> None:
        """Compiles the kernel, or loads it from the cache, before a trainer has to wait for that."""
        self._progress.enter("compiling for")
        first = dataset.values(dataset.positions)[:1].tobytes()
        feed = Feed(dataset, pb.StreamRequest(batch_size=1, shuffle=True, subset=first))
        feed.plan_ready()
        feed.write([0], -1)
        memory.give_back()

    def serve(self, datasets: list[Dataset]) -> None:
        self._datasets = {dataset.name: dataset for dataset in datasets}

    def answer(self, method: str, request: Any) -> Any:
        check_version(request.protocol_version or PROTOCOL_VERSION)
        if method == "Status":
            self.is_awaited = True
            return self.status()
        dataset = self.dataset_for(request)
        if method == "Describe":
            return describe.describe(dataset)
        if method == "Column":
            return Guard(field.data for field in dataset.fields).read(describe.column, dataset, request.field)
        if method == "Take":
            return take(dataset, request, self.streams)
        if method == "Steps":
            steps = own_steps(dataset, request)
            steps.warnings.extend(self._jobs.compare(dataset.name, request))
            return steps
        return Feed(dataset, request).header

    def feed(self, dataset: Dataset, request: pb.StreamRequest) -> Feed | ChosenFeed:
        if request.start.rows:
            return ChosenFeed(dataset, request)
        feed = Feed(dataset, request)
        feed.header.warnings.extend(self._jobs.compare(dataset.name, request))
        return feed

    def dataset_for(self, request: Any) -> Dataset:
        check_version(request.protocol_version or PROTOCOL_VERSION)
        datasets, name = self._datasets, request.dataset
        if self.failure:
            raise LoadError(self.failure)
        if not datasets:
            self.is_awaited = True
            progress = self._progress
            raise UnavailableError(f"The server's load is stuck: {progress.stage} {progress.dataset}.", progress.work)
        if name not in datasets and (name or len(datasets) > 1):
            problem = f"The server has no dataset {name}." if name else "The server has several datasets, so name one."
            raise UsageError(f"{problem} {choices(name, datasets)}")
        dataset = datasets[name] if name else next(iter(datasets.values()))
        if getattr(request, "fingerprint", "") not in ("", dataset.fingerprint):
            raise DataChangedError(f"The server's {dataset.name} is not the data that this client began with.")
        return dataset

    def status(self) -> pb.StatusReply:
        streams = self.streams.statuses()
        return pb.StatusReply(
            state="failed" if self.failure else "ready" if self._datasets else "loading",
            error=self.failure,
            progress=self._progress.message(),
            datasets=[
                pb.DatasetStatus(
                    name=dataset.name,
                    num_samples=len(dataset),
                    bytes=dataset.nbytes,
                    dropped=dataset.source_samples - len(dataset),
                    mapped=dataset.mapped,
                    fingerprint=dataset.fingerprint,
                )
                for dataset in self._datasets.values()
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
        return UnavailableError("The server has no file descriptor left. Raise its hard limit, `ulimit -Hn`.")
    log.error("a request failed", exc_info=error)
    return GraphFeedError(f"The server could not answer: {type(error).__name__}: {error}. See its log.")
