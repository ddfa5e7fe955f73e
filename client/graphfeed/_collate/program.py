"""A batch's arrays, as the server's kernel would write them. Each is written once all sizes are known."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from graphfeed_common.batches.corners import CORNERS, corner_steps, ends_with_positions, has_corners
from graphfeed_common.batches.schema import Field
from graphfeed_common.store import Ref
from graphfeed_protos.errors import UsageError

from .fields import Fields
from .places import OWN_WAY
from .tensors import Tensors
from .values import encode_values


class Array(NamedTuple):
    dtype: str
    shape: Sequence[int]
    write: Callable[[torch.Tensor], object]  # fills a tensor of that dtype and shape
    host: bool = False


class Program:
    """Each method adds an array, and returns its number."""

    def __init__(self, fields: Fields, real: int) -> None:
        self._fields, self._members, self._lengths, self._real = fields, fields.members, fields.lengths, real
        self.static = self._members.rules.static
        self.arrays: list[Array] = []
        self._slices: dict[Ref, int] = {}
        self._ends = {ends.field.name: ends for ends in ends_with_positions(fields.schema)} if self.static else {}

    def field(self, field: Field) -> int:
        place, graphs = self._fields.places[field.name], self._lengths.graphs
        if self.static and (refusal := self.static.refusals.get(place.stored.name) if place.stored else None):
            raise UsageError(refusal)
        if field.name in self._fields.errors:
            raise self._fields.errors[field.name]
        if self.static and field.sparse:
            raise UsageError(f"{field.name} is sparse, so a static Budget cannot pad it. Leave it out of fields=.")
        if field.join == "list":
            return self._given(np.frombuffer(encode_values(field, place, self._members), np.uint8), host=True)
        tensors, shape = self._fields.tensors(place), [size or 0 for size in field.shape]
        assert tensors
        if field.join == "stack":
            return self._add(field.dtype, [graphs, *shape], partial(self._stack, tensors))
        if field.join == "pad":
            return self._add(field.dtype, [graphs, *self._padded_shape(field, tensors)], partial(_pad, field, tensors))
        shape[field.axis] = int(self._lengths.with_filler(field.dims[field.axis]).sum())
        return self._add(field.dtype, shape, partial(self._join, field, tensors))

    def batch(self, lengths: Ref) -> int:
        counts = self._lengths.with_filler(lengths)
        return self._given(np.arange(len(counts)).repeat(counts))

    def ptr(self, lengths: Ref, *, host: bool = False) -> int:
        starts = np.zeros(self._lengths.graphs + 1, np.int64)
        self._lengths.with_filler(lengths).cumsum(out=starts[1:])
        return self._given(starts, host=host)

    def slices(self, lengths: Ref) -> int:
        if lengths not in self._slices:
            self._slices[lengths] = self.ptr(lengths, host=True)
        return self._slices[lengths]

    def mask(self, lengths: Ref) -> int:
        counts = self._lengths.with_filler(lengths)
        return self._given(np.arange(counts.sum()) < counts[: self._real].sum())

    def numbers(self, refs: Sequence[Ref], filler: int) -> int:
        numbers = np.full((self._lengths.graphs, len(refs)), filler, np.int64)
        numbers[: self._members.count] = np.column_stack(list(map(self._lengths.of_samples, refs)))
        return self._given(numbers[:, 0] if len(refs) == 1 else numbers)

    def sample_index(self) -> int:
        indices = np.full(self._lengths.graphs, -1, np.int64)
        indices[: self._members.count] = self._members.indices
        return self._given(indices)

    def _add(
        self, dtype: str, shape: Sequence[int], write: Callable[[torch.Tensor], object], host: bool = False
    ) -> int:
        self.arrays.append(Array(dtype, shape, write, host))
        return len(self.arrays) - 1

    def _given(self, array: np.ndarray, *, host: bool = False) -> int:
        return self._add(_NAMES[array.dtype], array.shape, lambda out: np.copyto(out.numpy(), array), host)

    def _stack(self, tensors: Tensors, out: torch.Tensor) -> None:
        count = self._members.count
        if not tensors.ndim:
            out[:count] = tensors.parts[0]
        elif out.numel():
            torch.stack(tensors.parts, out=out[:count])
        _zero(out[count:])

    def _padded_shape(self, field: Field, tensors: Tensors) -> list[int]:
        longest, place = tensors.shapes.max(0).tolist(), self._fields.places[field.name]
        if not self.static:
            return longest
        stored = self.static.padded_shapes.get(place.stored.name, []) if place.stored else []
        if len(stored) != len(longest) or any(
            now is None and was is not None for now, was in zip(field.shape, place.stored.shape)
        ):
            problem = "varies where no stored field does, so a static Budget has no size for it."
            raise self._members.error(place, 0, f"{problem} Pad it yourself, or drop static=True.")
        shape = [most if size is None else size for size, most in zip(field.shape, stored)]
        if (outgrown := (tensors.shapes > shape).any(1)).any():
            at = int(outgrown.argmax())
            problem = f"has shape {tensors.shapes[at].tolist()}, and the static Budget has room for {shape}."
            raise self._members.error(place, at, f"{problem} Make that change with --preprocess, or drop static=True.")
        return shape

    def _join(self, field: Field, tensors: Tensors, out: torch.Tensor) -> None:
        axis, lengths = field.axis, self._lengths.of_samples(field.dims[field.axis])
        total = int(lengths.sum())
        real = out.narrow(axis, 0, total) if self.static else out
        parts = (
            tensors.parts
            if tensors.shapes.all()
            else [each for each in tensors.parts if each is not None and each.numel()]
        )
        if parts and field.is_transposed:
            real.copy_(torch.cat(parts).t())
        elif parts:
            torch.cat(parts, axis, out=real)
        if field.join == "index":
            self._offset(field, np.moveaxis(out.numpy(), axis, -1), lengths, total)
        elif self.static:
            _zero(out.narrow(axis, total, out.shape[axis] - total))
            if has_corners(field) and any(field.dims[0] in ends.field.nodes for ends in self._ends.values()):
                corners = out[total : total + CORNERS]
                corners.copy_(torch.from_numpy(corner_steps(field)[: len(corners)]).reshape(corners.shape))

    def _offset(self, field: Field, index: np.ndarray, lengths: np.ndarray, total: int) -> None:
        """`index` has its edges along the last dimension, with room for filler after `total`."""
        first, other = field.nodes
        for rows, end, ref in [(index, 0, first)] if first == other else [(index[:1], 0, first), (index[1:], 1, other)]:
            real, counts = rows[..., :total], self._lengths.with_filler(ref)
            own, filler = counts[: len(lengths)], rows[..., total:]
            if real.size and (
                real.min() < 0 or (ref not in self._fields.unchecked and (real >= own.repeat(lengths)).any())
            ):
                self._refuse_range(field, real, lengths, ref)
            if index.dtype == np.int32 and counts.sum() > 2**31:
                raise UsageError(
                    "A batch has more nodes than its int32 index can count. Use smaller batches, or int64."
                )
            real += (own.cumsum() - own).astype(index.dtype).repeat(lengths)
            filler[:] = own.sum()
            if field.name in self._ends:  # each end of a filler edge gets a corner of its own
                corners = self._ends[field.name].first + end + np.arange(np.prod(rows.shape[:-1], dtype=int))
                filler += (
                    (corners % min(counts[len(lengths)], CORNERS)).astype(index.dtype).reshape(*rows.shape[:-1], 1)
                )

    def _refuse_range(self, field: Field, index: np.ndarray, lengths: np.ndarray, ref: Ref) -> None:
        column, flat = self._lengths.columns[ref], index.reshape(-1, index.shape[-1])
        row, edge = np.argwhere((flat < 0) | (flat >= column.values.repeat(lengths)))[0]
        at = int(lengths.cumsum().searchsorted(edge, "right"))
        raise self._members.error(
            self._fields.places[field.name],
            at,
            f"holds {flat[row, edge]}, but the graph has {column.values[at]} {column.what}. Number them anew where "
            f"you remove some. If it is no index, give it another name. {OWN_WAY}",
        )


_NAMES = {np.dtype(name): name for name in ("bool", "uint8", "int64")}


def _zero(tensor: torch.Tensor) -> None:
    if tensor.numel():
        tensor.zero_()


def _pad(field: Field, tensors: Tensors, out: torch.Tensor) -> None:
    if (
        not out.is_floating_point()
        and not out.is_complex()
        and torch.tensor(field.padding).to(out.dtype) != field.padding
    ):
        raise UsageError(
            f"After sample_transform, {field.name} is {field.dtype}, "
            f"which cannot hold its padding, {field.padding}. Keep its dtype."
        )
    out.fill_(field.padding)
    for row, part in zip(out, tensors.parts):
        if part is not None and part.numel():
            row[tuple(map(slice, part.shape))] = part
