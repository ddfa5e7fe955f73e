"""Instructions that move one 64-byte line at a time. LLVM picks the widest registers that the CPU has."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

LINE = 64
_WORDS = ir.VectorType(ir.IntType(64), LINE // 8)


def load_vector(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def store_vector(builder: Any, address: Any, line: Any, align: int = 1) -> Any:
    return builder.store(line, builder.inttoptr(address, line.type.as_pointer()), align=align)


def repeated(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def copy_line(_context: Any, target: Any, source: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        store_vector(builder, args[0], load_vector(builder, args[1], _WORDS))

    return types.void(types.int64, types.int64), generate


@intrinsic
def stream_line(_context: Any, target: Any, source: Any) -> Any:
    """Past the cache, so the target, which must be aligned, is not read first. Needs a `fence` afterwards."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        store = store_vector(builder, args[0], load_vector(builder, args[1], _WORDS), LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def fence(_context: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def fill_line(_context: Any, target: Any, word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        store_vector(builder, args[0], repeated(builder, args[1], _WORDS.count))

    return types.void(types.int64, types.int64), generate
