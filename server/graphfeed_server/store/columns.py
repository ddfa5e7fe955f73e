"""Columns of numbers, one for each sample. Equal ones are held once, and those that follow from the row not at all."""

import numpy as np
import xxhash

from graphfeed_common.store import FIRST_STORED, ONE, ROW, Ref, Store


class Columns:
    def __init__(self) -> None:
        self.stored: list[np.ndarray] = []
        self._numbers: dict[tuple[str, int], int] = {}

    def own(self, values: np.ndarray, label: str = "") -> Ref:
        """Always a stored column, which is shared only with equal ones under the same label."""
        key = (label, _digest(values))
        if key not in self._numbers:
            self._numbers[key] = FIRST_STORED + len(self.stored)
            self.stored.append(values.astype(np.uint32 if values.max() < 2**32 else np.int64))
        return Ref(self._numbers[key])

    def lengths(self, values: np.ndarray, labels: tuple[str, ...] = ()) -> Ref:
        """An equal column under the first of these labels that has one, if any does."""
        digest = _digest(values) if labels else 0
        for label in labels:
            if (label, digest) in self._numbers:
                return Ref(self._numbers[label, digest])
        return Ref(ONE, int(values[0])) if (values == values[0]).all() else self.own(values)

    def offsets(self, values: np.ndarray, unit: int = 1) -> Ref:
        """In multiples of `unit` if they all are, so that fields of different widths can share a column."""
        step = int(values[1]) if len(values) > 1 else 0
        if (values == np.arange(len(values)) * step).all():
            return Ref(ROW, step)
        unit = unit if unit and not (values % unit).any() else 1
        column, scale = self.lengths(values // unit)
        return Ref(column, scale * unit)

    def starts(self, starts: np.ndarray, shapes: np.ndarray) -> Ref:
        """An empty sample may start anywhere. Where the others lie end to end, it is put in line with them."""
        sizes = shapes.prod(1)
        end_to_end = np.cumsum(sizes) - sizes
        filled = shapes[sizes > 0] if not sizes.all() else shapes
        unit = int(np.prod([dim[0] for dim in filled.T if len(dim) and (dim == dim[0]).all()]))
        return self.offsets(end_to_end if ((starts == end_to_end) | (sizes == 0)).all() else starts, unit)


def share_with(store: Store, table: np.ndarray) -> None:
    """Lets go of the store's columns that `table` holds too."""
    numbers = {_digest(column): number for number, column in enumerate(table.T)}
    store.table = table
    store.columns = [
        numbers.get(_digest(each), each) if isinstance(each, np.ndarray) else each for each in store.columns
    ]


def _digest(values: np.ndarray) -> int:
    return xxhash.xxh3_128_intdigest(np.ascontiguousarray(values, np.int64).data)
