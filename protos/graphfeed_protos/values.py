"""The values of `list` fields: msgpack, with extensions that keep arrays and tuples what they are."""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from .dtypes import DTYPE_NAMES, DTYPES

ARRAY, TUPLE = 1, 2


def encoder(simplify: Callable[[Any], Any]) -> Callable[[Any], bytes]:
    """`simplify` gets each value of an unknown type, and returns a known one or raises TypeError."""

    def new_packer() -> msgpack.Packer:
        return msgpack.Packer(default=extend, strict_types=True, unicode_errors="surrogatepass")

    def extend(value: Any) -> Any:
        if type(value) not in (tuple, np.ndarray) or getattr(value, "dtype", DTYPES["bool"]) not in DTYPE_NAMES:
            value = simplify(value)
        if type(value) is tuple:
            return msgpack.ExtType(TUPLE, new_packer().pack(list(value)))
        if type(value) is np.ndarray:
            return msgpack.ExtType(ARRAY, msgpack.packb([DTYPE_NAMES[value.dtype], value.shape, value.tobytes()]))
        return value

    return new_packer().pack


def decode(data: Any, count: int, convert: Callable[[np.ndarray], Any] = lambda array: array) -> list[Any]:
    """The `count` values that lie one after the other in the buffer `data`."""

    def unpack(packed: bytes) -> Any:
        return msgpack.unpackb(packed, ext_hook=extension, strict_map_key=False, unicode_errors="surrogatepass")

    def extension(code: int, packed: bytes) -> Any:
        if code == TUPLE:
            return tuple(unpack(packed))
        dtype, shape, raw = msgpack.unpackb(packed)
        return convert(np.frombuffer(raw, DTYPES[dtype]).reshape(shape).copy())

    return unpack(b"".join([msgpack.Packer().pack_array_header(count), data]))
