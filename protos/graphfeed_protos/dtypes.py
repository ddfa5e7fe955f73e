"""Every torch dtype, by name, as numpy holds it."""

import numpy as np

_NATIVE = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
# numpy lacks these. A record of one integer keeps the bits, and its field's name says what they mean.
_OPAQUE = {
    "bfloat16": "<i2",
    "complex32": "<i4",
    "float8_e4m3fn": "u1",
    "float8_e4m3fnuz": "u1",
    "float8_e5m2": "u1",
    "float8_e5m2fnuz": "u1",
    "float8_e8m0fnu": "u1",
    "float4_e2m1fn_x2": "u1",
}

DTYPES: dict[str, np.dtype] = {name: np.dtype(name) for name in _NATIVE}
DTYPES.update({name: np.dtype([(name, bits)]) for name, bits in _OPAQUE.items()})
DTYPE_NAMES: dict[np.dtype, str] = {dtype: name for name, dtype in DTYPES.items()}


def carrier(name: str) -> np.dtype:
    """The plain numpy dtype through which torch reads or writes this dtype's bits."""
    return np.dtype(_OPAQUE.get(name, name))
