"""The server's answers, whichever transport the question came by."""

import errno
import importlib.metadata
import os
from typing import Any

from graphfeed_protos import PROTOCOL_VERSION
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import (
    DataChangedError,
    GraphFeedError,
    LimitError,
    LoadError,
    UnavailableError,
    UsageError,
    choices,
)
from graphfeed_protos.text import printable

from .. import memory
from ..progress import Progress
from ..rules.schema import Dataset
from ..sampling.index import Indexes
from ..store.mapped_files import Guard
from . import describe
from .chosen import ChosenFeed, take
from .contents import Contents
from .feed import Feed, PlannedFeed
from .holdings import Holdings
from .identities import Identities
from .jobs import Jobs
from .log import log as log
from .own_steps import own_steps
from .sampled import SampledFeed, describe_seeds, seed_column
from .streams import Limits, Streams

_VERSION = importlib.metadata.version("graphfeed")


class Core:
    def __init__(self, limits: Limits, progress: Progress) -> None:
        self.streams = Streams(limits)
        self.failure = ""
        self.is_awaited = False  # someone has asked, and should hear why if the load fails
        self.identities: Identities | None = None  # set before the load
        self._progress = progress
        self._holdings: Holdings | None = None  # and this after it
        self._jobs, self._indexes = Jobs(), Indexes()

    def warm_up(self, dataset: Dataset) -> None:
        """Compiles the kernel, or loads it from the cache, before a trainer has to wait for that."""
        self._progress.enter("compiling for")
        first = dataset.values(dataset.positions)[:1].tobytes()
        feed = Feed(dataset, pb.StreamRequest(batch_size=1, shuffle=True, subset=first))
        feed.plan_ready()
        feed.write([0], -1)

    def serve(self, holdings: Holdings) -> None:
        self._holdings = holdings

    def answer(self, method: str, request: Any) -> Any:
        check_version(request.protocol_version or PROTOCOL_VERSION)
        if method == "Status":
            self.is_awaited = True
            return self.status()
        if method == "Outline":
            contents = self._contents_for(request)
            return contents.message() if contents else pb.OutlineReply()
        if method == "Samples":
            return self._loaded().with_fingerprint(request.fingerprint).samples(request)
        if method == "ArrayPart":
            return self._loaded().with_fingerprint(request.fingerprint, request.outline_hash).array_part(request)
        dataset = self.dataset_for(request)
        if request.HasField("sampling") and method == "Describe":
            return Guard(dataset.field_arrays).read(describe_seeds, dataset, request.sampling)
        if request.HasField("sampling") and method == "Column":
            return Guard(dataset.field_arrays).read(seed_column, dataset, request.field, request.sampling)
        if method == "Describe":
            return describe.describe(dataset)
        if method == "Column":
            return Guard(dataset.field_arrays).read(describe.column, dataset, request.field)
        if method == "Take":
            return take(dataset, request, self.streams)
        if method == "Steps":
            steps = own_steps(dataset, request)
            steps.warnings.extend(self._jobs.compare(dataset.name, request))
            return steps
        return self._planned_feed(dataset, request).header

    def outline_with_files(self, request: pb.OutlineRequest) -> tuple[pb.OutlineReply, list[int]]:
        contents = self._contents_for(request)
        return (contents.message(), contents.descriptors()) if contents else (pb.OutlineReply(), [])

    def feed(self, dataset: Dataset, request: pb.StreamRequest) -> PlannedFeed | ChosenFeed:
        if request.start.rows and not request.HasField("sampling"):
            return ChosenFeed(dataset, request)
        feed = self._planned_feed(dataset, request)
        feed.prepare()
        feed.header.warnings.extend(self._jobs.compare(dataset.name, request))
        return feed

    def dataset_for(self, request: Any) -> Dataset:
        check_version(request.protocol_version or PROTOCOL_VERSION)
        datasets, name = self._loaded().datasets, request.dataset
        if not datasets:
            raise UsageError(
                "The server holds samples only, for graphfeed.load, and has no rules to batch them by. "
                "For a RemoteGraphDataset, start one without --samples-only, or call graphfeed.launch(SOURCE)."
            )
        meant = [each.name for each in datasets.values() if name and name == each.other_name]
        name = meant[0] if name not in datasets and len(meant) == 1 else name
        if name not in datasets and (name or len(datasets) > 1):
            problem = f"The server has no dataset {name}." if name else "The server has several datasets, so name one."
            raise UsageError(f"{problem} {choices(name, datasets)}")
        dataset = datasets[name] if name else next(iter(datasets.values()))
        if getattr(request, "fingerprint", "") not in ("", dataset.fingerprint):
            raise DataChangedError(f"The server's {dataset.name} is not the data that this client began with.")
        return dataset

    def status(self) -> pb.StatusReply:
        streams, holdings = self.streams.statuses(), self._holdings
        return pb.StatusReply(
            state="failed" if self.failure else "ready" if holdings else "loading",
            error=self.failure,
            progress=self._progress.message(),
            datasets=holdings.statuses() if holdings else [],
            streams=streams,
            resident_bytes=memory.resident_bytes(),
            ring_bytes=sum(stream.ring_bytes for stream in streams),
            index_bytes=self._indexes.nbytes,
            pid=os.getpid(),
            version=_VERSION,
            samples_only=bool(holdings and not holdings.datasets),
        )

    def _planned_feed(self, dataset: Dataset, request: pb.StreamRequest) -> PlannedFeed:
        return SampledFeed(dataset, request, self._indexes) if request.HasField("sampling") else Feed(dataset, request)

    def _loaded(self) -> Holdings:
        if self.failure:
            raise LoadError(self.failure)
        if not self._holdings:
            self.is_awaited = True
            progress = self._progress
            raise UnavailableError(f"The server's load is stuck: {progress.stage} {progress.dataset}.", progress.work)
        return self._holdings

    def _contents_for(self, request: pb.OutlineRequest) -> Contents | None:
        if not request.HasField("source"):
            return self._loaded().of_dataset(self.dataset_for(request).name)
        if not self._holdings and self.identities and not self.identities.may_match(request):
            return None  # so that no one waits for the load of other data
        names = self.identities.matching(request) if self.identities else []
        return self._loaded().of_source(names, request.fingerprint)


def check_version(theirs: int) -> None:
    if theirs != PROTOCOL_VERSION:
        raise UsageError(
            f"This client speaks protocol version {theirs}, and the server {PROTOCOL_VERSION}. "
            f"Upgrade graphfeed on the {'client' if theirs < PROTOCOL_VERSION else 'server'} side."
        )


def as_refusal(error: Exception) -> GraphFeedError:
    """What a client is told. Nothing that one request does may end the server."""
    if isinstance(error, UsageError | LimitError):  # each is one line, so any line break is from a name
        return type(error)(printable(error))
    if isinstance(error, GraphFeedError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):  # until another client leaves
        return UnavailableError("The server has no file descriptor left. Raise its hard limit, `ulimit -Hn`.")
    log.error("a request failed", exc_info=error)
    return GraphFeedError(f"The server could not answer: {type(error).__name__}: {printable(error)}. See its log.")
