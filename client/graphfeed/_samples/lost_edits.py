"""Notices an edit that was meant to last: `graphs[i].y = ...`, or the like in a loop over `graphs`.

Samples are plain dicts and graphs, which tell nobody of an edit. So we read the caller's bytecode, once for each place
that asks for a sample, and see what becomes of it. An edit is lost if the sample is not used afterwards. Whatever we
do not understand counts as a use, so a new Python can only make this warn less.
"""

import dis
import enum
import inspect
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_NOISE = frozenset(["CACHE", "NOP", "EXTENDED_ARG", "PRECALL", "KW_NAMES", "NOT_TAKEN"])
_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL")
_NAMES = (*_LOADS, "LOAD_DEREF")
_PUSHES = (*_NAMES, "LOAD_CONST", "LOAD_SMALL_INT", "PUSH_NULL")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL")
# By how many items lie on the sample when they apply to it.
_EDITS = {"STORE_ATTR": 0, "DELETE_ATTR": 0, "STORE_SUBSCR": 1, "DELETE_SUBSCR": 1, "STORE_SLICE": 2, "DUP_TOP_TWO": 1}
_PARTS = {"LOAD_ATTR": 0, "LOAD_METHOD": 0, "BINARY_SUBSCR": 1, "BINARY_SLICE": 2}
_EDITING_METHODS = frozenset(["update", "pop", "append", "extend", "setdefault", "clear", "fill", "sort"])
_MOST_PLACES, _MOST_HAND_ONS = 4096, 64
_LOST = (
    "graphfeed: this edit is lost, because every lookup gives a fresh copy of the sample. To change the samples "
    "once and for all, pass graphfeed.load a function of a sample, as in preprocess='prepare.py:normalise'. "
    "To augment a sample, change it and return it, as in a Dataset's __getitem__."
)


class _Fate(enum.Enum):
    EDITED = enum.auto()
    NAMED = enum.auto()  # stored in a variable
    RETURNED = enum.auto()
    READ = enum.auto()  # a part of it is used, or what a function makes of it
    PASSED = enum.auto()  # to a function whose result is dropped
    USED = enum.auto()


class _Step(NamedTuple):
    name: str
    value: Any
    effect: int  # on the stack's height
    offset: int
    line: int


class EditWatch:
    """For one collection. Callers may skip `look_at` where `places` holds 0."""

    def __init__(self) -> None:
        # For each place: how many more times to look at whoever gets the sample from there.
        self.places: dict[tuple[int, int], int] = {}  # by the code's id, since its hash takes as long as it is
        self._codes: list[CodeType] = []  # so that no other gets one of those ids
        self._warned: set[tuple[CodeType, int]] = set()  # by line, since a place moves when Python specialises it

    def look_at(self, frame: FrameType, *, is_call: bool = False) -> None:
        """`frame` is about to get a sample, from a subscript or with `is_call` from a method."""
        place, places = (id(frame.f_code), frame.f_lasti), self.places
        if place not in places:
            self._make_place(frame)
            steps, at = _steps_around(frame)
            name = steps[at].name
            fate = _fate(steps, at + 1) if is_call or name in ("BINARY_SUBSCR", "FOR_ITER") else _Fate.USED
            places[place] = _MOST_HAND_ONS if fate is _Fate.RETURNED else 0
            is_in_loop = any("JUMP" in step.name and step.value <= steps[at].offset for step in steps[at:])
            if fate is _Fate.EDITED or (fate is _Fate.NAMED and is_in_loop and _is_only_edited(steps, at + 1, frame)):
                self._warn(frame)
        if (left := places.get(place)) and frame.f_back:  # as a Dataset's __getitem__ hands it on
            places[place] = left - 1
            self.look_at(frame.f_back)

    def look_at_loop(self, frame: FrameType | None, sample: Any) -> None:
        """`frame` has had this sample from an iterator, and asks for the next."""
        while frame and str(frame.f_globals.get("__name__")).startswith("tqdm"):
            frame = frame.f_back
        if not frame or (id(frame.f_code), frame.f_lasti) in self.places:
            return
        self._make_place(frame)
        steps, at = _steps_around(frame)
        parts = [sample, *sample] if isinstance(sample, tuple) else [sample]
        for target in range(at + 1, len(steps)) if steps[at].name == "FOR_ITER" else ():
            step = steps[target]
            if step.name not in (*_STORES, "UNPACK_SEQUENCE"):
                return
            # With enumerate or zip, only one of the loop's variables is the sample.
            if (
                step.name in _STORES
                and _is_only_edited(steps, target, frame)
                and any(frame.f_locals.get(step.value) is each for each in parts)
            ):
                return self._warn(frame)

    def _make_place(self, frame: FrameType) -> None:
        if len(self.places) >= _MOST_PLACES:
            self.places.clear()
            self._codes.clear()
        self.places[id(frame.f_code), frame.f_lasti] = 0
        self._codes.append(frame.f_code)

    def _warn(self, frame: FrameType) -> None:
        if (line := (frame.f_code, frame.f_lineno)) not in self._warned:
            self._warned.add(line)
            warnings.warn_explicit(_LOST, UserWarning, frame.f_code.co_filename, frame.f_lineno)


def _is_only_edited(steps: list[_Step], stored_at: int, frame: FrameType | None) -> bool:
    """Without a frame, these are the steps of a function whose result is dropped."""
    variable, fates = steps[stored_at].value, []
    for at in range(stored_at + 1, len(steps)):
        if steps[at].name in _STORES and steps[at].value == variable:
            break
        if steps[at].name in _LOADS and steps[at].value == variable:
            fate = _fate(steps, at + 1)
            if fate is _Fate.PASSED and frame and _only_edits_its_argument(_callee(steps[:at], frame)):
                fate = _Fate.EDITED
            if frame or fate is not _Fate.RETURNED:
                fates.append((fate, steps[at].line))
    edits = [line for fate, line in fates if fate is _Fate.EDITED]
    others = [(fate, line) for fate, line in fates if line not in edits]
    return bool(edits) and all(fate is _Fate.READ and line < max(edits) for fate, line in others)


def _callee(before: list[_Step], frame: FrameType) -> tuple[Any, int]:
    """What `name(sample)` or `name.method(sample)` calls, and the sample's place among its arguments."""
    *_, owner, last = (step for step in before if step.name != "PUSH_NULL")
    names = {**frame.f_globals, **frame.f_locals}
    if last.name in ("LOAD_METHOD", "LOAD_ATTR") and owner.name in _LOADS:
        found = names.get(owner.value)
        return inspect.getattr_static(found, last.value, None), int(not inspect.ismodule(found))
    return (names.get(last.value) if last.name in _NAMES else None), 0


def _only_edits_its_argument(call: tuple[Any, int]) -> bool:
    function, place = call
    if not isinstance(function, FunctionType) or place >= function.__code__.co_argcount:
        return False
    code = function.__code__
    return _is_only_edited([_Step("STORE_FAST", code.co_varnames[place], 0, 0, 0), *_steps_of(code)], 0, None)


def _fate(steps: list[_Step], start: int) -> _Fate:
    """Of the value that is on top of the stack before this step."""
    above, is_part, method = 0, False, ""
    for step, following in zip(steps[start:], [*steps[start + 1 :], steps[-1]]):
        is_copied = step.name == "DUP_TOP" or (step.name == "COPY" and step.value == above + 1)
        if _EDITS.get(step.name) == above or (is_copied and following.name in ("LOAD_ATTR", "COPY")):  # the second: +=
            return _Fate.EDITED
        if _PARTS.get(step.name) == above:
            above, is_part = max(step.effect, 0), True
            method = step.value if step.name.startswith("LOAD") else ""
        elif step.name in _PUSHES or (above + step.effect > 0 and not step.name.startswith(("STORE", "POP", "JUMP"))):
            above += step.effect
        elif step.name.startswith("CALL") and following.name == "POP_TOP" and _edits_in_place(method):
            return _Fate.EDITED
        elif step.name.startswith("CALL") and not is_part:
            return _Fate.PASSED if following.name == "POP_TOP" else _Fate.READ
        elif is_part or above:
            return _Fate.READ if is_part else _Fate.USED
        else:
            return (
                _Fate.NAMED if step.name in _STORES else _Fate.RETURNED if step.name == "RETURN_VALUE" else _Fate.USED
            )
    return _Fate.USED


def _edits_in_place(method: str) -> bool:
    return method in _EDITING_METHODS or (method.endswith("_") and not method.endswith("__"))


def _steps_around(frame: FrameType) -> tuple[list[_Step], int]:
    """The code's steps, and the one that is running."""
    steps = list(_steps_of(frame.f_code))
    return steps, max(at for at, step in enumerate(steps) if step.offset <= max(frame.f_lasti, 0))


def _steps_of(code: CodeType) -> Iterator[_Step]:
    """Under the names of Python 3.10, and one for each variable where later ones do two at once."""
    lines, line = dict(dis.findlinestarts(code)), 0
    for each in dis.get_instructions(code):
        line, name = lines.get(each.offset) or line, each.opname.replace("_BORROW", "").replace("_CHECK", "")
        if name in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"):
            for half, variable in zip((name[: name.index("FAST") + 4], name[name.index("FAST") + 5 :]), each.argval):
                yield _Step(half, variable, 1 if half == "LOAD_FAST" else -1, each.offset, line)
        elif name not in _NOISE:
            effect = -each.argval - 1 if name == "CALL" else dis.stack_effect(each.opcode, each.arg, jump=False)
            yield _Step(
                "BINARY_SUBSCR" if each.argrepr == "[]" and name == "BINARY_OP" else name,
                each.argval,
                effect,
                each.offset,
                line,
            )
