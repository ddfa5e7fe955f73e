"""One buffer for the arrays of one field, dtype and rank, in all the parts of a source. So they share equal ones."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from graphfeed_common.narrow import Flat, part_of

from ..progress import Progress
from .buffer import Allocator
from .narrowing import NarrowBuffer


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

    def __init__(self, dtype: np.dtype, allocator: Allocator, progress: Progress) -> None:
        self.buffer = NarrowBuffer(dtype, allocator, progress)
        self.members: list[Member] = []
        self._allocator, self._itemsize = allocator, dtype.itemsize
        self._promised: list[_Promise] = []
        self._arriving: list[_Promise] = []
        self._shares: dict[int, tuple[int, Flat]] = {}

    def expect(self, member: Member, positions: Sequence[int]) -> None:
        self._promised.append(_Promise(member, positions))

    def reserve(self, shapes: np.ndarray, coming: np.ndarray, same_as: np.ndarray) -> None:
        sizes = (shapes.prod(1) * self._itemsize)[coming]
        self.buffer.expect(int(sizes.sum(dtype=np.float64)))  # before a sum can wrap around
        self._allocator.require(int(sizes.max()))  # however small it rests, a batch has it as it was saved
        starts = self.buffer.size + np.cumsum(sizes) - sizes
        self._arriving, self._promised, first = self._promised, [], 0
        for member, positions in self._arriving:
            own = slice(first, first := first + len(positions))
            member.arrive(positions, starts[same_as[own]], shapes[own])

    def take(self, raw: np.ndarray) -> None:
        self.buffer.write(raw.data)

    def place(self, tensor: int) -> str:
        for member, positions in self._arriving:
            if tensor < len(positions):
                return member.place(positions[tensor])
            tensor -= len(positions)
        raise IndexError(tensor)

    def share_of(self, member: Member) -> tuple[int, Flat]:
        """Its data, and where that starts. Once no member has more to add. If they share nothing, each gets its own."""
        if self.members:
            data, spans = self.buffer.finish(), [each.span() for each in self.members if len(self.members) > 1]
            are_apart = all(one[1] <= other[0] for one, other in pairwise(sorted(spans)))
            shares = [(start, part_of(data, start, end)) for start, end in spans if are_apart]
            shares = shares or [(0, data)] * len(self.members)
            self._shares = dict(zip(map(id, self.members), shares))
            self.members, self._arriving = [], []  # or they would wait for the collector
        return self._shares.pop(id(member))
