"""One collection of a source, as the views over it see it. It opens on first use, and pickles as a small handle."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from graphfeed_common.contents import Collection
from graphfeed_common.store import Store
from graphfeed_protos.errors import UsageError

from .hoarding import HoardWatch
from .origin import Opened, Origin
from .revive import revive

HANDLE_VERSION = 1


class Shelf:
    def __init__(self, origin: Origin, number: int, count: int, opened: Opened | None = None) -> None:
        self.origin, self.number, self.count = origin, number, count
        self.watch = HoardWatch(count)
        if opened:
            self.opened = opened

    @cached_property
    def opened(self) -> Opened:
        return self.origin.open()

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
        return [revive(sample, self.origin.trusts) for sample in store.samples(positions)]  # one trip over gRPC

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_handle, (HANDLE_VERSION, self.origin, self.number, self.count)


class OwnShelf:
    """A plain list that was joined to samples. Its items are the user's, and no copies."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items, self.count, self.watch = list(items), len(items), HoardWatch(0)

    def read(self, position: int) -> Any:
        return self.items[position]

    def read_many(self, positions: Sequence[int]) -> list[Any]:
        return [self.items[position] for position in positions]


def _from_handle(version: int, *handle: Any) -> Shelf:
    if version > HANDLE_VERSION:
        raise UsageError("These samples were pickled by a later graphfeed. Upgrade it.")
    return Shelf(*handle)
