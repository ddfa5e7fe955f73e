"""Values that are no tensors, as the wire carries them in a `list` field."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfeed_common import stored_values
from graphfeed_common.store import Encoded, Form, Store
from graphfeed_protos import values as wire
from graphfeed_protos.dtypes import DTYPE_NAMES

from ..options import key_text
from ..readers.layouts.rows import python_values
from ..readers.samples import CHUNK_SAMPLES
from ..store.buffer import BYTE, Buffer
from ..store.context import Context
from ..store.gatherers import ENCODING_ERRORS, Gatherer, encoded_chunks
from .tree import Item, members

Chunks = Iterator[tuple[list[Any], Sequence[int]]]
_BASE_TYPES: dict[type, Callable[[Any], Any]] = {kind: kind for kind in (dict, list, tuple)}


@dataclass
class WireValues:
    data: np.ndarray
    positions: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, store: Store, item: Item, forms: list[Form], context: Context) -> "WireValues":
        """The store's own bytes where it can. Otherwise a copy, without the samples that the wire cannot carry."""
        if len(forms) == 1 and type(form := forms[0]) is Encoded and form.is_plain:
            return cls(form.data, *(store.values(ref, form.count) for ref in (form.positions, form.start, form.length)))
        copies, encode = Gatherer(item.name, context, 1, Buffer(context.allocator)), wire.encoder(_simplify)
        problems: dict[int, str] = {}
        for chunk, positions in saved_values(store, item, forms, context):
            for value, position in zip(chunk, positions):
                try:
                    packed = encode(value)
                except ENCODING_ERRORS as error:
                    problems[position] = sys.intern(f"cannot be sent to a trainer: {error}.")
                else:
                    copies.put([packed], [len(packed)], [position], max(context.share_from, 256))
        drop = f" Or pass --drop {saved_name(item)}." if item.family else ""
        remedy = f"To keep it, convert it with --preprocess.{drop}"
        context.faults.samples(sorted(problems), item.name, problems.__getitem__, remedy)
        found, starts, lengths = copies.numbers()
        return cls(copies.buffer.array(BYTE), found, starts, lengths[:, 0])

    def chunks(self, among: np.ndarray, context: Context) -> Chunks:
        chosen = among[self.positions]
        for packed, positions in encoded_chunks(
            self.data, self.positions[chosen], self.starts[chosen], self.lengths[chosen]
        ):
            context.progress.tick()
            yield wire.decode(packed, len(positions)), positions


def saved_values(store: Store, item: Item, forms: list[Form], context: Context) -> Chunks:
    """Of the samples that are kept and do not lack the field."""
    among = context.faults.kept() & ~item.lacking
    for form in forms:
        if type(form) is Encoded:
            numbers = [store.values(ref, form.count) for ref in (form.positions, form.start, form.length)]
            for packed, positions in encoded_chunks(form.data, *(each[among[numbers[0]]] for each in numbers)):
                context.progress.tick()
                yield stored_values.decode(packed, len(positions)), positions
            continue
        every = members(store, form, among).tolist()
        for start in range(0, len(every), CHUNK_SAMPLES):
            context.progress.tick()
            chunk = every[start : start + CHUNK_SAMPLES]
            yield [store.value(item.node, position) for position in chunk], chunk


def saved_name(item: Item) -> str:
    """Before --rename, as --drop takes it."""
    nodes = [item.node, *(family.node for family in item.family.lineage())] if item.family else []
    return ".".join(key_text(node.saved_key) for node in nodes[-2::-1])


def _simplify(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        raise TypeError(f"it holds {value.dtype}, which torch has no dtype for")
    if isinstance(value, np.ndarray):
        plain = np.asarray(value, value.dtype.newbyteorder("=") if value.dtype.kind in "biufc" else None)
        return plain if plain.dtype in DTYPE_NAMES else python_values(plain)
    if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
        return value.item()
    if type(value) is int:
        raise TypeError("an integer does not fit in 64 bits")
    for kind, convert in _BASE_TYPES.items():
        if isinstance(value, kind):
            return convert(value)
    raise TypeError(f"it holds a {type(value).__name__}")
