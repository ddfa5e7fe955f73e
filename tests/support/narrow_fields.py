"""A field for each form in which values can rest, and samples that have them all."""

from itertools import pairwise

import numpy as np
import torch

from graphfeed_common.narrow import Coded
from graphfeed_protos.dtypes import DTYPE_NAMES


def from_bits(dtype, *bits):
    return np.array(bits, f"u{np.dtype(dtype).itemsize}").view(dtype)


def _many(dtype, first, step=1, *others):
    """More distinct values than a table takes."""
    return np.concatenate([(first + step * np.arange(300)).astype(dtype), *others], dtype=dtype)


_QUIET, _PAYLOAD, _SIGNALLING = 0x7FC00000, 0x7FC00001, 0x7FA00000
# By name: the values that occur, and how they rest.
FIELDS = {
    "mask": (np.array([False, True]), "bit"),
    "one_hot": (np.float32([0, 1]), "bit"),
    "constant": (np.float64([0.1]), "bit"),
    "zeros": (np.float32([0.0, -0.0]), "bit"),
    "nans": (from_bits("float32", _PAYLOAD, _SIGNALLING), "bit"),
    "extremes": (np.int64([-(2**63), 2**63 - 1]), "bit"),
    "complex": (np.complex64([1j, 2]), "bit"),
    "atoms": (np.arange(256), "uint8"),
    "charges": (np.arange(-128, 128, dtype=np.int16), "int8"),
    "counts": (np.float32([0, 1, 255]), "uint8"),
    "signs": (np.float64([-1, 0, 1]), "int8"),
    "ids": (np.int64([-100, 7, 2**40]), "code"),
    "levels": (np.arange(256, dtype=np.float32) / 7, "code"),
    "minus_zero": (np.float32([-0.0, 0, 1]), "code"),
    "half_levels": (np.float16([0.1, 0.2, np.nan]), "code"),
    "tokens": (_many("int64", 65535, -1), "uint16"),
    "labels": (_many("int32", -32768), "int16"),
    "whole": (_many("float32", 65535, -1), "uint16"),
    "halves": (_many("float32", 0.25, 1, np.float32([-0.0, 2**-24, np.inf]), from_bits("float32", _QUIET)), "float16"),
    "brains": (_many("float64", 2.0**100, 0, 2.0 ** np.arange(-120, 120), -(2.0 ** np.arange(120))), "bfloat16"),
    "hashes": (_many("int64", 2**32 - 1, -1), "uint32"),
    "offsets": (_many("int64", -(2**31)), "int32"),
    "singles": (_many("float64", 2.0**-22, 2.0**-8), "float32"),
    "payload": (_many("float32", 0.25, 1, from_bits("float32", _PAYLOAD)), "float32"),
    "signalling": (_many("float32", 0.25, 1, from_bits("float32", _SIGNALLING)), "float32"),
    "subnormal": (_many("float64", 0.25, 1, [2.0**-140]), "float64"),
    "measured": (_many("float64", 0, 1 / 7), "float64"),
    "large": (_many("int64", 2**32), "int64"),
}


def rests_as(data):
    if isinstance(data, Coded):
        return "bit" if data.is_bits else "code"
    return DTYPE_NAMES[data.dtype]


def narrow_samples(count=200, names=FIELDS):
    """The same on every machine. A field has enough elements for a table to pay, and each of its values occurs."""
    rows = [at * 7 % 23 for at in range(count)]
    bounds = 3 * np.cumsum([0, *rows])
    places = np.arange(bounds[-1])
    whole = {name: FIELDS[name][0].take(places + places**2 // 9973, mode="wrap") for name in names}
    return [
        {name: torch.from_numpy(values[start:end].reshape(-1, 3).copy()) for name, values in whole.items()}
        for start, end in pairwise(bounds)
    ]
