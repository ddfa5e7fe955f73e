"""The kernel's operations for one stream, added an array at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.methods import LAYOUT_ARRAYS

from ..native import address_of
from ..rules.fills import fill_bytes
from ..rules.schema import ONE, Dataset, Field, Ref
from . import operations as k


@dataclass
class StaticShape:
    graphs: int
    capacities: dict[int, int]  # the padded total of each column of lengths


class Program:
    """Each method adds an array, and returns its number."""

    def __init__(self, dataset: Dataset, static: StaticShape | None) -> None:
        self.dataset, self.static = dataset, static
        self.arrays: list[pb.Array] = []
        self.operations: list[np.ndarray] = []
        self.template = [0] * LAYOUT_ARRAYS
        self._fills: list[np.ndarray | None] = []  # operations hold their addresses
        self._slices: dict[Ref, int] = {}

    def field(self, field: Field) -> int:
        shape = [size or 0 for size in field.shape]
        settings = {
            k.SOURCE: address_of(field.data),
            k.SOURCE_ITEMSIZE: field.data.itemsize,
            k.WIDTH: 1,
            k.ROWS: 1,
        }
        settings |= {k.START: field.start.column, k.START + 1: field.start.scale}
        if field.join == "list":
            return self._add(k.BLOBS, "uint8", [0], field.dims[0], settings, host=True)
        if field.join == "stack":
            return self._add(k.CONCAT, field.dtype, [0, *shape], Ref(ONE), settings | {k.WIDTH: math.prod(shape)})
        if field.join == "pad":
            self._fills.append(fill := fill_bytes(field.fill, DTYPES[field.dtype]))
            assert fill is not None
            shape = [int(self.dataset.values(dim).max()) for dim in field.dims] if self.static else shape
            return self._add(
                k.PAD, field.dtype, [0, *shape], Ref(ONE), settings | {k.FILL: address_of(fill)}, field.dims
            )
        settings |= {k.ROWS: shape[0], k.AXIS: 1} if field.axis else {k.WIDTH: math.prod(shape[1:])}
        if field.join == "index":
            settings |= {k.FIRST_NODES: field.nodes[0].column, k.OTHER_NODES: field.nodes[1].column}
        return self._add(
            k.INDEX if field.join == "index" else k.CONCAT,
            field.dtype,
            shape,
            field.dims[field.axis],
            settings,
        )

    def batch(self, nodes: Ref) -> int:
        return self._add(k.BATCH, "int64", [0], nodes)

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

    def _add(
        self,
        kind: int,
        dtype: str,
        shape: list[int],
        length: Ref,
        settings: dict[int, int] | None = None,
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
        operation[k.LENGTH : k.LENGTH + 2] = length
        operation[k.DIMS : k.DIMS + 2 * len(dims)] = [number for dim in dims for number in dim]
        for place, value in (settings or {}).items():
            operation[place] = value
        self.operations.append(operation)
        self.template += [0, *shape]
        self.arrays.append(pb.Array(dtype=dtype, ndim=len(shape), host=host))
        return len(self.arrays) - 1
