"""Finds `FILE.py:NAME` or `module:NAME`, and words what goes wrong in it."""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from graphfeed_protos.errors import LoadError, choices

from ..samples import BadSample
from .siblings import enter_folder

_NOT_THE_USERS = (MemoryError, LoadError)


def find(spec: str) -> Any:
    place, _, name = spec.rpartition(":")
    if not place:
        raise LoadError(f"{spec} does not name a Python object.\nWrite FILE.py:NAME or module:NAME.")
    enter_folder(folder_of(spec))
    found = _import(place)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise LoadError(f"{place} has no {name}.\n{choices(part, public)}")
        found = getattr(found, part)
    return found


def folder_of(spec: str) -> str:
    """Where its own modules are."""
    place = spec.rpartition(":")[0]
    return os.path.dirname(os.path.abspath(place)) if place.lower().endswith(".py") else os.getcwd()


def add_likely_homes(path: Path) -> None:
    """Of the classes that a trusted pickle names."""
    homes = (str(path.absolute().parent), os.getcwd())
    sys.path += [folder for folder in homes if folder not in sys.path]


def run(action: Callable[[], Any], doing: str) -> Any:
    """For code whose failure stops the load."""
    try:
        return action()
    except _NOT_THE_USERS:
        raise
    except (Exception, SystemExit) as error:
        raise LoadError(f"{doing} raised {_describe(error)}.\nFix that, and start again.") from error


def sample_from(function: Callable[[Any], Any], argument: Any, doing: str) -> Any:
    """For code whose failure spoils only one sample."""
    try:
        return function(argument)
    except _NOT_THE_USERS:
        raise
    except (Exception, SystemExit) as error:
        return BadSample(f"{doing} raised {_describe(error)}.")


def _describe(error: BaseException) -> str:
    """The error and the line that raised it, in place of a traceback."""
    text = f"{type(error).__name__}: {error}"
    package = str(Path(__file__).parents[1])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(package)]
    own = [frame for frame in frames if "site-packages" not in frame.filename and frame.filename[0] != "<"]
    return f"{text} (at {own[-1].filename}, line {own[-1].lineno})" if own else text


@functools.cache
def _import(place: str) -> ModuleType:
    is_file = place.lower().endswith(".py")
    if is_file and not os.path.isfile(place):
        raise LoadError(f"there is no file {place}.\nCheck the path.")
    sys.argv = [place]  # our own flags would confuse a script that parses its arguments on import
    return run(lambda: _run_file(Path(place)) if is_file else importlib.import_module(place), f"importing {place}")


def _run_file(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"graphfeed_source_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(name, path.absolute(), loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
