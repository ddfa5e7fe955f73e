"""One collection of a source, as the views over it see it. It opens on first use, and pickles as a small handle."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from typing import Any

from graphfeed_common.assumptions import SAVE_FRAMES
from graphfeed_common.contents import Collection
from graphfeed_common.store import Store
from graphfeed_protos.errors import UsageError

from .._integrations.callers import callers
from .hoarding import HoardWatch
from .lost_edits import EditWatch
from .opened import Opened
from .origin import DatasetOrigin, Origin, SourceOrigin, mapped, opened_at
from .revive import revive

HANDLE_VERSION = 1


class Shelf:
    def __init__(self, origin: Origin, number: int, count: int) -> None:
        self.origin, self.number, self.count = origin, number, count
        self.watch, self.edits = HoardWatch(count), EditWatch()
        self._opened = mapped.get(origin)

    @property
    def opened(self) -> Opened:
        self._opened = self._opened or opened_at(self.origin)
        return self._opened

    @cached_property
    def collection(self) -> Collection:
        return self.opened.collections[self.number]

    @cached_property
    def read(self) -> Callable[[int], Any]:
        return self.opened.reader(self.number, self.origin.trusts)

    def read_many(self, positions: Sequence[int]) -> list[Any]:
        store: Any = self.collection.store
        if isinstance(store, Store):
            return list(map(self.read, positions))
        trusts = self.origin.trusts
        return [revive(sample, trusts) for sample in store.samples(positions)]  # one trip over gRPC

    def __reduce__(self) -> tuple[Any, ...]:
        SAVE_FRAMES.warn_without_names()
        if any(module == "torch.serialization" for module, _ in callers()):
            warnings.warn(
                "graphfeed: torch.save writes a handle to these samples, which opens only while their source is "
                "unchanged. To save the samples themselves, pass it list(graphs) or dict(table).",
                stacklevel=2,
            )
        kind = "source" if isinstance(self.origin, SourceOrigin) else "dataset"
        inherited = self._opened if get_spawning_popen() else None
        return _from_handle, (HANDLE_VERSION, kind, tuple(self.origin), self.number, self.count, inherited)


class OwnShelf:
    """A plain list that was joined to samples. Its items are the user's, and no copies."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items, self.count, self.watch = list(items), len(items), HoardWatch(0)
        self.edits = None  # they last

    def read(self, position: int) -> Any:
        return self.items[position]

    def read_many(self, positions: Sequence[int]) -> list[Any]:
        return [self.items[position] for position in positions]

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnShelf, (self.items,)


def _from_handle(version: int, *handle: Any) -> Shelf:
    if version > HANDLE_VERSION:
        raise UsageError("These samples were pickled by a later graphfeed. Upgrade it.")
    kind, fields, number, count, inherited = handle
    origin = (SourceOrigin if kind == "source" else DatasetOrigin)(*fields)
    if inherited:
        mapped.setdefault(origin, inherited)
    return Shelf(origin, number, count)
