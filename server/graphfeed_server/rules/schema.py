"""A dataset, ready to be batched: a rule and a flat array for each field, and one table of starts and lengths."""

from dataclasses import dataclass, field

import numpy as np

from graphfeed_common.batches.schema import Field as Field
from graphfeed_common.batches.schema import Group as Group
from graphfeed_common.batches.schema import Schema
from graphfeed_common.batches.schema import child_name as child_name
from graphfeed_common.batches.schema import walk as walk
from graphfeed_common.narrow import array_behind
from graphfeed_common.store import FIRST_STORED as FIRST_STORED
from graphfeed_common.store import ONE as ONE
from graphfeed_common.store import ROW as ROW
from graphfeed_common.store import Ref as Ref
from graphfeed_common.store import Store


@dataclass
class Dataset(Schema):
    table: np.ndarray  # [samples, stored columns]; one sample's numbers share a cache line
    positions: Ref  # sample_index
    source_samples: int
    warnings: list[str] = field(default_factory=list)  # for the trainer's user
    drops: list[str] = field(default_factory=list)  # why samples were left out
    mapped: bool = False
    fingerprint: str = ""
    store: Store | None = None  # the samples as they were saved; a version 1 pack has none
    other_name: str = ""  # of a part: see Source.other_name_of

    def __len__(self) -> int:
        return len(self.table)

    def values(self, ref: Ref) -> np.ndarray:
        if ref.column == ONE:
            return np.full(len(self), ref.scale, np.int64)
        column = np.arange(len(self)) if ref.column == ROW else self.table[:, ref.column - FIRST_STORED]
        return column.astype(np.int64) * ref.scale

    def total(self, refs: list[Ref]) -> np.ndarray:
        return sum((self.values(ref) for ref in refs), np.zeros(len(self), np.int64))

    def sizes(self, of: Field) -> np.ndarray:
        """Each sample's elements."""
        sizes = np.ones(len(self), np.int64)
        for dim in of.dims:
            sizes *= self.values(dim)
        return sizes

    @property
    def node_counts(self) -> list[Ref]:
        return [ref for group in self.groups for ref in group.node_counts]

    @property
    def edge_counts(self) -> list[Ref]:
        return [ref for group in self.groups for ref in group.edges]

    @property
    def field_arrays(self) -> list[np.ndarray]:
        return [array_behind(each.data) for each in self.fields]

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.table, *self.field_arrays, *(self.store.arrays() if self.store else ())]

    @property
    def nbytes(self) -> int:
        return sum({id(array): array.nbytes for array in self.arrays}.values())


def is_unicode(text: str) -> bool:
    """JSON can spell half a surrogate pair, which no protobuf string can carry."""
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)
