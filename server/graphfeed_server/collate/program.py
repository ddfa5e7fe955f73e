"""The kernel's operations for one stream, added an array at a time."""

import math
from collections.abc import Sequence

import numpy as np

from graphfeed_common.batches.corners import ends_with_positions, has_corners
from graphfeed_common.narrow import MOST_CODES, Coded, array_behind
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.methods import LAYOUT_ARRAYS

from ..native import address_of
from ..rules.fills import fill_bytes
from ..rules.schema import ONE, Dataset, Field, Ref
from . import operations as k
from .cache_lines import LINE
from .convert import find_conversion
from .static import StaticShape, check_can_pad, corners


class Program:
    """Each method adds an array, and returns its number."""

    def __init__(self, dataset: Dataset, static: StaticShape | None) -> None:
        self.dataset, self.static = dataset, static
        self.arrays: list[pb.Array] = []
        self.operations: list[np.ndarray] = []
        self.template = [0] * LAYOUT_ARRAYS
        self._kept: list[np.ndarray] = []
        self._slices: dict[Ref, int] = {}
        self._ends = {ends.field.name: ends for ends in ends_with_positions(dataset)} if static else {}

    def field(self, field: Field) -> int:
        if self.static:
            check_can_pad(self.dataset, field, self.static)
        shape = [size or 0 for size in field.shape]
        entries = source_entries(field, self._kept)
        if field.join == "list":
            return self._add(k.BLOBS, "uint8", [0], field.dims[0], entries, host=True)
        if field.join == "stack":
            return self._add(k.CONCAT, field.dtype, [0, *shape], Ref(ONE), entries | {k.WIDTH: math.prod(shape)})
        if field.join == "pad":
            fill = fill_bytes(field.padding, DTYPES[field.dtype])
            assert fill is not None
            entries[k.FILL] = self._keep(np.resize(fill, LINE))
            shape = [int(self.dataset.values(dim).max()) for dim in field.dims] if self.static else shape
            return self._add(k.PAD, field.dtype, [0, *shape], Ref(ONE), entries, field.dims)
        axis = field.axis
        entries |= {k.AXIS: axis, k.ROWS: math.prod(shape[:axis]), k.WIDTH: math.prod(shape[axis + 1 :])}
        if has_corners(field) and any(field.dims[0] in ends.field.nodes for ends in self._ends.values()):
            entries |= {k.IS_SPREAD: 1, k.FILL: self._keep(corners(field))}
        elif field.name in self._ends:
            entries |= {k.IS_SPREAD: 1, k.FIRST_END: self._ends[field.name].first}
        if field.join == "concat":
            return self._add(k.CONCAT, field.dtype, shape, field.dims[axis], entries)
        entries |= {k.FIRST_NODES: field.nodes[0].column, k.OTHER_NODES: field.nodes[-1].column}
        return self._add(
            k.INDEX, field.dtype, shape, field.dims[axis], entries | {k.ENDS: shape[axis - 1] if axis else 1}
        )

    def batch(self, lengths: Ref) -> int:
        return self._add(k.BATCH, "int64", [0], lengths)

    def ptr(self, lengths: Ref) -> int:
        return self._add(k.PTR, "int64", [0], lengths)

    def slices(self, lengths: Ref) -> int:
        """A `ptr` that the user never sees, so that fields can share it."""
        if lengths not in self._slices:
            self._slices[lengths] = self._add(k.PTR, "int64", [0], lengths, host=True)
        return self._slices[lengths]

    def mask(self, lengths: Ref) -> int:
        return self._add(k.MASK, "bool", [0], lengths)

    def numbers(self, refs: Sequence[Ref], filler: int) -> int:
        shape = [0] if len(refs) == 1 else [0, len(refs)]
        return self._add(k.NUMBERS, "int64", shape, Ref(ONE), {k.WIDTH: len(refs), k.FILL: filler}, refs)

    def sample_index(self) -> int:
        return self.numbers([self.dataset.positions], -1)

    def _keep(self, array: np.ndarray) -> int:
        """An address that stays valid for as long as this program lives."""
        self._kept.append(array)
        return address_of(array)

    def _add(
        self,
        kind: int,
        dtype: str,
        shape: list[int],
        length: Ref,
        entries: dict[int, int] | None = None,
        dims: Sequence[Ref] = (),
        *,
        host: bool = False,
    ) -> int:
        operation = np.zeros(k.OPERATION_FIELDS, np.int64)
        operation[[k.KIND, k.ITEMSIZE, k.AT, k.NDIM]] = (
            kind,
            DTYPES[dtype].itemsize,
            len(self.template),
            len(shape),
        )
        operation[[k.ROWS, k.WIDTH, k.ENDS, k.STRIDE]] = 1
        operation[k.LENGTH : k.LENGTH + 2] = length
        operation[k.DIMS : k.DIMS + 2 * len(dims)] = [number for dim in dims for number in dim]
        for place, value in (entries or {}).items():
            operation[place] = value
        self.operations.append(operation)
        self.template += [0, *shape]
        self.arrays.append(pb.Array(dtype=dtype, ndim=len(shape), host=host))
        return len(self.arrays) - 1


def source_entries(field: Field, kept: list[np.ndarray]) -> dict[int, int]:
    """Where the field rests, and how. `kept` gains what must live for as long as these are used."""
    data, array = field.data, array_behind(field.data)
    stride = (field.shape[0] or 1) if field.is_transposed else 1
    dtype = data.dtype if field.join == "list" else DTYPES[field.dtype]
    shift, skip = (3, data.skip) if isinstance(data, Coded) and data.is_bits else (0, 0)
    if isinstance(data, Coded):  # a value for every byte, because a mapped file may come to hold any
        kept.append(np.resize(data.values, MOST_CODES))
    return {
        k.SOURCE: (address_of(array) << shift) + skip,
        k.SOURCE_END: (address_of(array) + array.nbytes) << shift,
        k.SOURCE_ITEMSIZE: array.itemsize,
        k.CONVERSION: find_conversion(data, dtype, is_index=field.join == "index", stride=stride),
        k.VALUES: address_of(kept[-1]) if isinstance(data, Coded) else 0,
        k.SHIFT: shift,
        k.STRIDE: stride,
        k.START: field.start.column,
        k.START + 1: field.start.scale,
    }
