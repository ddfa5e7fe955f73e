"""Joins the samples' runs end to end. Nearly all of a graph batch's bytes go through here.

Memory sets the pace, in three ways. Runs lie at random, so each is prefetched well ahead of its copy. They are
short, so each is written as whole lines into a small stage, where the next run overwrites the excess. And writing
a line normally reads it first, so the stage of a large batch is flushed past the cache.
"""

from mmap import PAGESIZE

import numpy as np

from ..native import address_of, compiled, load64, prefetch
from .cache_lines import LINE, copy_line, fill_line, stream_line
from .convert import COPY, OVERREAD, SCRATCH_BYTES, convert, convert_lines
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

_FLUSH_FROM, _PIECE = 768, 2048  # bytes in the stage, and those that a run adds at a time
STAGE_BYTES = _FLUSH_FROM + _PIECE + 2 * LINE
_BYTES_AHEAD, _MOST_RUNS_AHEAD, _LONG_BYTES_AHEAD = 2048, 16, 3072


class Stage:
    """One thread's stage, followed by its scratch memory. `address` is valid while this lives."""

    def __init__(self) -> None:
        # Within one page. Lines that straddle two took up to twice as long for a whole batch on an AMD EPYC.
        self._memory = np.zeros(PAGESIZE + STAGE_BYTES + SCRATCH_BYTES, np.uint8)
        self.address = address_of(self._memory) // PAGESIZE * PAGESIZE + PAGESIZE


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
    kind, conversion, end, shift = operation[KIND], operation[CONVERSION], operation[SOURCE_END], operation[SHIFT]
    starts, lengths = _column(gathered, operation[START]), _column(gathered, operation[LENGTH])
    # The bytes of an element in the batch and in the store. What is only copied is counted in bytes.
    is_copy = conversion == COPY and kind != BATCH
    wide, narrow = (1, 1) if is_copy else (operation[ITEMSIZE], operation[SOURCE_ITEMSIZE])
    step, stored = narrow * operation[STRIDE], 0 if kind == BATCH else members
    per_length = operation[LENGTH + 1] * operation[WIDTH] * (operation[ITEMSIZE] // wide)
    per_start, per_piece = operation[START + 1] * operation[SOURCE_ITEMSIZE], _PIECE // wide
    lead = _runs_ahead(lengths, stored, per_length * step, shift)
    longest, staged = per_piece if lead else 0, 0  # of the runs that go in one step
    for row in range(operation[ROWS]):
        nodes = _column(gathered, operation[OTHER_NODES] if row % operation[ENDS] else operation[FIRST_NODES])
        # A sample's rows rest one after another, or else interleaved.
        first, rows_before = (operation[SOURCE], row) if step == narrow else (operation[SOURCE] + row * narrow, 0)
        given, counts_nodes = operation[VALUES], -1 if kind == INDEX else 0
        ahead = cursor = cursor_end = 0
        wanted = _LONG_BYTES_AHEAD << shift
        for member in range(-lead, stored):
            if lead and member + lead < stored:
                size = load64(lengths, member + lead) * per_length * step
                run = first + load64(starts, member + lead) * per_start + rows_before * size
                _prefetch(run >> shift, min(size >> shift, _BYTES_AHEAD))
            if member < 0:
                continue
            left = load64(lengths, member) * per_length
            run = first + load64(starts, member) * per_start + rows_before * left * step
            while left > longest or (left and run + left * step + OVERREAD > end):
                count = min(left, per_piece // 2)
                # Among long runs a cursor keeps its distance, also from the end of one into the next.
                wanted = 0 if lead else wanted + count * step
                while wanted > 0 and (cursor < cursor_end or ahead < stored):
                    if cursor < cursor_end:
                        prefetch(cursor >> shift)
                        cursor, wanted = cursor + (LINE << shift), wanted - (LINE << shift)
                    else:
                        size = load64(lengths, ahead) * per_length * step
                        cursor = first + load64(starts, ahead) * per_start + rows_before * size
                        cursor, cursor_end, ahead = cursor & -(LINE << shift), cursor + size, ahead + 1
                        wanted += LINE << shift
                if run + count * step + OVERREAD <= end:  # nearly always, and it spares a call
                    convert_lines(conversion, stage + staged, run, count, given)
                else:
                    convert(conversion, stage + staged, wide, run, step, count, given, end, shift, scratch)
                run, left = run + count * step, left - count
                out, staged = _flush_if_full(out, stage, staged + count * wide, streams)
            convert_lines(conversion, stage + staged, run, left, given)
            out, staged = _flush_if_full(out, stage, staged + left * wide, streams)
            given += load64(nodes, member) & counts_nodes
        for member in range(stored, members if kind == BLOBS else graphs):
            number = member if kind == BATCH else given & counts_nodes
            word = number if wide == 8 else number | number << 32
            out, staged = _fill(out, stage, staged, load64(lengths, member) * per_length * wide, word, streams)
            given += load64(nodes, member) & counts_nodes
    fill_line(stage + staged, 0)
    _flush(out, stage, staged, streams)


@compiled
def _fill(out: int, stage: int, staged: int, size: int, word: int, streams: bool) -> tuple[int, int]:
    for done in range(0, size, _PIECE):
        count = min(size - done, _PIECE)
        for at in range(staged, staged + count, LINE):
            fill_line(stage + at, word)
        out, staged = _flush_if_full(out, stage, staged + count, streams)
    return out, staged


@compiled
def _column(gathered: np.ndarray, column: int) -> int:
    return int(np.int64(gathered.ctypes.data)) + column * gathered.strides[0]


@compiled
def _runs_ahead(lengths: int, members: int, per_length: int, shift: int) -> int:
    """So many that about `_BYTES_AHEAD` are on their way, to judge by the first. 0 if they are long."""
    seen, total = min(members, 16), 0
    for member in range(seen):
        total += (load64(lengths, member) * per_length >> shift) + LINE
    return 0 if 2 * total > seen * _BYTES_AHEAD else min(seen * _BYTES_AHEAD // max(total, 1) + 1, _MOST_RUNS_AHEAD)


@compiled
def _prefetch(start: int, size: int) -> None:
    """The first and last lines apart, so that a short run takes no loop, whose end would be mispredicted."""
    prefetch(start)
    for at in range(start + LINE, start + size - 1, LINE):
        prefetch(at)
    prefetch(start + size - 1)


@compiled
def _flush_if_full(out: int, stage: int, staged: int, streams: bool) -> tuple[int, int]:
    if staged >= _FLUSH_FROM:
        whole = staged & -LINE
        _flush(out, stage, whole, streams)
        copy_line(stage, stage + whole)
        out, staged = out + whole, staged - whole
    return out, staged


@compiled
def _flush(out: int, stage: int, size: int, streams: bool) -> None:
    if streams:
        for at in range(0, size, LINE):
            stream_line(out + at, stage + at)
    else:
        for at in range(0, size, LINE):
            prefetch(out + at + _PIECE)
            copy_line(out + at, stage + at)
