"""Checks and rewrites a pickle's opcodes before the C unpickler sees them.

The check refuses what would crash or hang the unpickler: absurd lengths and memo indices, deep nesting, and
references that multiply. The rewrite keeps memory flat. It drops the memo entries that are never read
(1.4 kB a sample), reuses the others after their last read, and can swap the outermost list for a sink.
"""

import pickletools
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from graphfeed_protos.errors import LoadError

from ... import memory
from ...limits import MAX_NESTING
from ...native import address_of, compiled, copy_bytes, little_endian, load8
from ..samples import FEW_PARTS, damaged
from .file_image import BLOCK_BYTES, FileImage

SINK_GLOBAL = ("graphfeed", "sink")
_MAX_DEPTH = 4 * MAX_NESTING  # an object takes about four levels of a pickle
_FREE_ITEMS, _ITEMS_PER_BYTE = 2.0**24, 1000.0
_PIECE_BYTES = 128 << 10
_CHECK_BYTES = 512 << 10
_SMALL_MEMO = 1 << 16

# What an opcode does. One bit each, because numba's `in` is slow.
_INVALID = 0
_BUILD, _FILL, _MARK, _PUT, _GET, _POP, _DUP, _SKIP, _STOP = (1 << bit for bit in range(9))
# How its argument ends: after so many bytes if not negative, or else
_LINE, _TWO_LINES, _COUNT1, _COUNT4, _COUNT8 = -1, -2, -3, -4, -5
_TO_MARK = -1
# Why a scan returned.
_DONE, _NEEDS_BYTES, _NEEDS_STACK, _NEEDS_MEMO, _BROKEN, _TOO_DEEP, _TOO_BIG = range(7)
# A scan's state.
_AT, _HEIGHT, _MARKS, _PUTS, _FIRST, _REBUILT, _LENGTH, _FIRST_CODE = range(8)
# A rewrite's state, after _AT and _PUTS.
_LITERAL, _FREE, _SLOTS = 1, 2, 4
_LONG_BINPUT, _LONG_BINGET, _EMPTY_LIST = ord("r"), ord("j"), ord("]")


def _opcode_table() -> np.ndarray:
    """For each opcode: its action, its argument, and how many stack items it takes."""
    actions = {
        **dict.fromkeys(["APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"], _FILL),
        **dict.fromkeys(["PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"], _PUT),
        **dict.fromkeys(["GET", "BINGET", "LONG_BINGET"], _GET),
        **dict.fromkeys(["EXT1", "EXT2", "EXT4", "NEXT_BUFFER"], _INVALID),
        **dict.fromkeys(["POP", "POP_MARK"], _POP),
        **dict.fromkeys(["PROTO", "FRAME"], _SKIP),
        **{"DUP": _DUP, "MARK": _MARK, "STOP": _STOP},
    }
    endings = {
        pickletools.UP_TO_NEWLINE: _LINE,
        pickletools.TAKEN_FROM_ARGUMENT1: _COUNT1,
        pickletools.TAKEN_FROM_ARGUMENT4: _COUNT4,
        pickletools.TAKEN_FROM_ARGUMENT4U: _COUNT4,
        pickletools.TAKEN_FROM_ARGUMENT8U: _COUNT8,
    }
    table = np.zeros((256, 3), np.int64)
    for opcode in pickletools.opcodes:
        action = actions.get(opcode.name, _BUILD)
        argument = endings.get(opcode.arg.n, opcode.arg.n) if opcode.arg else 0
        takes = len(opcode.stack_before) - (action == _FILL) if action in (_BUILD, _FILL, _POP) else 0
        table[ord(opcode.code)] = (
            action,
            _TWO_LINES if opcode.name in ("GLOBAL", "INST") else argument,
            _TO_MARK if pickletools.markobject in opcode.stack_before else takes,
        )
    return table


_OPCODES = _opcode_table()


class PickleScanner:
    """`scan`, then `pieces`, for one pickle after another."""

    def __init__(self, data: np.ndarray, image: FileImage | None = None) -> None:
        self._address, self._image = address_of(data), image
        self._data = data  # so that the address stays valid
        self._released = 0
        room = 4096 if image else 256  # it grows
        self._stack = np.zeros((room, 4), np.float64)  # items, depth, memo index; and the marks
        self._memo = np.zeros((room, 2), np.float32)  # items, depth
        self._reads = np.zeros(room, np.int32)
        self._piece = np.empty(min(_PIECE_BYTES, 3 * len(data) + 8), np.uint8)

    def scan(self, start: int, limit: int) -> int:
        """Returns where the pickle ends. Reads more of the image, up to `limit`, as needed."""
        state = np.array([start, 0, 0, 0, -1, 0, 0, 0], np.int64)
        likely_puts = min(min(limit, self._image.filled) - start if self._image else 0, 1 << 30) // 6
        if likely_puts > 2 * len(self._reads):  # untouched zeros cost nothing, and growing copies
            self._memo, self._reads = np.zeros((likely_puts, 2), np.float32), np.zeros(likely_puts, np.int32)
        self._bounds = [start]  # where opcodes start, about a block apart
        held = self._hold(start, start, limit)
        aside = start
        while True:
            outcome = _scan(self._address, start, held, _OPCODES, state, self._stack, self._memo, self._reads)
            if outcome == _NEEDS_STACK:
                self._stack = _doubled(self._stack)
            elif outcome == _NEEDS_MEMO:
                self._memo, self._reads = _doubled(self._memo), _doubled(self._reads)
            elif outcome == _NEEDS_BYTES and self._image and held < limit:
                self._bounds.append(at := int(state[_AT]))
                aside, held = self._image.set_aside(aside, at), self._hold(at, held, limit)
            elif outcome == _DONE:
                break
            else:
                raise _refusal(outcome, int(state[_AT]))
        self._bounds.append(end := int(state[_AT]))
        self._first, self._puts = int(state[_FIRST]), int(state[_PUTS])
        if self._puts > _SMALL_MEMO:  # the rewrite needs only the reads
            self._memo = np.zeros(self._memo.shape, np.float32)
        _, depth, memo_index, _ = self._stack[0]
        is_list = state[_FIRST_CODE] == _EMPTY_LIST and not state[_REBUILT] and state[_LENGTH] > FEW_PARTS
        self.is_long_list_of_containers = (
            is_list and depth > 1 and not (memo_index >= 0 and self._reads[int(memo_index)])
        )
        return end

    def pieces(self, *, into_sink: bool, release: bool) -> Iterator[bytes]:
        state = np.zeros(5, np.int64)
        state[_AT] = self._first + into_sink
        if into_sink:
            yield "c{}\n{}\n".format(*SINK_GLOBAL).encode()
        slots, free = np.zeros(self._puts + 1, np.int32), np.empty(self._puts + 1, np.int32)
        checked = aside = self._bounds[0]
        if release:
            self._released = self._released or checked
        for start, end in pairwise(self._bounds):
            if self._image:
                self._image.hold(start, end)
            while state[_AT] < end:
                if state[_AT] - checked > _CHECK_BYTES:  # the objects that are built from the pieces take far more
                    checked = int(state[_AT])
                    memory.require(0)
                size = _rewrite(self._address, end, _OPCODES, state, self._reads, slots, free, self._piece)
                if self._image:
                    self._image.progress.tick()
                    if release:
                        self._released = self._image.release(self._released, int(state[_AT]))
                    else:
                        aside = self._image.set_aside(aside, int(state[_AT]))
                yield self._piece[:size].tobytes()

    def _hold(self, start: int, held: int, limit: int) -> int:
        """To the end of the next block after `held`, which it returns."""
        if not self._image:
            return limit
        self._image.progress.tick()
        self._image.hold(start, end := min((held // BLOCK_BYTES + 1) * BLOCK_BYTES, limit))
        return end


def _doubled(array: np.ndarray) -> np.ndarray:
    memory.require_unless_small(2 * array.nbytes)
    larger = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _refusal(outcome: int, at: int) -> LoadError:
    if outcome == _TOO_DEEP:
        return LoadError(f"its objects are nested more than {MAX_NESTING} deep.\nFlatten them and save it again.")
    if outcome == _TOO_BIG:
        return LoadError(
            f"it refers to the same objects so often that each byte stands for over {_ITEMS_PER_BYTE:,.0f} values.\n"
            "If that is meant, hold the shared values as tensors, or serve it from a FILE.py:NAME source."
        )
    return damaged("its pickle ends too early" if outcome == _NEEDS_BYTES else f"its pickle is broken at byte {at}")


@compiled
def _variable_end(data: int, at: int, end: int, argument: int) -> int:
    """Where an argument that starts at `at` ends; past `end`, if it has not all arrived."""
    if argument >= _TWO_LINES:
        for _ in range(-argument):
            while at < end and load8(data, at) != 10:
                at += 1
            at += 1
        return at
    width = 1 if argument == _COUNT1 else 4 if argument == _COUNT4 else 8
    if at + width > end:
        return end + 1
    count = little_endian(data, at, width)
    return at + width + count if 0 <= count <= end else end + 1


@compiled
def _memo_index(data: int, at: int, end: int, argument: int, puts: int) -> int:
    if argument != _LINE:
        return little_endian(data, at, argument) if argument else puts
    value = 0
    for digit in range(at, end - 1):
        if not ord("0") <= load8(data, digit) <= ord("9") or value > puts:
            return -1
        value = 10 * value + load8(data, digit) - ord("0")
    return value


@compiled
def _scan(
    data: int,
    start: int,
    end: int,
    opcodes: np.ndarray,
    state: np.ndarray,
    stack: np.ndarray,
    memo: np.ndarray,
    reads: np.ndarray,
) -> int:
    """Runs the pickle on a stack that holds only how many items each object stands for, and how deep it is."""
    at, height, marks, puts = state[_AT], state[_HEIGHT], state[_MARKS], state[_PUTS]
    outcome = _NEEDS_BYTES
    while at < end:
        code = load8(data, at)
        action, argument, takes = opcodes[code, 0], opcodes[code, 1], opcodes[code, 2]
        following = at + 1 + argument if argument >= 0 else _variable_end(data, at + 1, end, argument)
        if following > end:
            break
        if max(height, marks) + 1 >= len(stack) or puts + 1 >= len(reads):
            outcome = _NEEDS_MEMO if puts + 1 >= len(reads) else _NEEDS_STACK
            break
        if state[_FIRST] < 0 and action != _SKIP:
            state[_FIRST], state[_FIRST_CODE] = at, code
        floor = int(stack[marks - 1, 3]) if marks else 0
        if takes == _TO_MARK or (action == _POP and marks and height == floor):
            takes, marks = height - floor, marks - 1
            floor = int(stack[marks - 1, 3]) if marks > 0 else 0
        needs_top = 1 if action & (_FILL | _PUT | _DUP | _STOP) else 0
        if action == _INVALID or marks < 0 or height - takes - needs_top < floor:
            outcome = _BROKEN
            break

        if action & (_BUILD | _FILL):
            items, depth = (following - at + 7.0) / 8, 0.0
            for taken in range(height - takes, height):
                items, depth = items + stack[taken, 0], max(depth, stack[taken, 1] + 1)
            height -= takes
            if action == _FILL and height == 1:
                state[_LENGTH] += takes
            if action == _BUILD:
                state[_REBUILT] |= height == 0 and at != state[_FIRST]
                stack[height, 0], stack[height, 1], stack[height, 2] = 0, 0, -1
                height += 1
            stack[height - 1, 0] += items
            stack[height - 1, 1] = max(depth, stack[height - 1, 1])
            index = int(stack[height - 1, 2])
            if index >= 0:
                memo[index, 0], memo[index, 1] = stack[height - 1, 0], stack[height - 1, 1]
            if depth > _MAX_DEPTH or stack[height - 1, 0] > _FREE_ITEMS + _ITEMS_PER_BYTE * (following - start):
                outcome = _TOO_DEEP if depth > _MAX_DEPTH else _TOO_BIG
                break
        elif action & (_PUT | _GET):
            index = _memo_index(data, at + 1, following, argument, puts)
            # Python 2 counted from 1.
            if index < 0 or index > (max(puts, 1) if action == _PUT else puts - 1):
                outcome = _BROKEN
                break
            if action == _GET:
                state[_REBUILT] |= height == 0
                reads[index] = min(reads[index] + 1, 2**31 - 1)
                stack[height, 0], stack[height, 1], stack[height, 2] = memo[index, 0], memo[index, 1], index
                height += 1
            else:
                while puts <= index:
                    reads[puts] = 0
                    puts += 1
                memo[index, 0], memo[index, 1] = stack[height - 1, 0], stack[height - 1, 1]
                stack[height - 1, 2] = index
        elif action == _MARK:
            stack[marks, 3] = height
            marks += 1
        elif action == _POP:
            height -= takes
        elif action == _DUP:
            for column in range(3):
                stack[height, column] = stack[height - 1, column]
            state[_REBUILT] = 1
            height += 1
        at = following
        if action == _STOP:
            outcome = _DONE if height == 1 else _BROKEN
            break
    state[_AT], state[_HEIGHT], state[_MARKS], state[_PUTS] = at, height, marks, puts
    return outcome


@compiled
def _rewrite(
    data: int,
    end: int,
    opcodes: np.ndarray,
    state: np.ndarray,
    reads: np.ndarray,
    slots: np.ndarray,
    free: np.ndarray,
    piece: np.ndarray,
) -> int:
    """Fills `piece` with the next part of a pickle that has passed `_scan`, and returns its length."""
    at, literal, puts, size = state[_AT], state[_LITERAL], state[_PUTS], 0
    while at < end and size + 5 <= len(piece):
        if not literal:
            action, argument = opcodes[load8(data, at), 0], opcodes[load8(data, at), 1]
            following = at + 1 + argument if argument >= 0 else _variable_end(data, at + 1, end, argument)
            if action & (_PUT | _GET):
                index = _memo_index(data, at + 1, following, argument, puts)
                puts = max(puts, index + 1)
                if reads[index]:
                    if not slots[index] and action == _PUT:
                        if state[_FREE]:
                            state[_FREE] -= 1
                            slots[index] = free[state[_FREE]]
                        else:
                            state[_SLOTS] += 1
                            slots[index] = state[_SLOTS]
                    piece[size] = _LONG_BINPUT if action == _PUT else _LONG_BINGET
                    for byte in range(4):
                        piece[size + 1 + byte] = slots[index] >> (8 * byte)
                    size += 5
                    if action == _GET and reads[index] < 2**31 - 1:
                        reads[index] -= 1
                        if not reads[index]:
                            free[state[_FREE]] = slots[index]
                            state[_FREE] += 1
            if action & (_PUT | _GET | _SKIP):
                at = following
                continue
            # Opcodes that stay as they are go in one copy.
            while following < end and opcodes[load8(data, following), 0] & (_BUILD | _FILL | _MARK):
                argument = opcodes[load8(data, following), 1]
                if argument < 0:
                    break
                following += 1 + argument
            literal = following - at
        count = min(literal, len(piece) - size)
        copy_bytes(piece.ctypes.data + size, data + at, count)
        at, literal, size = at + count, literal - count, size + count
    state[_AT], state[_LITERAL], state[_PUTS] = at, literal, puts
    return size
