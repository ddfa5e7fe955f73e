"""How a store encodes whatever is not an array of numbers: msgpack, with extensions that keep each type.

It extends `graphfeed_protos.values`. Most values need no more than that, and go into a batch as they rest.
"""

import collections
import functools
from typing import Any

import msgpack
import numpy as np

from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES
from graphfeed_protos.values import ARRAY, TUPLE

from .sample_types import Graph, HeteroGraph, OrderedFields, SparseTensor, TensorArray, saved_class_of, standing_for

# Packs hold these numbers, and each type's place in these lists.
_NUMPY, _SCALAR, _NAMED_TUPLE, _COLLECTION, _HUGE_INTEGER, _COMPLEX, _SPARSE, _OWN_CLASS = range(3, 11)
_COLLECTIONS: list[Any] = [HeteroGraph, Graph, OrderedFields, set, frozenset]
_SCALARS = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")]

_BASE_TYPES: dict[type, Any] = {kind: kind for kind in (dict, list, tuple, int, float, bytes)}
_BASE_TYPES[str] = str.__str__  # str() would give an enum member's name


class Encoder:
    """`encode` raises TypeError, ValueError, OverflowError or RecursionError for what it cannot hold."""

    def __init__(self) -> None:
        self.is_plain = True  # nothing so far has needed more than the wire's encoding
        self.encode = self._packer().pack

    def resolve(self, value: Any) -> Any:
        """For a subclass to turn its own types into those of a sample."""
        return value

    def _packer(self) -> msgpack.Packer:
        return msgpack.Packer(default=self._extend, strict_types=True, unicode_errors="surrogatepass")

    def _extend(self, value: Any) -> Any:
        value = self.resolve(value)
        if type(value) is TensorArray:
            return msgpack.ExtType(ARRAY, msgpack.packb([DTYPE_NAMES[value.dtype], value.shape, value.tobytes()]))
        if type(value) is tuple:
            return msgpack.ExtType(TUPLE, self._packer().pack(list(value)))
        if isinstance(value, np.ma.MaskedArray):
            return value.tolist()  # its hidden values must not become data
        if found := _parts_of(value):
            self.is_plain = False
            return msgpack.ExtType(found[0], found[1] if type(found[1]) is bytes else self._packer().pack(found[1]))
        for kind, convert in _BASE_TYPES.items():
            if isinstance(value, kind):
                return self._extend(convert(value)) if kind is tuple else convert(value)
        raise TypeError(f"it holds a {type(value).__name__}")


def decode(data: Any, count: int) -> list[Any]:
    """The `count` values that lie one after the other in the buffer `data`."""
    return _unpack(b"".join([msgpack.Packer().pack_array_header(count), data]))


@functools.cache
def named_tuple(name: str, *fields: str) -> Any:
    """Stands in for the user's class."""
    return type(
        name,
        (collections.namedtuple("Fields", fields, rename=True),),
        {"__slots__": (), "_fields": fields, "saved_class": ""},
    )


def _parts_of(value: Any) -> tuple[int, Any] | None:
    if isinstance(value, np.generic) and value.dtype in _SCALARS:
        return _SCALAR, bytes([_SCALARS.index(value.dtype)]) + value.tobytes()
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        is_raw = not array.dtype.hasobject and array.itemsize
        description = np.lib.format.dtype_to_descr(array.dtype) if array.dtype.kind != "T" else "O"
        items = array.tobytes() if is_raw else array.ravel().tolist()
        return _NUMPY, [description, array.shape, items, isinstance(value, np.generic)]
    if isinstance(value, dict | tuple) and (name := saved_class_of(type(value))):
        own: Any = value
        plain = type(own).__mro__[1](own) if isinstance(own, dict) else _stand_in(own)
        return _OWN_CLASS, [name, plain]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _NAMED_TUPLE, [[type(value).__name__, *value._fields], list(value)]
    if isinstance(value, SparseTensor):
        return _SPARSE, [value.layout, np.asarray(value.indices), np.asarray(value.values), value.shape]
    if type(value) is int:
        return _HUGE_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    if type(value) is complex:
        return _COMPLEX, [value.real, value.imag]
    for number, kind in enumerate(_COLLECTIONS):
        if isinstance(value, kind):
            return _COLLECTION, [number, dict(value) if isinstance(value, dict) else list(value)]
    return None


def _stand_in(value: Any) -> Any:
    return named_tuple(type(value).__name__, *value._fields)(*value)


def _unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_extension, strict_map_key=False, unicode_errors="surrogatepass")


def _extension(code: int, packed: bytes) -> Any:
    if code == _SCALAR:
        return np.frombuffer(packed, _SCALARS[packed[0]], 1, 1)[0]
    if code == _HUGE_INTEGER:
        return int.from_bytes(packed, "little", signed=True)
    parts = _unpack(packed)
    if code == ARRAY:
        return np.frombuffer(parts[2], DTYPES[parts[0]]).reshape(parts[1]).view(TensorArray).copy()
    if code == _NUMPY:
        description, shape, items, is_scalar = parts
        dtype = np.lib.format.descr_to_dtype(description)
        flat = np.frombuffer(items, dtype).copy() if type(items) is bytes else np.empty(len(items), dtype)
        for at, item in enumerate(items if type(items) is list else ()):
            flat[at] = item
        return flat[0] if is_scalar else flat.reshape(shape)
    if code == _NAMED_TUPLE:
        return named_tuple(*parts[0])(*parts[1])
    if code == _OWN_CLASS:
        kind = standing_for(type(parts[1]), parts[0])
        return kind(parts[1]) if issubclass(kind, dict) else kind(*parts[1])
    if code == _COLLECTION:
        return _COLLECTIONS[parts[0]](parts[1])
    return tuple(parts) if code == TUPLE else complex(*parts) if code == _COMPLEX else SparseTensor(*parts)
