"""A batch's columns of lengths, with a number for each sample, and what a static batch pads each one to."""

from dataclasses import dataclass

import numpy as np

from graphfeed_common.store import FIRST_STORED, ONE, Ref
from graphfeed_protos.errors import UsageError

from .places import Members


@dataclass
class Column:
    values: np.ndarray
    what: str  # "nodes", "edges", or "rows of FIELD"
    stored: Ref | None  # the server's column, which has the capacity
    is_numbered: bool = False  # so filler needs one of them to point at


class Lengths:
    def __init__(self, members: Members) -> None:
        self._members, self._static = members, members.rules.static
        self.columns: dict[Ref, Column] = {}
        self.graphs = self._static.graphs if self._static else members.count

    def add(self, values: np.ndarray, what: str, stored: Ref | None = None) -> Ref:
        """In a static batch, equal lengths that were one column stay one."""
        if self._static and stored:
            for ref, column in self.columns.items():
                if column.stored == stored and np.array_equal(column.values, values):
                    return ref
        ref = Ref(FIRST_STORED + len(self.columns))
        self.columns[ref] = Column(values, what, stored)
        return ref

    def of_samples(self, ref: Ref) -> np.ndarray:
        return np.full(self._members.count, ref.scale) if ref.column == ONE else self.columns[ref].values

    def with_filler(self, ref: Ref) -> np.ndarray:
        """As in the server, the first filler graph takes all the rows that are left."""
        if ref.column == ONE:
            return np.full(self.graphs, ref.scale)
        column, members = self.columns[ref], self._members
        if not self._static:
            return column.values
        capacity, total = (
            self._static.capacities.get(column.stored.column if column.stored else 0),
            int(column.values.sum()),
        )
        if capacity is None:
            raise UsageError(
                f"{members.rules.name}: sample_transform adds {column.what} of a kind that the stored samples lack, so "
                "a static Budget has no size for them. Add them with --preprocess, or use a Budget that is not static."
            )
        if total > capacity - column.is_numbered:
            listed = ", ".join(map(str, members.indices[:8])) + ", ..." * (members.count > 8)
            raise UsageError(
                f"{members.rules.name}: after sample_transform, samples {listed} have {total:,} {column.what}, and "
                f"the static Budget has room for {capacity - column.is_numbered:,}. A Budget counts the stored sizes. "
                "Leave room with a lower Budget(graphs=...), make that change with --preprocess, or drop static=True."
            )
        filler = np.zeros(self.graphs - members.count, np.int64)
        filler[0] = capacity - total
        return np.concatenate([column.values, filler])
