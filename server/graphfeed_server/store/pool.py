"""One buffer for the arrays of one field, dtype and rank, in all the parts of a source. So they share equal ones."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from .buffer import Allocator, Buffer


class Member(Protocol):
    def arrive(self, positions: Sequence[int], starts: np.ndarray, shapes: np.ndarray) -> None: ...

    def place(self, position: int) -> str: ...

    def span(self) -> tuple[int, int]:
        """The elements that it uses lie between these."""


class _Promise(NamedTuple):
    member: Member
    positions: Sequence[int]


class Pool:
    """It is also the `Room` for the tensors that come late."""

    def __init__(self, allocator: Allocator, itemsize: int) -> None:
        self.buffer = Buffer(allocator)
        self.members: list[Member] = []
        self._allocator, self._itemsize = allocator, itemsize
        self._promised: list[_Promise] = []
        self._arriving: list[_Promise] = []
        self._shares: dict[int, tuple[int, np.ndarray]] = {}

    def expect(self, member: Member, positions: Sequence[int]) -> None:
        self._promised.append(_Promise(member, positions))

    def reserve(self, shapes: np.ndarray, distinct: np.ndarray, same_as: np.ndarray) -> np.ndarray:
        sizes = (shapes.prod(1) * self._itemsize)[distinct]
        self._allocator.promise(int(sizes.sum(dtype=np.float64)))  # before a sum can wrap around
        starts = self.buffer.extend(int(sizes.sum())) + np.cumsum(sizes) - sizes
        self._arriving, self._promised, first = self._promised, [], 0
        for member, positions in self._arriving:
            own = slice(first, first := first + len(positions))
            member.arrive(positions, starts[same_as[own]], shapes[own])
        return starts

    def address(self) -> int:
        self._allocator.promised = 0
        return self.buffer.array(np.dtype(np.uint8)).ctypes.data

    def place(self, tensor: int) -> str:
        for member, positions in self._arriving:
            if tensor < len(positions):
                return member.place(positions[tensor])
            tensor -= len(positions)
        raise IndexError(tensor)

    def share_of(self, member: Member, make: Callable[[Buffer], np.ndarray]) -> tuple[int, np.ndarray]:
        """Its data, and where that starts. Once no member has more to add. If they share nothing, each gets its own."""
        if self.members:
            data, spans = make(self.buffer), [each.span() for each in self.members if len(self.members) > 1]
            are_apart = all(one[1] <= other[0] for one, other in pairwise(sorted(spans)))
            shares = [(start, data[start:end]) for start, end in spans if are_apart] or [(0, data)] * len(self.members)
            self._shares = dict(zip(map(id, self.members), shares))
            self.members, self._arriving = [], []  # or they would wait for the collector
        return self._shares.pop(id(member))
