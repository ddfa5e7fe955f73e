"""Keeps numba's cache on disk from ever running old code.

numba checks only the file of the function that it compiled, yet the machine code also holds each function, intrinsic
and constant that this one uses. numba names a cache file after the function's `__qualname__`, so a digest of all those
goes into that name. The digest is of live objects, not of files, so file times and unrelated edits play no part.

It follows globals, closures, defaults and attributes. It cannot follow an `import` inside a function, or `@overload`.
"""

import contextlib
import hashlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

# What comes from these is known by its name and their version.
_COMPILER_VERSIONS = {package.__name__: package.__version__ for package in (numba, llvmlite, np)}
_ENTRY = r"{module}\.(?P<function>\w+?)(_[0-9a-f]{{16}})?-\d+\.py{python}\.(nbi|\d+\.nbc)"
_naming = threading.Lock()


def cache_on_first_use(dispatcher: Any) -> None:
    """Not at once, because a function may call one that its module defines further down."""

    def compile_with_cache(signature: Any) -> Any:
        with _naming:
            if vars(dispatcher).pop("compile", None):
                _enable_cache(dispatcher)
        return dispatcher.compile(signature)

    dispatcher.compile = compile_with_cache


def _enable_cache(dispatcher: Any) -> None:
    function = dispatcher.py_func
    facts = repr([_COMPILER_VERSIONS, *_facts(dispatcher, (), set())])
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(facts.encode()).hexdigest()[:16]}"
    with contextlib.suppress(RuntimeError, OSError):  # no folder to cache in, as in a read-only container
        dispatcher.enable_caching()
        _remove_old_entries(Path(dispatcher.stats.cache_path), function)


def _remove_old_entries(folder: Path, function: FunctionType) -> None:
    """Those of this function's earlier versions, and of functions that its module no longer has."""
    module, python = Path(function.__code__.co_filename).stem, "{}{}".format(*sys.version_info) + sys.abiflags
    entry = re.compile(_ENTRY.format(module=module, python=python))
    current = f"{module}.{function.__qualname__}-{function.__code__.co_firstlineno}."
    for found in filter(None, map(entry.fullmatch, os.listdir(folder))):
        is_replaced = found["function"] == function.__name__ and not found[0].startswith(current)
        if is_replaced or found["function"] not in {function.__name__, *function.__globals__}:
            (folder / found[0]).unlink(missing_ok=True)


def _facts(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[Any]:
    """What `value` brings to machine code. `names` are the globals and attributes that its user mentions."""
    if isinstance(value, np.ndarray):
        yield value.dtype.descr, value.shape, value.strides, hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, tuple | list | dict | set | frozenset):
        yield type(value).__name__, getattr(value, "_fields", None), len(value)
        items = value.items() if isinstance(value, dict) else value
        for item in sorted(items, key=repr) if isinstance(value, set | frozenset) else items:
            yield from _facts(item, names, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames, getattr(value, "co_exceptiontable", None)
        yield from _facts(value.co_consts, names, seen)
    elif _is_from_a_library(value):
        yield getattr(value, "__module__", None), value.__name__
    elif isinstance(value, ModuleType | type):
        yield value.__name__, getattr(value, "_fields", None)
        if (value, names) not in seen:
            seen.add((value, names))
            yield from _facts({name: getattr(value, name) for name in names if hasattr(value, name)}, names, seen)
    elif hasattr(value, "__wrapped__"):  # a compiled function or an intrinsic
        yield from _facts([value.__wrapped__, getattr(value, "targetoptions", None)], names, seen)
    elif isinstance(value, FunctionType):
        yield value.__module__, value.__name__
        if value not in seen:
            seen.add(value)
            names = tuple(_names_in(value.__code__))
            used = {name: value.__globals__[name] for name in names if name in value.__globals__}
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _facts([value.__code__, value.__defaults__, value.__kwdefaults__, closure, used], names, seen)
    else:
        yield repr(value)


def _is_from_a_library(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    package = home.partition(".")[0]
    return hasattr(value, "__name__") and (package in _COMPILER_VERSIONS or package in sys.stdlib_module_names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
