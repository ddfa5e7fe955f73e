"""Instructions that move one 64-byte line at a time. LLVM picks the widest registers that the CPU has."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

LINE = 64
_WORDS = ir.VectorType(ir.IntType(64), LINE // 8)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, line: Any, align: int = 1) -> Any:
    return builder.store(line, builder.inttoptr(address, _WORDS.as_pointer()), align=align)


def _repeated(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_WORDS(ir.Undefined), word, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _WORDS.count)(None))


@intrinsic
def copy_line(_context: Any, target: Any, source: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        _store(builder, args[0], _load(builder, args[1], _WORDS))

    return types.void(types.int64, types.int64), generate


@intrinsic
def stream_line(_context: Any, target: Any, source: Any) -> Any:
    """Past the cache, so the target, which must be aligned, is not read first. Needs a `fence` afterwards."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        store = _store(builder, args[0], _load(builder, args[1], _WORDS), LINE)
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
        _store(builder, args[0], _repeated(builder, args[1]))

    return types.void(types.int64, types.int64), generate


def _widener(bits: int) -> Any:
    @intrinsic
    def widen(_context: Any, target: Any, source: Any, increment: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
            narrow = _load(builder, args[1], ir.VectorType(ir.IntType(bits), _WORDS.count))
            _store(builder, args[0], builder.add(builder.zext(narrow, _WORDS), _repeated(builder, args[2])))

        return types.void(types.int64, types.int64, types.int64), generate

    return widen


# Eight unsigned integers become a line of int64, each plus the increment.
widen_line8, widen_line16 = _widener(8), _widener(16)
