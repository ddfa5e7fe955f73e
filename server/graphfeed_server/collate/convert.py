"""Turns elements as they rest in the store into elements of the batch, a line of output at a time."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ..native import compiled, copy_bytes
from .cache_lines import LINE, load_vector, repeated, store_vector


class Conversion(NamedTuple):
    source_itemsize: int
    itemsize: int
    stride: int = 1  # it takes every so-manyth element, which makes a row out of one column of [E, stride]
    is_float: bool = False


# An operation names its conversion by its place here. What needs none is copied as bytes.
CONVERSIONS = (
    Conversion(1, 1),
    Conversion(1, 2),
    Conversion(8, 4, is_float=True),
    *(Conversion(source, size, stride) for source in (1, 2, 4, 8) for size in (4, 8) for stride in (1, 2, 3)),
)
COPY = 0
OVERREAD = max(LINE // each.itemsize * each.stride * each.source_itemsize for each in CONVERSIONS)
SCRATCH_BYTES = 2 * OVERREAD + LINE


def find_conversion(source: np.dtype, target: np.dtype, *, is_index: bool, stride: int) -> int:
    """Integers are zero-extended, so only an index, which is never negative, may rest in a signed type."""
    if source == target and not is_index:
        return COPY
    is_float = (source, target) == (np.float64, np.float32)
    is_integer = source.kind in ("iu" if is_index else "u") and target.kind in "iu"
    conversion = Conversion(source.itemsize, target.itemsize, stride, is_float)
    if is_integer and not is_index and source.itemsize == target.itemsize:
        return COPY
    if not (is_float or is_integer) or conversion not in CONVERSIONS or (is_index and target.itemsize < 4):
        raise TypeError(f"the kernel cannot turn {source} into {target}")
    return CONVERSIONS.index(conversion)


@compiled
def convert(
    conversion: int, out: int, itemsize: int, run: int, step: int, count: int, increment: int, end: int, scratch: int
) -> None:
    """Writes `count` elements that lie `step` bytes apart, each plus the increment, and up to a line too much.

    It reads too much as well, but never from `end` on: the data's last bytes are read from a copy in `scratch`.
    """
    while count:
        safe = count
        if run + count * step + OVERREAD > end:
            safe = (end - OVERREAD - run) // step
            if safe <= 0:
                copy_bytes(scratch, run, end - run)
                run, safe = scratch, count
        convert_lines(conversion, out, run, safe, increment)
        out, run, count = out + safe * itemsize, run + safe * step, count - safe


@intrinsic
def convert_lines(_context: Any, conversion: Any, out: Any, run: Any, count: Any, increment: Any) -> Any:
    """As `convert`, but reads up to OVERREAD bytes too much. It is one jump, to that conversion's vector loop."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(args[0], done)
        for number, each in enumerate(CONVERSIONS):
            switch.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            _emit_loop(builder, each, *args[1:])
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 5), generate


def _emit_loop(builder: Any, conversion: Conversion, out: Any, run: Any, count: Any, increment: Any) -> None:
    source_itemsize, itemsize, stride, is_float = conversion
    lanes, word = LINE // itemsize, count.type
    source = ir.DoubleType() if is_float else ir.IntType(8 * source_itemsize)
    line_type = ir.VectorType(ir.FloatType() if is_float else ir.IntType(8 * itemsize), lanes)
    with cgutils.for_range_slice(builder, word(0), count, word(lanes)) as (at, _):
        address = builder.add(run, builder.mul(at, word(stride * source_itemsize)))
        line = load_vector(builder, address, ir.VectorType(source, lanes * stride))
        if stride > 1:
            picks = ir.VectorType(ir.IntType(32), lanes)(list(range(0, lanes * stride, stride)))
            line = builder.shuffle_vector(line, line, picks)
        if is_float:
            line = builder.fptrunc(line, line_type)
        else:
            line = (builder.zext if source_itemsize < itemsize else builder.trunc)(line, line_type)
        if itemsize >= 4 and not is_float:  # as wide as an index
            line = builder.add(line, repeated(builder, builder.trunc(increment, line_type.element), lanes))
        store_vector(builder, builder.add(out, builder.mul(at, word(itemsize))), line)
