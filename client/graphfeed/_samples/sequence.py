"""A list of samples that lives in the one copy."""

import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, overload

import numpy as np
import torch
from torch.utils.data import Dataset

from graphfeed_protos.errors import UsageError

from .origin import DatasetOrigin, opened_at
from .shelf import OwnShelf, Shelf

Positions = range | np.ndarray


class ReadOnlyError(UsageError, TypeError):
    """What a tuple would raise, too."""


class Samples(Sequence[Any], Dataset[Any]):
    """A read-only list of samples, and a map-style `Dataset`. Each lookup gives a fresh copy of what was saved.

    >>> graphs = graphfeed.load("train.pt")
    >>> sorted(graphs[0])
    ['edge_index', 'x', 'y']
    >>> len(graphs[:2] + graphs[[5, 3]])
    4

    A slice, or a list, array or mask of positions, gives a view that copies nothing.
    """

    def __init__(self, shelves: Sequence[Shelf | OwnShelf], positions: Positions) -> None:
        """`positions` count through the shelves, one after another."""
        self._shelves, self._positions = tuple(shelves), positions
        self._only = shelves[0] if len(shelves) == 1 else None
        self._ends = np.cumsum([shelf.count for shelf in shelves])
        self._at = positions if isinstance(positions, range) else positions.data  # both give Python ints quickly

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray | torch.Tensor) -> "Samples": ...
    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int:
            if isinstance(index, slice | list | range) or getattr(index, "ndim", 0) > 0:
                return self._view(index)
            index = operator.index(index)
        try:
            position = self._at[index]
        except IndexError:
            raise IndexError(f"There is no position {index} among {len(self):,} samples.") from None
        shelf = self._only
        if shelf is None:
            shelf, position = self._find(position)
        sample = shelf.read(position)
        frame = sys._getframe(1)
        if shelf.edits and shelf.edits.places.get((id(frame.f_code), frame.f_lasti), 1):
            shelf.edits.look_at(frame)
        if not position % shelf.watch.stride:
            shelf.watch.note(position, sample)
        return sample

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A DataLoader asks for a batch's samples at once."""
        if self._only is None:
            return list(map(self.read, indices))
        return self._only.read_many(list(map(self._at.__getitem__, indices)))

    def read(self, index: int) -> Any:
        """As `self[index]`, for graphfeed's own use: it does not look at what becomes of the sample."""
        shelf, position = self._find(self._at[index])
        return shelf.read(position)

    def __iter__(self) -> Iterator[Any]:
        has_looked = False
        for place in self._at:
            shelf, position = self._find(place)
            sample = shelf.read(position)
            if not position % shelf.watch.stride:
                shelf.watch.note(position, sample)
            yield sample
            if not has_looked and shelf.edits:
                shelf.edits.look_at_loop(sys._getframe().f_back, sample)
                has_looked = True

    def __add__(self, other: Any) -> Any:
        if isinstance(other, list):
            other = Samples([OwnShelf(other)], range(len(other)))
        if not isinstance(other, Samples):
            return super().__add__(other) if isinstance(other, Dataset) else NotImplemented
        if other._shelves == self._shelves:
            return Samples(self._shelves, np.concatenate([_array(self._positions), _array(other._positions)]))
        shift = int(self._ends[-1])
        if all(type(each._positions) is range and each._positions == range(each._ends[-1]) for each in (self, other)):
            return Samples(self._shelves + other._shelves, range(shift + len(other)))
        return Samples(
            self._shelves + other._shelves, np.concatenate([_array(self._positions), _array(other._positions) + shift])
        )

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, list):
            return Samples([OwnShelf(other)], range(len(other))) + self if other else self
        return NotImplemented

    def copy(self) -> "Samples":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self._shelves, self._positions)

    def __repr__(self) -> str:
        return f"<graphfeed.Samples: {len(self):,} samples>"

    def __setitem__(self, *_: Any) -> NoReturn:
        raise ReadOnlyError(
            "These samples are shared, so none can be replaced or moved. To shuffle, use DataLoader(shuffle=True), or "
            "take a view: graphs[torch.randperm(len(graphs))]. To change every sample, pass graphfeed.load a "
            "function, as in preprocess='prepare.py:normalise'."
        )

    def _refuse_growing(self, *_: Any, **__: Any) -> NoReturn:
        raise ReadOnlyError("These samples are shared, so none can be added. Join two with +: graphs + [graph].")

    def _refuse_choosing(self, *_: Any, **__: Any) -> NoReturn:
        raise ReadOnlyError(
            "These samples are shared, so none can be removed or moved. Take a view of those that you want, in "
            "their order: graphs[positions]."
        )

    append = extend = insert = _refuse_growing
    __delitem__ = pop = remove = clear = sort = reverse = _refuse_choosing

    def _find(self, position: int) -> tuple[Shelf | OwnShelf, int]:
        if self._only is not None:
            return self._only, position
        number = int(self._ends.searchsorted(position, "right"))
        return self._shelves[number], position - int(self._ends[number]) + self._shelves[number].count

    def _view(self, index: Any) -> "Samples":
        own = self._positions
        if isinstance(index, slice):
            return Samples(self._shelves, own[index])
        chosen = index.cpu().numpy() if isinstance(index, torch.Tensor) else np.asarray(index)
        if chosen.ndim != 1 or (chosen.dtype.kind not in "biu" and chosen.size):
            raise TypeError(
                f"Positions must be a flat list of whole numbers; got {chosen.dtype} of shape {chosen.shape}."
            )
        if chosen.dtype.kind == "b":
            if len(chosen) != len(own):
                raise IndexError(f"A mask needs one value for each of the {len(own):,} samples; got {len(chosen):,}.")
            chosen = np.flatnonzero(chosen)
        if (outside := (chosen < -len(own)) | (chosen >= len(own))).any():
            raise IndexError(f"There is no position {chosen[outside][0]} among {len(own):,} samples.")
        chosen = chosen.astype(np.int64) % max(len(own), 1)
        return Samples(self._shelves, own.start + own.step * chosen if isinstance(own, range) else own[chosen])


def samples_of_dataset(
    address: str | None, dataset: str, fingerprint: str, transport: str, timeout: float, positions: np.ndarray
) -> Samples:
    """A served dataset's samples with these sample_index values."""
    origin = DatasetOrigin(address, dataset, fingerprint, transport, timeout)
    opened = opened_at(origin)
    shelf = Shelf(origin, 0, opened.collections[0].store.count)
    is_all = len(positions) == shelf.count and bool((positions == np.arange(shelf.count)).all())
    return Samples([shelf], range(shelf.count) if is_all else np.array(positions, np.int64))


def _array(positions: Positions) -> np.ndarray:
    return np.arange(positions.start, positions.stop, positions.step) if isinstance(positions, range) else positions
