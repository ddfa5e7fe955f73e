"""Turns elements as they rest in the store into elements of the batch, a line of output at a time.

Elements that rest as bits have addresses that count bits. A `shift` of 3 turns those into addresses of bytes.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from graphfeed_common.narrow import BFLOAT16, Coded, Flat, narrower_types

from ..native import compiled, copy_bytes
from .cache_lines import LINE, load_vector, repeated, store_vector


class Conversion(NamedTuple):
    source: str  # "unsigned", "signed", "float", "bfloat", or for what is `Coded`, "code" or "bit"
    source_itemsize: int
    itemsize: int
    to_float: bool = False
    stride: int = 1  # it takes every so-manyth element, which makes a row out of one column of [E, stride]


def _between(source: np.dtype, target: np.dtype) -> Conversion:
    kind = "bfloat" if source == BFLOAT16 else {"u": "unsigned", "i": "signed", "f": "float"}[source.kind]
    return Conversion(kind, source.itemsize, target.itemsize, target.kind == "f")


_WIDE = tuple(map(np.dtype, ("int16", "int32", "int64", "float32", "float64")))
# An operation names its conversion by its place here. What needs none is copied as bytes.
CONVERSIONS = tuple(
    dict.fromkeys(
        [
            Conversion("unsigned", 1, 1),
            Conversion("float", 8, 4, to_float=True),
            *(_between(narrow, wide) for wide in _WIDE for narrow in narrower_types(wide)),
            *(Conversion(source, 1, size) for source in ("code", "bit") for size in (1, 2, 4, 8)),
            *(
                Conversion("unsigned", own, size, stride=n)
                for own in (1, 2, 4, 8)
                for size in (4, 8)
                for n in (1, 2, 3)
            ),
        ]
    )
)
COPY = 0
OVERREAD = max(LINE // each.itemsize * each.stride * each.source_itemsize for each in CONVERSIONS)
SCRATCH_BYTES = 2 * OVERREAD + LINE


def find_conversion(data: Flat, target: np.dtype, *, is_index: bool, stride: int) -> int:
    source, found = data.dtype, None
    if isinstance(data, Coded):
        if source == target and not is_index:
            found = Conversion("bit" if data.is_bits else "code", 1, target.itemsize)
    elif is_index:  # it is never negative, whatever type it rests in
        if source.kind in "iu" and target.kind in "iu" and target.itemsize >= 4:
            found = Conversion("unsigned", source.itemsize, target.itemsize, stride=stride)
    elif source == target or (source.kind == "u" and target.kind == "i" and source.itemsize == target.itemsize):
        return COPY
    elif source in narrower_types(target) or (source, target) == (np.float64, np.float32):
        found = _between(source, target)
    if found not in CONVERSIONS:
        raise TypeError(f"the kernel cannot turn {source} into {target}")
    return CONVERSIONS.index(found)


@compiled
def convert(
    conversion: int,
    out: int,
    itemsize: int,
    run: int,
    step: int,
    count: int,
    given: int,
    end: int,
    shift: int,
    scratch: int,
) -> None:
    """Writes `count` elements that lie `step` apart, and up to a line too much.

    `given` is the address of the values that codes stand for, or else what to add to each integer of 4 or 8 bytes.
    It reads too much as well, but never from `end` on: the data's last bytes are read from a copy in `scratch`.
    """
    while count:
        safe = count
        if run + count * step + OVERREAD > end:
            safe = (end - OVERREAD - run) // step
            if safe <= 0:
                copy_bytes(scratch, run >> shift, (end >> shift) - (run >> shift))
                run, safe = (scratch << shift) + run % (1 << shift), count
        convert_lines(conversion, out, run, safe, given)
        out, run, count = out + safe * itemsize, run + safe * step, count - safe


@intrinsic
def convert_lines(_context: Any, conversion: Any, out: Any, run: Any, count: Any, given: Any) -> Any:
    """As `convert`, but reads up to OVERREAD too much. It is one jump, to that conversion's vector loop."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        done = builder.append_basic_block()
        switch = builder.switch(args[0], done)
        for number, each in enumerate(CONVERSIONS):
            switch.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            {"code": _emit_codes, "bit": _emit_bits}.get(each.source, _emit_numbers)(builder, each, *args[1:])
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 5), generate


def _emit_codes(builder: Any, conversion: Conversion, out: Any, run: Any, count: Any, values: Any) -> None:
    itemsize, word = conversion.itemsize, count.type
    with cgutils.for_range_slice(builder, word(0), count, word(8)) as (first, _):
        for at in (builder.add(first, word(lane)) for lane in range(8)):
            code = builder.zext(load_vector(builder, builder.add(run, at), ir.IntType(8)), word)
            value = load_vector(builder, _element(builder, values, code, itemsize), ir.IntType(8 * itemsize))
            store_vector(builder, _element(builder, out, at, itemsize), value)


def _emit_bits(builder: Any, conversion: Conversion, out: Any, run: Any, count: Any, values: Any) -> None:
    itemsize, word = conversion.itemsize, count.type
    lanes = LINE // itemsize
    element, window = ir.IntType(8 * itemsize), ir.IntType(2 * lanes)
    off, on = (
        repeated(builder, load_vector(builder, builder.add(values, word(at)), element), lanes) for at in (0, itemsize)
    )
    skip = builder.zext(builder.trunc(run, ir.IntType(3)), window)
    with cgutils.for_range_slice(builder, word(0), count, word(lanes)) as (at, _):
        bits = builder.lshr(load_vector(builder, builder.lshr(builder.add(run, at), word(3)), window), skip)
        mask = builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))
        store_vector(builder, _element(builder, out, at, itemsize), builder.select(mask, on, off))


def _emit_numbers(builder: Any, conversion: Conversion, out: Any, run: Any, count: Any, increment: Any) -> None:
    source, source_itemsize, itemsize, to_float, stride = conversion
    lanes, word = LINE // itemsize, count.type
    with cgutils.for_range_slice(builder, word(0), count, word(lanes)) as (at, _):
        address = _element(builder, run, at, stride * source_itemsize)
        line = load_vector(builder, address, _integers(source_itemsize, lanes * stride))
        if stride > 1:
            line = builder.shuffle_vector(line, line, _integers(4, lanes)(list(range(0, lanes * stride, stride))))
        if to_float:
            line = _as_floats(builder, line, conversion)
        else:
            widen = (
                builder.trunc if source_itemsize >= itemsize else builder.sext if source == "signed" else builder.zext
            )
            line = widen(line, _integers(itemsize, lanes))
            if itemsize >= 4:  # as wide as an index
                line = builder.add(line, repeated(builder, builder.trunc(increment, line.type.element), lanes))
        store_vector(builder, _element(builder, out, at, itemsize), line)


def _as_floats(builder: Any, line: Any, conversion: Conversion) -> Any:
    source, source_itemsize, lanes = conversion.source, conversion.source_itemsize, line.type.count
    target = _floats(conversion.itemsize, lanes)
    if source in ("unsigned", "signed"):
        return (builder.uitofp if source == "unsigned" else builder.sitofp)(line, target)
    if source_itemsize == 2:
        line, source_itemsize = builder.zext(line, _integers(4, lanes)), 4
        line = builder.shl(line, line.type(16)) if source == "bfloat" else _halves_as_singles(builder, line)
    line = builder.bitcast(line, _floats(source_itemsize, lanes))
    return (builder.fpext if source_itemsize <= conversion.itemsize else builder.fptrunc)(line, target)


def _halves_as_singles(builder: Any, halves: Any) -> Any:
    """In integers. On a CPU without an instruction for it, LLVM would call a library that numba may not have."""
    each, singles = halves.type, _floats(4, halves.type.count)
    magnitude = builder.and_(halves, each(0x7FFF))
    is_finite = builder.icmp_signed("<", magnitude, each(0x7C00))
    bias = builder.select(is_finite, each((127 - 15) << 23), each((255 - 31) << 23))
    normal = builder.add(builder.shl(magnitude, each(13)), bias)
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(magnitude, singles), singles(2.0**-24)), each)
    unsigned = builder.select(builder.icmp_signed("<", magnitude, each(0x400)), subnormal, normal)
    return builder.or_(unsigned, builder.shl(builder.xor(halves, magnitude), each(16)))


def _element(builder: Any, address: Any, at: Any, itemsize: int) -> Any:
    return builder.add(address, builder.mul(at, at.type(itemsize)))


def _integers(itemsize: int, lanes: int) -> Any:
    return ir.VectorType(ir.IntType(8 * itemsize), lanes)


def _floats(itemsize: int, lanes: int) -> Any:
    return ir.VectorType(ir.FloatType() if itemsize == 4 else ir.DoubleType(), lanes)
