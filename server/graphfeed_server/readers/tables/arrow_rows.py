"""Turns Arrow's columns into samples. Tensors are views of Arrow's buffers. Importing this module needs pyarrow."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..chunks import JoinedTensors, Table
from ..samples import TensorArray

_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_PANDAS_INDEX = "__index_level_0__"  # an index that has no name


def samples_of(batch: pa.RecordBatch) -> Table:
    kept = [at for at, field in enumerate(batch.schema) if not _is_row_number(field)]
    names = [batch.schema.field(at).name for at in kept]
    return _table(names, [_values(batch.column(at), as_tensors=True) for at in kept], batch.num_rows)


def _is_row_number(field: pa.Field) -> bool:
    """pandas saves it only once rows have been filtered or shuffled, so some files of a glob may lack it."""
    return field.name == _PANDAS_INDEX and pa.types.is_integer(field.type)


def _table(names: list[str], columns: list[Any], count: int) -> Table:
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise LoadError(f"two columns are named {printable(twice)}.\nRename one, and save the file again.")
    return Table(dict(zip(names, columns)), count)


def _values(array: pa.Array, *, as_tensors: bool) -> Any:
    """One for each item. A Python list holds no tensors, because the store would make a field of each."""
    array = _decoded(array)
    if pa.types.is_floating(array.type):
        return _numbers(array).tolist()
    if pa.types.is_decimal(array.type):
        return [None if value is None else int(value) for value in array.to_pylist()]
    if pa.types.is_struct(array.type):
        columns = [_values(child, as_tensors=as_tensors) for child in array.flatten()]
        table = _table([field.name for field in array.type], columns, len(array))
        return table if as_tensors and not array.null_count else _with_nones(list(table), array)
    if _is_list(array.type):
        return (_tensors(array) if as_tensors else None) or _lists(array)
    if isinstance(array.type, pa.FixedShapeTensorType):
        return _fixed_shape_tensors(array, as_tensors=as_tensors)
    return array.to_pylist()


def _decoded(array: pa.Array) -> pa.Array:
    """In a type that a sample can hold. Whole decimals stay, since they are often ids too large for a float."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.FixedShapeTensorType):
        return _decoded(array.storage)
    if pa.types.is_dictionary(kind):
        return _decoded(array.dictionary_decode())
    if pa.types.is_run_end_encoded(kind):
        return _decoded(pc.run_end_decode(array))
    if pa.types.is_decimal(kind) and kind.scale > 0:
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast may miss the nearest float
    if pa.types.is_duration(kind):
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), float(_IN_A_SECOND[kind.unit]))
    if pa.types.is_date(kind) or pa.types.is_time(kind) or pa.types.is_timestamp(kind):
        return array.cast(pa.string())
    return array


def _is_list(kind: pa.DataType) -> bool:
    """A map, and the rare list view, are left to pyarrow's own conversion."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def _lists(array: pa.Array) -> list[Any]:
    items = _values(array.flatten(), as_tensors=False)
    return _with_nones([items[start:end] for start, end in pairwise(_bounds(_lengths(array)).tolist())], array)


def _tensors(array: pa.Array) -> list[Any] | JoinedTensors | None:
    """None unless the lists hold numbers. A row that is ragged, or has a null that cannot be NaN, stays a list."""
    items, starts = array, np.arange(len(array) + 1)  # where each row's items start, at the level that is reached
    dims: list[np.ndarray] = []
    is_odd = np.zeros(len(array), bool)
    known_rank = 0  # a row that is empty above this level does not show the sizes down to it
    while _is_list(items.type):
        lengths, counts = _lengths(items), np.diff(starts)
        if pa.types.is_fixed_size_list(items.type):
            sizes = np.full(len(array), items.type.list_size)
        else:
            sizes, known_rank = np.append(lengths, 0)[starts[:-1]] * (counts > 0), len(dims)
        is_odd[_rows_with((lengths != np.repeat(sizes, counts)) | _nulls(items), starts)] = True
        dims.append(sizes)
        items, starts = _decoded(items.flatten()), _bounds(lengths)[starts]
    if not (pa.types.is_integer(items.type) or pa.types.is_floating(items.type) or pa.types.is_boolean(items.type)):
        return None
    if items.null_count and not pa.types.is_floating(items.type):
        is_odd[_rows_with(_nulls(items), starts)] = True

    sizes, flat = np.where(is_odd, 0, dims), _numbers(items)
    if not is_odd.any() and sizes[:known_rank].all():
        return JoinedTensors(flat, sizes.T)
    shapes: list[Sequence[int]] = list(zip(*sizes.tolist()))
    for row in np.flatnonzero(~sizes[:known_rank].all(0)).tolist():
        shapes[row] = shapes[row][: shapes[row].index(0) + 1]  # as torch.tensor([]), which torch.cat joins to any shape
    tensors = list(map(TensorArray, shapes, repeat(flat.dtype), repeat(flat), (starts * flat.itemsize).tolist()))
    if len(odd := np.flatnonzero(is_odd)):
        for row, value in zip(odd.tolist(), _lists(array.take(odd))):
            tensors[row] = value
    return tensors


def _fixed_shape_tensors(array: pa.Array, *, as_tensors: bool) -> list[Any]:
    shape, order = array.type.shape, array.type.permutation or list(range(len(array.type.shape)))
    if np.argsort(order).tolist() != order:  # from_numpy_ndarray saves the inverse of what Arrow specifies
        raise LoadError(
            f"a column's tensors have their dimensions permuted as {order}, which writers mean in two ways.\n"
            "Pass the array through numpy.ascontiguousarray, and save the file again."
        )

    def shaped(flat: Any) -> Any:
        if type(flat) is TensorArray:
            return flat.reshape(shape).transpose(order)
        return None if flat is None else np.array(flat, object).reshape(shape).transpose(order).tolist()

    return list(map(shaped, _values(array.storage, as_tensors=as_tensors)))


def _numbers(array: pa.Array) -> np.ndarray:
    """A null is 0, or among floats NaN, which pandas saves as one. `to_numpy` would import pandas, which is slow."""
    kind = array.type
    if pa.types.is_boolean(kind):
        return _numbers(array.cast(pa.uint8())).view(bool)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype = np.dtype(f"{letter}{kind.bit_width // 8}")
    if not len(array):  # it may have no buffer
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    return np.where(_nulls(array), dtype.type("nan" if letter == "f" else 0), values) if array.null_count else values


def _lengths(lists: pa.Array) -> np.ndarray:
    """0 for a null, whose items `flatten` leaves out."""
    return _numbers(pc.list_value_length(lists))


def _bounds(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _nulls(array: pa.Array) -> np.ndarray:
    return _numbers(array.is_null()) if array.null_count else np.zeros(len(array), bool)


def _rows_with(marked_items: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return starts.searchsorted(np.flatnonzero(marked_items), "right") - 1


def _with_nones(values: list[Any], array: pa.Array) -> list[Any]:
    for at in np.flatnonzero(_nulls(array)).tolist():
        values[at] = None
    return values
