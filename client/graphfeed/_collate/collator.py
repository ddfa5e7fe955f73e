"""From a list of samples to one buffer, which crosses from a worker in one piece."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import get_worker_info

from graphfeed_common.batches.recipe import Recipe
from graphfeed_common.batches.reserved import find_clash
from graphfeed_common.tensors import to_tensor
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError
from graphfeed_protos.text import printable

from .._options import Settings
from .._transport.base import RawBatch
from .fields import Fields
from .places import Members
from .program import Array, Program
from .stored import StoredRules

_ALIGNMENT = 64
_SHARED_FROM = 1 << 18  # a smaller batch gets through a worker's pipe sooner than shared memory is set up

Samples = tuple[list[Any], Sequence[int]]  # each with its sample_index


class Packed(NamedTuple):
    form: tuple[str, tuple[tuple[str, int, bool], ...]]  # the tree, and each array's dtype, dimensions and `host`
    buffer: torch.Tensor | np.ndarray
    layout: list[int]
    warnings: list[str]

    def header(self) -> pb.StreamHeader:
        tree, arrays = self.form
        return pb.StreamHeader(tree=tree, arrays=[pb.Array(dtype=d, ndim=n, host=h) for d, n, h in arrays])

    def raw(self) -> RawBatch:
        return RawBatch(np.asarray(self.buffer), self.layout)


class Collator:
    """`read` gives a sample as it was saved, and `examples` some transformed ones, which are the same every time."""

    def __init__(
        self, rules: StoredRules, settings: Settings, read: Callable[[int], Any], examples: Callable[[], Samples]
    ) -> None:
        self._rules, self._settings, self._read, self._make_examples = rules, settings, read, examples

    def collate(self, samples: list[Any], indices: Sequence[int], real: int, *, has_repeats: bool) -> Packed:
        settings, members = self._settings, Members(self._rules, samples, indices, self._read)
        with torch.no_grad(), _refusals_on_one_line():
            fields = Fields(members, lambda: self._examples)
            if clash := find_clash(fields.schema):
                raise UsageError(
                    f"{self._rules.name}: sample_transform adds {clash[1]}, but graphfeed gives each batch a "
                    f"{clash[1]} of its own. Give it another name."
                )
            program = Program(fields, real)
            recipe = Recipe(
                fields.schema,
                program,
                tuple(settings.fields or ()),
                settings.format,
                tuple(settings.follow_batch or ()),
            )
            buffer, layout = _written(program.arrays)
        form = json.dumps(recipe.tree), tuple((each.dtype, len(each.shape), each.host) for each in program.arrays)
        warnings = recipe.warnings(has_filler=has_repeats or bool(program.static))
        return Packed(form, buffer, [len(buffer), fields.lengths.graphs, real, *layout], warnings)

    @cached_property
    def _examples(self) -> Fields:
        return Fields(Members(self._rules, *self._make_examples(), self._read), lambda: None)


@contextlib.contextmanager
def _refusals_on_one_line() -> Iterator[None]:
    """Any line break in them is from a field's name."""
    try:
        yield
    except UsageError as error:
        error.args = (printable(error),)
        raise


def _written(arrays: list[Array]) -> tuple[torch.Tensor | np.ndarray, list[int]]:
    starts, size = [], 0
    for array in arrays:
        if array.dtype not in DTYPES:
            raise UsageError(f"sample_transform gives a tensor of {array.dtype}, which no batch can hold. Convert it.")
        starts.append(size)  # with a spare line, so that an empty array has an address of its own
        size += (math.prod(array.shape) * DTYPES[array.dtype].itemsize // _ALIGNMENT + 1) * _ALIGNMENT
    is_shared = size >= _SHARED_FROM and get_worker_info() is not None
    whole = torch.empty(0 if is_shared else size, dtype=torch.uint8, device="cpu")
    if is_shared:  # as torch's own collation does, to spare a copy
        whole.set_(torch.UntypedStorage._new_shared(size))
    buffer, layout = whole.numpy(), []
    for array, start in zip(arrays, starts):
        array.write(to_tensor(np.ndarray(array.shape, DTYPES[array.dtype], buffer, start)))
        layout += [start, *array.shape]
    return whole if is_shared else buffer, layout
