"""Joins the samples' runs end to end. Nearly all of a graph batch's bytes go through here.

Memory sets the pace, in three ways. Runs lie at random, so a cursor prefetches well ahead of the copy. They are
short, so each is written as whole lines into a small stage, where the next run overwrites the excess. And writing
a line normally reads it first, so the stage of a large batch is flushed past the cache.
"""

import numpy as np

from ..native import compiled, copy_bytes, load8, load16, load32, load64, prefetch, store32, store64, zero_bytes
from .cache_lines import LINE, copy_line, fill_line, stream_line, widen_line8, widen_line16
from .operations import (
    BATCH,
    BLOBS,
    FIRST_NODES,
    INDEX,
    ITEMSIZE,
    KIND,
    LENGTH,
    OTHER_NODES,
    ROWS,
    SOURCE,
    SOURCE_ITEMSIZE,
    START,
    WIDTH,
)

_PIECE = 1024
STAGE_BYTES = 2 * _PIECE + 2 * LINE
_LINES_AHEAD = 48
_PAGE = 4096


@compiled
def join(
    operation: np.ndarray, columns: np.ndarray, members: int, graphs: int, out: int, stage: int, streams: bool
) -> None:
    """Graphs from `members` on are filler: zeros, and edges that loop on their graph's first node."""
    kind, source, rows = operation[KIND], operation[SOURCE], max(operation[ROWS], 1)
    starts, lengths = operation[START], operation[LENGTH]
    # Only an index changes its width. All else is moved as bytes.
    wide = operation[ITEMSIZE] if kind in (INDEX, BATCH) else 1
    narrow = 0 if kind == BATCH else operation[SOURCE_ITEMSIZE] if kind == INDEX else 1
    per_length = operation[LENGTH + 1] * (1 if kind == BATCH else operation[WIDTH]) * (operation[ITEMSIZE] // wide)
    per_start, per_piece = operation[START + 1] * operation[SOURCE_ITEMSIZE], _PIECE // wide
    staged = 0
    for row in range(rows):
        nodes = operation[OTHER_NODES] if row else operation[FIRST_NODES]
        increment = ahead = cursor = cursor_end = 0
        wanted = _LINES_AHEAD * LINE
        for member in range(members if kind == BLOBS else graphs):
            left = columns[lengths, member] * per_length
            run = source + columns[starts, member] * per_start + row * left * narrow
            step = narrow if member < members else 0
            wanted += LINE
            while left:
                count = min(left, per_piece)
                wanted += count * step
                while wanted > 0 and narrow:
                    if cursor < cursor_end:
                        prefetch(cursor)
                        cursor, wanted = cursor + LINE, wanted - LINE
                    elif ahead < members:
                        size = columns[lengths, ahead] * per_length * narrow
                        cursor = source + columns[starts, ahead] * per_start + row * size
                        cursor, cursor_end, ahead = cursor & -LINE, cursor + size, ahead + 1
                    else:
                        break
                _convert(stage + staged, wide, run, step, count, increment)
                run, left, staged = run + count * step, left - count, staged + count * wide
                if staged >= _PIECE:
                    whole = staged & -LINE
                    _flush(out, stage, whole, streams)
                    copy_line(stage, stage + whole)
                    out, staged = out + whole, staged - whole
            increment += 1 if kind == BATCH else columns[nodes, member] if kind == INDEX else 0
    fill_line(stage + staged, 0)
    _flush(out, stage, staged, streams)


@compiled
def _convert(out: int, wide: int, run: int, narrow: int, count: int, increment: int) -> None:
    """May write up to a line too much. It reads too much only within the page where the run ends."""
    size = count * wide
    can_overread = (run + count * narrow - 1) & (_PAGE - 1) < _PAGE - LINE
    if wide == 1 and narrow and can_overread:
        for at in range(0, size, LINE):
            copy_line(out + at, run + at)
    elif wide == 8 and narrow == 1 and can_overread:
        for at in range(0, count, 8):
            widen_line8(out + 8 * at, run + at, increment)
    elif wide == 8 and narrow == 2 and can_overread:
        for at in range(0, count, 8):
            widen_line16(out + 8 * at, run + 2 * at, increment)
    elif wide == 8 and not narrow:
        for at in range(0, size, LINE):
            fill_line(out + at, increment)
    else:
        _convert_exactly(out, wide, run, narrow, count, increment)


@compiled
def _convert_exactly(out: int, wide: int, run: int, narrow: int, count: int, increment: int) -> None:
    if wide == 1 and narrow:
        copy_bytes(out, run, count)
    elif wide == 1:
        zero_bytes(out, count)
    elif wide == 8:
        for at in range(count):
            store64(out, at, _load(run, at, narrow) + increment)
    else:
        for at in range(count):
            store32(out, at, _load(run, at, narrow) + increment)


@compiled
def _load(run: int, at: int, itemsize: int) -> int:
    if itemsize >= 4:
        return load32(run, at) if itemsize == 4 else load64(run, at)
    if itemsize:
        return load8(run, at) if itemsize == 1 else load16(run, at)
    return 0


@compiled
def _flush(out: int, stage: int, size: int, streams: bool) -> None:
    if streams:
        for at in range(0, size, LINE):
            stream_line(out + at, stage + at)
    else:
        for at in range(0, size, LINE):
            prefetch(out + at + 2 * _PIECE)
            copy_line(out + at, stage + at)
