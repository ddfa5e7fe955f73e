"""Lets each of the user's files import the modules beside it, although Python keeps one module under each name.

Before a file's code runs, its folder comes first on sys.path, and other modules with the names of its own are put
aside. The folders of the other files stay at the end of the path.
"""

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from .project_folders import guard

_INSTALLED = ""  # the home of a module that is in none of the user's folders


class _Siblings:
    def __init__(self) -> None:
        self._current = ""
        self._names: dict[str, set[str]] = {}  # that each folder can import
        self._ours: set[str] = set()  # the server's own imports stay
        self._put_aside: dict[tuple[str, str], dict[str, ModuleType]] = {}  # by name and home, with its submodules
        self._wanted_homes = functools.cache(self._find_wanted_homes)

    def enter(self, folder: str) -> None:
        if folder == self._current and folder in sys.path:
            return
        if folder not in self._names:
            guard(folder)
            self._ours = self._ours or {*sys.modules, *sys.stdlib_module_names}
            self._names[folder] = _importable_in(folder) - self._ours
            self._wanted_homes.cache_clear()
        for name, wanted in self._wanted_homes(folder).items() if self._current else ():
            if name in sys.modules and (home := self._home(getattr(sys.modules[name], "__spec__", None))) != wanted:
                is_package = hasattr(sys.modules[name], "__path__")
                members = [each for each in sys.modules if each.startswith(f"{name}.")] if is_package else []
                self._put_aside[name, home] = {each: sys.modules.pop(each) for each in (name, *members)}
            if name not in sys.modules:
                sys.modules.update(self._put_aside.pop((name, wanted), {}) or self._bare_package(name, wanted))
        for moved, position in ((self._current, len(sys.path)), (folder, 0)):
            if moved in sys.path:
                sys.path.remove(moved)
            if moved:
                sys.path.insert(position, moved)
        self._current = folder

    def _find_wanted_homes(self, folder: str) -> dict[str, str]:
        """Where each name would lead if this were the only folder."""
        installed, homes = [entry for entry in sys.path if entry not in self._names], {}
        for name in set().union(*self._names.values()):
            if spec := PathFinder.find_spec(name, [folder, *installed]):
                homes[name] = self._home(spec)
        return homes

    def _home(self, spec: ModuleSpec | None) -> str:
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
        return home if place and (home := os.path.dirname(place)) in self._names else _INSTALLED

    def _bare_package(self, name: str, home: str) -> dict[str, ModuleType]:
        """One with no __init__.py would lose to another folder's module, or be merged with its package."""
        spec = PathFinder.find_spec(name, [home]) if sum(name in names for names in self._names.values()) > 1 else None
        if not home or not spec or spec.origin:
            return {}
        spec.submodule_search_locations = [os.path.join(home, name)]
        return {name: importlib.util.module_from_spec(spec)}


def _importable_in(folder: str) -> set[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        names = {inspect.getmodulename(entry.name) or (entry.name if entry.is_dir() else "") for entry in entries}
        return set(filter(str.isidentifier, names))
    return set()


enter_folder = _Siblings().enter
