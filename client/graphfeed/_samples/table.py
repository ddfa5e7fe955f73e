"""A dict of id to sample that lives in the one copy."""

import sys
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from functools import cached_property
from typing import Any, NoReturn

from graphfeed_common.ids import Ids

from .sequence import ReadOnlyError
from .shelf import Shelf


class SampleTable(Mapping[Any, Any]):
    """A read-only dict of id to sample, in the order in which it was saved. Each lookup gives a fresh copy.

    >>> torch.save({"P1": torch.ones(2), "P2": torch.zeros(2)}, "embeddings.pt")
    >>> table = graphfeed.load("embeddings.pt")
    >>> table["P2"], "P3" in table
    (tensor([0., 0.]), False)
    """

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    @cached_property
    def _ids(self) -> Ids:
        assert self._shelf.collection.ids is not None
        return self._shelf.collection.ids

    @cached_property
    def _skipped(self) -> frozenset[int]:
        return frozenset(self._shelf.collection.store.skipped.tolist())

    def __len__(self) -> int:
        return self._shelf.count - len(self._skipped)

    def __iter__(self) -> Iterator[Any]:
        return (key for position, key in enumerate(self._ids) if position not in self._skipped)

    def __contains__(self, key: Any) -> bool:
        return self._position_of(key) is not None

    def __getitem__(self, key: Any) -> Any:
        if (position := self._position_of(key)) is None:
            raise KeyError(key)
        frame = sys._getframe(1)
        if self._shelf.edits.places.get((id(frame.f_code), frame.f_lasti), 1):
            self._shelf.edits.look_at(frame)
        return self._read(position)

    def get(self, key: Any, default: Any = None) -> Any:
        if (position := self._position_of(key)) is None:
            return default
        self._shelf.edits.look_at(sys._getframe(1), is_call=True)
        return self._read(position)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def copy(self) -> "SampleTable":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleTable, (self._shelf,)

    def __repr__(self) -> str:
        return f"<graphfeed.SampleTable: {self._shelf.count:,} samples>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ReadOnlyError(
            "This table is shared, so it cannot be changed. To change every sample, pass graphfeed.load a function, "
            "as in preprocess='prepare.py:normalise'. To add or replace a few, put a dict of your own in front: "
            "collections.ChainMap({}, table)."
        )

    __setitem__ = __delitem__ = update = setdefault = pop = popitem = clear = _refuse

    def _position_of(self, key: Any) -> int | None:
        position = self._ids.find(key)
        return None if position in self._skipped else position

    def _read(self, position: int) -> Any:
        shelf = self._shelf
        sample = shelf.read(position)
        if not position % shelf.watch.stride:
            shelf.watch.note(position, sample)
        return sample

    def _in_order(self, *, with_keys: bool) -> Iterator[Any]:
        is_first = True
        for position, key in enumerate(self._ids):
            if position not in self._skipped:
                sample = self._read(position)
                yield (key, sample) if with_keys else sample
                if is_first:
                    self._shelf.edits.look_at_loop(sys._getframe().f_back, sample)
                    is_first = False


class _Values(ValuesView[Any]):
    _mapping: SampleTable

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._in_order(with_keys=False)


class _Items(ItemsView[Any, Any]):
    _mapping: SampleTable

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._in_order(with_keys=True)
