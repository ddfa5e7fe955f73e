"""One source's contents, mapped into this process."""

import weakref
from collections.abc import Callable
from typing import Any

from graphfeed_common.address import Address
from graphfeed_common.contents import Collection, collections_of
from graphfeed_common.store import Store

from .._transport.holding import Holding
from .reader import compile_reader
from .revive import revive


class Opened:
    """`leave` is called when this goes. Until then, a launched server stays for the ranks that come later."""

    def __init__(self, holding: Holding, address: Address, leave: Callable[[], None] | None = None) -> None:
        self.holding, self.address = holding, address
        self.collections: list[Collection] = collections_of(holding.outline)
        self._readers: dict[tuple[int, bool], Callable[[int], Any]] = {}
        if leave:
            weakref.finalize(self, leave)

    def reader(self, number: int, trusts: bool) -> Callable[[int], Any]:
        if (number, trusts) not in self._readers:
            read, check = _reader_of(self.collections[number].store, trusts), self.holding.check
            self._readers[number, trusts] = _checked(read, check) if check else read
        return self._readers[number, trusts]

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being spawned inherits the memory itself, and so needs no server. Any other gets None."""
        return _inherit, (self.holding.for_spawn(), self.address.path)


def _inherit(holding: Callable[[], Holding] | None, address: str) -> Opened | None:
    return Opened(holding(), Address(address)) if holding else None


def _reader_of(store: Any, trusts: bool) -> Callable[[int], Any]:
    if isinstance(store, Store):
        return compile_reader(store, trusts)
    return lambda position: revive(store.samples([position])[0], trusts)


def _checked(read: Callable[[int], Any], check: Callable[[], None]) -> Callable[[int], Any]:
    """A mapped pack's files can change under us."""

    def read_checked(position: int) -> Any:
        check()
        try:
            return read(position)
        finally:
            check()

    return read_checked
