"""The restricted unpickler: C speed, and no code from the file."""

import io
import pickle
from collections.abc import Callable, Iterator
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from graphfeed_protos.errors import GraphFeedError

from ..samples import EnoughSamples, Sink, damaged
from .pickle_scan import SINK_GLOBAL, PickleScanner
from .stand_ins import stand_in
from .storages import Storages


def loads(data: bytes | memoryview, on_storage: Callable[[Any], Any] = tuple) -> Any:
    scanner = PickleScanner(np.frombuffer(bytearray(data), np.uint8))
    scanner.scan(0, len(data))
    return _load(_Unpickler(scanner.pieces(into_sink=False, release=True), None, None, on_storage))


def unpickle(
    scanner: PickleScanner,
    *,
    sink: Sink | None = None,
    storages: Storages | None = None,
    release: bool = True,
) -> Any:
    """The pickle that was scanned last. With a sink, it is a list, and its items go there as they are built."""
    pieces = scanner.pieces(into_sink=sink is not None, release=release)
    return _load(_Unpickler(pieces, sink, storages, tuple))


def visit_storages(scanner: PickleScanner, visit: Callable[[Any], Any]) -> None:
    """Runs the pickle that was scanned last only for the storages that it names. It can be scanned again."""
    sink: Any = SimpleNamespace(add=lambda _: None) if scanner.is_long_list_of_containers else None
    _load(_StorageVisitor(scanner.pieces(into_sink=sink is not None, release=False), sink, None, visit))


def _load(unpickler: pickle.Unpickler) -> Any:
    try:
        return unpickler.load()
    except (GraphFeedError, EnoughSamples, MemoryError, OSError):
        raise
    except Exception as error:  # a broken pickle can make the stand-ins raise anything
        raise damaged(f"its pickle cannot be read ({type(error).__name__}: {str(error)[:200]})") from error


class _Unpickler(pickle.Unpickler):
    def __init__(
        self,
        pieces: Iterator[bytes],
        sink: Sink | None,
        storages: Storages | None,
        on_storage: Callable[[Any], Any],
    ) -> None:
        self.persistent_load = on_storage  # type: ignore[method-assign]
        first = list(islice(pieces, 2))  # a buffered file takes longer to set up than a small pickle to read
        file = io.BytesIO(*first) if len(first) < 2 else io.BufferedReader(_Pieces(chain(first, pieces)), 1 << 16)
        super().__init__(file, encoding="latin1")
        self._sink, self._storages, self._streams = sink, storages, sink is not None

    def find_class(self, module: str, name: str) -> Any:
        if self._sink and (module, name) == SINK_GLOBAL:
            sink, self._sink = self._sink, None
            return _ListStandIn(sink)
        return stand_in(module, name, self._storages, are_kept=not self._streams)


class _StorageVisitor(_Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda *_: 0) if name.startswith("_rebuild") else found


class _ListStandIn:
    def __init__(self, sink: Sink) -> None:
        self.extend = sink.add

    def __setstate__(self, state: Any) -> NoReturn:
        raise ValueError("a list has no state")


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
