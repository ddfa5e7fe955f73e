"""What our numba code is made of: a cached `compiled`, and raw memory access.

Arrays are passed as addresses wherever their dtype would vary, so that each function compiles once.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .compile_cache import cache_on_first_use

_BYTE_POINTER = ir.IntType(8).as_pointer()


def compiled(function: Callable[..., Any]) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    cache_on_first_use(dispatcher)
    return dispatcher


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


@intrinsic
def copy_bytes(_context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointers = [builder.inttoptr(address, _BYTE_POINTER) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def zero_bytes(_context: Any, target: Any, count: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(args[0], _BYTE_POINTER), args[1], 0)

    return types.void(types.int64, types.int64), generate


@intrinsic
def prefetch(_context: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], kind)
        read, into_second_level, data = word(0), word(2), word(1)
        builder.call(function, [builder.inttoptr(args[0], _BYTE_POINTER), read, into_second_level, data])

    return types.void(types.int64), generate


def _loader(bits: int) -> Any:
    @intrinsic
    def load(_context: Any, address: Any, index: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            pointer = builder.gep(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), [args[1]])
            return builder.zext(builder.load(pointer, align=1), ir.IntType(64))

        return types.int64(types.int64, types.int64), generate

    return load


def _storer(bits: int) -> Any:
    @intrinsic
    def store(_context: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
            pointer = builder.gep(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), [args[1]])
            builder.store(builder.trunc(args[2], ir.IntType(bits)), pointer, align=1)

        return types.void(types.int64, types.int64, types.int64), generate

    return store


# load(address, index) reads that unsigned element; store(address, index, value) writes one.
load8, load16, load32, load64 = (_loader(bits) for bits in (8, 16, 32, 64))
store8, store32, store64 = (_storer(bits) for bits in (8, 32, 64))


@compiled
def little_endian(address: int, at: int, width: int) -> int:
    """Of 1, 2, 4 or 8 bytes."""
    if width >= 4:
        return load32(address + at, 0) if width == 4 else load64(address + at, 0)
    return load8(address, at) if width == 1 else load16(address + at, 0)
