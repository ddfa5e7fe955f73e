"""Sorts the values at one place in the samples into forms: arrays by dtype and rank, sparse tensors, and the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from graphfeed_common.store import Form
from graphfeed_protos.dtypes import DTYPE_NAMES

from ..limits import MAX_DIMENSIONS
from ..readers.chunks import JoinedTensors
from ..readers.samples import LateTensor, SparseTensor, TensorArray, as_array, damaged
from . import python_numbers
from .columns import Columns
from .context import Context
from .gatherers import ENCODING_ERRORS, ArrayGatherer, SparseGatherer, ValueGatherer

_ARRAY_TYPES = (np.ndarray, np.number, np.bool_, LateTensor)


class Leaves:
    def __init__(self, name: str, context: Context, remedy: str, *, encodes_all: bool) -> None:
        self._name, self._context, self._remedy, self._encodes_all = name, context, remedy, encodes_all
        self._arrays: dict[tuple[str, str, int], ArrayGatherer] = {}
        self._sparse: dict[tuple[str, str, int, int], SparseGatherer] = {}
        self._values: ValueGatherer | None = None

    def add(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        types = set(map(type, values))
        has_tensors = any(issubclass(each, (*_ARRAY_TYPES, SparseTensor)) for each in types)
        if not has_tensors or (self._encodes_all and types != {SparseTensor}):
            self._add_values(values, positions)
        elif len(types) == 1 and _are_like_arrays(values):
            self._add_arrays(values, positions)
        else:
            self._add_mixed(values, positions)

    def add_joined(self, tensors: JoinedTensors, positions: Sequence[int]) -> None:
        if self._encodes_all or not tensors.flat.dtype.isnative or tensors.flat.dtype not in DTYPE_NAMES:
            return self.add(list(tensors), positions)
        self._gatherer(("tensor", DTYPE_NAMES[tensors.flat.dtype], tensors.shapes.shape[1])).add_joined(
            tensors, positions
        )

    def forms(self, columns: Columns) -> Iterator[Form]:
        for key in list(self._arrays):
            yield self._arrays.pop(key).form(key[0], columns)
        yield from (each.form(columns) for each in self._sparse.values() if len(each))
        if self._values:
            numbers = None if self._encodes_all else python_numbers.as_arrays(self._values, columns)
            yield numbers or self._values.form(columns)
        self._values = None

    def _add_mixed(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        groups: dict[Any, tuple[list[Any], list[int]]] = defaultdict(lambda: ([], []))
        for value, position in zip(values, positions):
            if isinstance(value, np.ndarray) and not value.dtype.isnative and value.dtype.kind in "biufc":
                value = value.astype(value.dtype.newbyteorder("="))
            if type(value) is SparseTensor:
                group = groups[SparseTensor, sparse_kind(value)]
            else:
                group = groups[(type(value), _array_kind(value)) if _is_array(value) else (object, None)]
            group[0].append(value)
            group[1].append(position)
        for (kind, detail), group in groups.items():
            if kind is SparseTensor:
                if detail not in self._sparse:
                    self._sparse[detail] = SparseGatherer(self._name, self._context, *detail)
                self._sparse[detail].add(*group)
            else:
                (self._add_values if kind is object else self._add_arrays)(*group)

    def _add_arrays(self, arrays: Sequence[Any], positions: Sequence[int]) -> None:
        gatherer = self._gatherer(_array_kind(arrays[0]))
        (gatherer.add_late if type(arrays[0]) is LateTensor else gatherer.add)(arrays, positions)

    def _gatherer(self, kind: tuple[str, str, int]) -> ArrayGatherer:
        if kind[2] > MAX_DIMENSIONS:
            problem = f"has more than {MAX_DIMENSIONS} dimensions."
            raise self._context.faults.stop(self._name, problem, f"Reshape it with --preprocess. {self._remedy}")
        if kind not in self._arrays:
            self._arrays[kind] = ArrayGatherer(
                self._name, self._context, *kind[1:], self._context.pool(self._name, *kind)
            )
        return self._arrays[kind]

    def _add_values(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        if self._values is None:
            self._values = ValueGatherer(self._name, self._context)
        try:
            self._values.add(values, positions)
        except ENCODING_ERRORS as error:
            if len(values) == 1:
                remedy = f"To keep it, convert it with --preprocess. {self._remedy}"
                self._context.faults.sample(positions[0], self._name, f"cannot be held: {error}.", remedy)
            else:
                for value, position in zip(values, positions):
                    self._add_values([value], [position])


def _is_array(value: Any) -> bool:
    """One that torch could hold."""
    if type(value) is LateTensor:
        return True
    return isinstance(value, _ARRAY_TYPES) and value.dtype in DTYPE_NAMES and not isinstance(value, np.ma.MaskedArray)


def _are_like_arrays(values: Sequence[Any]) -> bool:
    """They are of one type."""
    if not _is_array(values[0]):
        return False
    return len(set(map(attrgetter("dtype"), values))) == len(set(map(len, map(attrgetter("shape"), values)))) == 1


def _array_kind(value: Any) -> tuple[str, str, int]:
    if type(value) is LateTensor:
        return "tensor", value.dtype, len(value.shape)
    holder = "tensor" if type(value) is TensorArray else "numpy" if isinstance(value, np.ndarray) else "scalar"
    return holder, DTYPE_NAMES[value.dtype], value.ndim


def sparse_kind(tensor: SparseTensor) -> tuple[str, str, int, int]:
    """The layout, dtype, dimensions and sparse dimensions."""
    indices, values = as_array(tensor.indices), as_array(tensor.values)
    if not (
        isinstance(indices, np.ndarray)
        and isinstance(values, np.ndarray)
        and indices.ndim == 2
        and indices.dtype.kind == "i"
        and values.dtype in DTYPE_NAMES
        and all(type(size) is int and 0 <= size < 2**40 for size in tensor.shape)
        and 0 < len(indices) <= len(tensor.shape)
        and values.shape == (indices.shape[1], *tensor.shape[len(indices) :])
    ):
        raise damaged("the parts of a sparse tensor do not fit together")
    return tensor.layout, DTYPE_NAMES[values.dtype], len(tensor.shape), len(indices)
