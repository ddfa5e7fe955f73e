"""Notices that a user's function draws random numbers, by watching the calls that the load makes anyway."""

import gc
import os
import pickle
import random
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

_FIRST_CALLS, _THEN_EVERY = 64, 499  # a look costs more than many a call
_MOST_OBJECTS, _MOST_ITEMS = 20_000, 2000  # in the search for the function's own generators


class DrawWatcher:
    """Stands in for the function."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.has_drawn = False
        self._function, self._calls = function, 0
        self._generators: list[Any] = []
        self._took_entropy = False

    def __call__(self, sample: Any) -> Any:
        self._calls += 1
        # What the first call draws is likely to be for setting up, such as the weights of a model.
        if self.has_drawn or self._calls == 1 or (self._calls > _FIRST_CALLS and self._calls % _THEN_EVERY):
            return self._function(sample)
        if self._calls == 2:
            self._generators = _generators_of(self._function)
        before, modules, self._took_entropy = self._states(), len(sys.modules), False
        profiles = self._calls <= _FIRST_CALLS // 8 and sys.getprofile() is None
        try:
            if profiles:
                sys.setprofile(self._note_entropy)
            result = self._function(sample)
        finally:
            if profiles:
                sys.setprofile(None)
        self.has_drawn = len(sys.modules) == modules and (self._took_entropy or self._states() != before)
        return result

    def _states(self) -> list[Any]:
        torch = sys.modules.get("torch")
        shared = [random, np.random, *([torch.default_generator] if torch else [])]
        return [_state_of(generator) for generator in (*shared, *self._generators)]

    def _note_entropy(self, frame: FrameType, event: str, called: Any) -> None:
        """For a generator that is made within the call, and given no seed."""
        if event == "c_call":
            self._took_entropy |= called is os.urandom or called.__qualname__ == "Generator.seed"
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            self._took_entropy |= frame.f_locals["a"] is None


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if isinstance(generator, np.random.BitGenerator):
        return pickle.dumps(generator.state)
    state = generator.get_state()
    return state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state)


def _generators_of(function: Any) -> list[Any]:
    """Those that it can reach through its globals, closure and attributes, without entering a library's modules."""
    torch = sys.modules.get("torch")
    kinds = (random.Random, np.random.BitGenerator, *([torch.Generator] if torch else []))
    reached, seen, found = [function], {id(function)}, []
    for each in reached:
        if issubclass(type(each), kinds):
            found += [] if isinstance(each, random.SystemRandom) else [each]  # that one has no state
        elif len(reached) < _MOST_OBJECTS and not _is_library(each):
            fresh = {id(item): item for item in gc.get_referents(each)[:_MOST_ITEMS] if id(item) not in seen}
            seen.update(fresh)
            reached += fresh.values()
    return found


def _is_library(value: Any) -> bool:
    if not issubclass(type(value), ModuleType | FunctionType | type):
        return value is __builtins__
    name = value.__name__ if issubclass(type(value), ModuleType) else value.__module__
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
    return str(name).partition(".")[0] in sys.stdlib_module_names or "-packages" in file
