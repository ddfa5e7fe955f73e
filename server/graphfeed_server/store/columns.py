"""Gathers one field's values, a chunk of samples at a time, before its rule is known."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from graphfeed_protos import values as codec
from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES

from ..limits import MAX_DIMENSIONS
from ..progress import Progress
from ..readers.rows import python_values
from ..readers.samples import CHUNK_SAMPLES, LateTensor, SparseTensor, TensorArray, as_array, damaged
from .buffer import Allocator, Buffer
from .faults import Faults

BYTE = np.dtype(np.uint8)
_SHARE_FROM = 2048  # below this, remembering a file's runs costs more than sharing them saves
SHARE_FROM_IN_CODE = 32


@dataclass
class Context:
    """What all the columns of one dataset share."""

    faults: Faults
    allocator: Allocator
    progress: Progress
    share_from: int = _SHARE_FROM


class Tensors:
    """Arrays of one dtype and rank. An empty one may have any."""

    def __init__(self, name: str, context: Context) -> None:
        self.name, self.context = name, context
        self.kind: tuple[str, int] | None = None
        self.buffer = Buffer(context.allocator)
        self.positions, self.starts, self.shapes = array("q"), array("q"), array("q")
        self.odd_empties: dict[tuple[str, tuple[int, ...]], array[int]] = {}
        self._promised, self._arriving = array("q"), 0

    def add(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        """All `values` are arrays, or all are LateTensors."""
        stored = type(values[0]) is LateTensor
        dtypes = list(map(attrgetter("dtype"), values))
        dtypes = dtypes if stored else list(map(DTYPE_NAMES.__getitem__, dtypes))
        shapes = list(map(attrgetter("shape"), values))
        if not self.kind or set(dtypes) != {self.kind[0]} or set(map(len, shapes)) != {self.kind[1]}:
            fitting = self._sort_out(dtypes, shapes, positions)
            values, shapes, positions = ([items[at] for at in fitting] for items in (values, shapes, positions))
        if not values or not self.kind:
            return
        if stored:
            values[0].source.promise(values, self)
            self._promised.extend(positions)
            return
        self.starts.extend(self.buffer.append(list(map(self._bytes_of, values)), self.context.share_from))
        self.positions.extend(positions)
        self.shapes.extend(chain.from_iterable(shapes))

    def _bytes_of(self, value: np.ndarray) -> bytes | memoryview:
        if value.nbytes < 1 << 16:
            return value.tobytes()
        if not value.flags.c_contiguous:
            self.context.allocator.claim(value.nbytes)  # a stride of 0 can stand for any size
        return np.ascontiguousarray(value).reshape(-1).view(BYTE).data

    def _sort_out(self, dtypes: list[str], shapes: list[tuple[int, ...]], positions: Sequence[int]) -> list[int]:
        kinds = list(zip(dtypes, map(len, shapes)))
        if not self.kind and (votes := Counter(kind for kind, shape in zip(kinds, shapes) if 0 not in shape)):
            self.kind = votes.most_common(1)[0][0]
            if self.kind[1] > MAX_DIMENSIONS:
                problem = f"has more than {MAX_DIMENSIONS} dimensions."
                raise self.context.faults.stop(self.name, problem, f"Reshape it, or pass --drop {self.name}.")
        fitting = []
        for at, kind in enumerate(kinds):
            if kind == self.kind:
                fitting.append(at)
            elif 0 in shapes[at]:
                if not all(0 <= size < 2**40 for size in shapes[at]):
                    raise damaged("a tensor has a broken description")
                self.odd_empties.setdefault((kind[0], shapes[at]), array("q")).append(positions[at])
            elif self.kind:
                usual = f"{self.kind[0]} with {self.kind[1]} dimensions"
                problem = f"is {kind[0]} of shape {list(shapes[at])}, but in other samples it is {usual}."
                self.context.faults.sample(positions[at], self.name, problem, as_list(self.name))
        return fitting

    def reserve(self, shapes: np.ndarray, distinct: np.ndarray, same_as: np.ndarray) -> np.ndarray:
        assert self.kind
        self._arriving = len(self.positions)
        self.positions.extend(self._promised)
        self._promised = array("q")
        self.shapes.frombytes(shapes.tobytes())
        sizes = (shapes.prod(1) * DTYPES[self.kind[0]].itemsize)[distinct]
        self.context.allocator.promise(int(sizes.sum(dtype=np.float64)))  # before a sum can wrap around
        starts = self.buffer.extend(int(sizes.sum())) + np.cumsum(sizes) - sizes
        self.starts.frombytes(starts[same_as].tobytes())
        return starts

    def address(self) -> int:
        self.context.allocator.promised = 0
        return self.buffer.array(BYTE).ctypes.data

    def place(self, tensor: int) -> str:
        return self.context.faults.place(self.positions[self._arriving + tensor], self.name).split(", ", 1)[-1]


class Values:
    """Anything msgpack can carry. Python numbers wait here, exact, until the whole field has been seen."""

    def __init__(self, name: str, context: Context) -> None:
        self.name, self.context = name, context
        self.buffer = Buffer(context.allocator)
        self.positions, self.starts, self.lengths = array("q"), array("q"), array("q")
        self._encode = codec.encoder(_simplify)

    def add(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        try:
            packed = list(map(self._encode, values))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            if len(values) == 1:
                problem = f"cannot be sent to a trainer: {error}."
                self.context.faults.sample(positions[0], self.name, problem, f"Or pass --drop {self.name}.")
            else:
                for value, position in zip(values, positions):
                    self.add([value], [position])
            return
        self.starts.extend(self.buffer.append(packed, max(self.context.share_from, 256)))
        self.lengths.extend(map(len, packed))
        self.positions.extend(positions)

    def chunks(self, kept: np.ndarray) -> Iterator[tuple[list[Any], list[int]]]:
        """The kept samples' values again, with their positions."""
        view = self.buffer.array(BYTE).data
        runs, positions, size = [], [], 0
        for at, position in enumerate(self.positions):
            if kept[position]:
                runs.append(view[self.starts[at] : self.starts[at] + self.lengths[at]])
                positions.append(position)
                size += self.lengths[at]
            if runs and (len(runs) == CHUNK_SAMPLES or size > 1 << 20 or at + 1 == len(self.positions)):
                self.context.progress.tick()
                yield codec.decode(b"".join(runs), len(runs)), positions
                runs, positions, size = [], [], 0


class Sparse:
    """Sparse tensors travel as values, and the client joins them."""

    def __init__(self, name: str, context: Context, first: SparseTensor) -> None:
        self.values = Values(name, context)
        self.kind = self._kind_of(first)
        self.shapes, self.entries = array("q"), array("q")

    def add(self, tensors: Sequence[SparseTensor], positions: Sequence[int]) -> None:
        report = partial(self.values.context.faults.sample, field=self.values.name)
        for tensor, position in zip(tensors, positions):
            if (kind := self._kind_of(tensor)) != self.kind:
                report(position, problem=f"is a sparse tensor of kind {kind}, but in other samples {self.kind}.")
                continue
            indices, values = np.asarray(as_array(tensor.indices)), np.asarray(as_array(tensor.values))
            bounds = np.array(tensor.shape[: len(indices)])[:, None]
            if ((indices < 0) | (indices >= bounds)).any():
                report(position, problem=f"has an entry outside its shape {list(tensor.shape)}.")
                continue
            self.values.add([(indices.astype(np.int64), values, list(tensor.shape))], [position])
            self.shapes.extend(tensor.shape)
            self.entries.append(len(values))

    @staticmethod
    def _kind_of(tensor: SparseTensor) -> tuple[str, str, int, int]:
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


class Column:
    """Sorts a field's values into the three kinds above. `settled.py` makes one kind of them."""

    def __init__(self, name: str, context: Context, as_values: bool) -> None:
        self.name, self.context, self._as_values = name, context, as_values
        self.tensors, self.values = Tensors(name, context), Values(name, context)
        self.sparse: Sparse | None = None

    def add(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        kinds = set(map(type, values))
        as_values = self._as_values and kinds != {SparseTensor}
        if as_values or not any(issubclass(kind, _TENSOR_TYPES) for kind in kinds):
            self.values.add(values, positions)
        elif kinds == {LateTensor} or (
            kinds <= {np.ndarray, TensorArray} and all(v.dtype in DTYPE_NAMES for v in values)
        ):
            self.tensors.add(values, positions)
        else:
            self._add_mixed(values, positions)

    def _add_mixed(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        parts: dict[type, tuple[list[Any], list[int]]] = {}
        for value, position in zip(values, positions):
            if isinstance(value, np.ndarray | np.generic) and not _is_time(value):
                value = _plain_array(value)
            is_tensor = isinstance(value, _TENSOR_TYPES) and not _is_time(value)
            part = parts.setdefault(type(value) if is_tensor else object, ([], []))
            part[0].append(value)
            part[1].append(position)
        for kind, part in parts.items():
            if kind is SparseTensor:
                self.sparse = self.sparse or Sparse(self.name, self.context, part[0][0])
                self.sparse.add(*part)
            else:
                (self.tensors if kind in (np.ndarray, LateTensor) else self.values).add(*part)


_TENSOR_TYPES = (np.ndarray, np.number, np.bool_, LateTensor, SparseTensor)
_SUBCLASSED: dict[type, Callable[[Any], Any]] = {kind: kind for kind in (dict, list, tuple, int, float, bytes)}
_SUBCLASSED[str] = str.__str__  # str() would give an enum member's name


def as_list(name: str) -> str:
    return f"To get the values as they are, in a list, pass --rule {name}=list."


def _plain_array(value: Any) -> Any:
    """An array that torch could hold, or else the Python values."""
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()  # its hidden values must not become data
    plain = np.asarray(value)
    if plain.dtype not in DTYPE_NAMES and plain.dtype.kind in "biufc":
        plain = plain.astype(plain.dtype.newbyteorder("="))
    return plain if plain.dtype in DTYPE_NAMES else python_values(plain)


def _is_time(value: Any) -> bool:
    """`tolist` would make dates of some units, and bare integers of others."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM"


def _simplify(value: Any) -> Any:
    if _is_time(value):
        raise TypeError(f"it holds {value.dtype}, which torch has no dtype for; convert it to numbers or strings")
    if type(value) is LateTensor:
        value = as_array(value)
    if isinstance(value, np.ndarray):
        return _plain_array(value)
    if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
        return value.item()
    if type(value) is int:
        raise TypeError("an integer does not fit in 64 bits")
    for kind, convert in _SUBCLASSED.items():
        if isinstance(value, kind):
            return convert(value)
    raise TypeError(f"it holds a {type(value).__name__}")
