"""Joins the samples' runs end to end. Nearly all of a graph batch's bytes go through here.

Memory sets the pace, in three ways. Runs lie at random, so a cursor prefetches well ahead of the copy. They are
short, so each is written as whole lines into a small stage, where the next run overwrites the excess. And writing
a line normally reads it first, so the stage of a large batch is flushed past the cache.
"""

import numpy as np

from ..native import compiled, prefetch
from .cache_lines import LINE, copy_line, fill_line, stream_line
from .convert import COPY, OVERREAD, convert, convert_lines
from .operations import (
    BATCH,
    BLOBS,
    CONVERSION,
    ENDS,
    FIRST_NODES,
    INDEX,
    ITEMSIZE,
    KIND,
    LENGTH,
    OTHER_NODES,
    ROWS,
    SHIFT,
    SOURCE,
    SOURCE_END,
    SOURCE_ITEMSIZE,
    START,
    STRIDE,
    VALUES,
    WIDTH,
)

_PIECE = 1024
STAGE_BYTES = 2 * _PIECE + 2 * LINE
_LINES_AHEAD = 48


@compiled
def join(
    operation: np.ndarray,
    gathered: np.ndarray,
    members: int,
    graphs: int,
    out: int,
    stage: int,
    scratch: int,
    streams: bool,
) -> None:
    """Graphs from `members` on are filler: zeros, and edges that loop on their graph's first node."""
    kind, conversion, source, end = operation[KIND], operation[CONVERSION], operation[SOURCE], operation[SOURCE_END]
    starts, lengths = operation[START], operation[LENGTH]
    # The bytes of an element in the batch and in the store. What is only copied is counted in bytes.
    is_copy = conversion == COPY and kind != BATCH
    wide, narrow = (1, 1) if is_copy else (operation[ITEMSIZE], operation[SOURCE_ITEMSIZE])
    step, stored = narrow * operation[STRIDE], 0 if kind == BATCH else members
    per_length = operation[LENGTH + 1] * operation[WIDTH] * (operation[ITEMSIZE] // wide)
    per_start, per_piece = operation[START + 1] * operation[SOURCE_ITEMSIZE], _PIECE // wide
    values, shift, staged = operation[VALUES], operation[SHIFT], 0
    for row in range(operation[ROWS]):
        nodes = operation[OTHER_NODES] if row % operation[ENDS] else operation[FIRST_NODES]
        # A sample's rows rest one after another, or else interleaved.
        first, rows_before = (source, row) if step == narrow else (source + row * narrow, 0)
        increment = ahead = cursor = cursor_end = 0
        wanted = _LINES_AHEAD * LINE
        for member in range(members if kind == BLOBS else graphs):
            left = gathered[lengths, member] * per_length
            run = first + gathered[starts, member] * per_start + rows_before * left * step
            wanted += LINE
            while left:
                count = min(left, per_piece)
                if member < stored:
                    wanted += count * step >> shift
                    while wanted > 0:
                        if cursor < cursor_end:
                            prefetch(cursor)
                            cursor, wanted = cursor + LINE, wanted - LINE
                        elif ahead < members:
                            size = gathered[lengths, ahead] * per_length * step
                            cursor = first + gathered[starts, ahead] * per_start + rows_before * size
                            cursor, cursor_end, ahead = cursor >> shift & -LINE, cursor + size >> shift, ahead + 1
                        else:
                            break
                    if run + count * step + OVERREAD <= end:  # nearly always, and it spares a call
                        convert_lines(conversion, stage + staged, run, count, values + increment)
                    else:
                        convert(
                            conversion, stage + staged, wide, run, step, count, values + increment, end, shift, scratch
                        )
                else:
                    for at in range(staged, staged + count * wide, LINE):
                        fill_line(stage + at, increment if wide == 8 else increment | increment << 32)
                run, left, staged = run + count * step, left - count, staged + count * wide
                if staged >= _PIECE:
                    whole = staged & -LINE
                    _flush(out, stage, whole, streams)
                    copy_line(stage, stage + whole)
                    out, staged = out + whole, staged - whole
            increment += 1 if kind == BATCH else gathered[nodes, member] if kind == INDEX else 0
    fill_line(stage + staged, 0)
    _flush(out, stage, staged, streams)


@compiled
def _flush(out: int, stage: int, size: int, streams: bool) -> None:
    if streams:
        for at in range(0, size, LINE):
            stream_line(out + at, stage + at)
    else:
        for at in range(0, size, LINE):
            prefetch(out + at + 2 * _PIECE)
            copy_line(out + at, stage + at)
