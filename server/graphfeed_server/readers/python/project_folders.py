"""Keeps the modules in the user's folders for the user's code.

A project may hold a profile.py or a secrets.py. With its folder on sys.path, Python would hand that to the first
library that wants the standard one.
"""

import dis
import os
import sys
from importlib import machinery
from types import FrameType, ModuleType

from graphfeed_common.processes import FOLDERS_VARIABLE, holds_packages, is_installed

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_OURS = ("graphfeed", "graphfeed_common", "graphfeed_protos", "graphfeed_server")
_MACHINERY = ("importlib", "importlib.util", "importlib._bootstrap", "importlib._bootstrap_external")
_IMPORT_STATEMENT = dis.opmap["IMPORT_NAME"]


class _ProjectFinder(machinery.FileFinder):
    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        return spec if spec and ("." in fullname or _is_meant(fullname, sys._getframe(1))) else None


def guard(folder: str) -> None:
    is_guarded = isinstance(sys.path_importer_cache.get(folder), _ProjectFinder)
    if not is_guarded and not is_installed(folder) and not holds_packages(folder):
        sys.path_importer_cache[folder] = _ProjectFinder(folder, *_LOADERS)


def add_project_folders() -> None:
    """Those of whoever launched this server, which began without them."""
    folders = list(filter(None, os.environ.pop(FOLDERS_VARIABLE, "").split(os.pathsep)))
    for folder in folders:
        guard(folder)
    sys.path[:0] = folders


def _is_meant(name: str, frame: FrameType) -> bool:
    """By the user's own code, or by a library that was given the name, as in a pickle or a config file."""
    is_probe = False
    while frame.f_back and (module := frame.f_globals.get("__name__")) in _MACHINERY:
        is_probe |= module == "importlib.util"
        frame = frame.f_back
    code = frame.f_code
    is_statement = code.co_code[frame.f_lasti] == _IMPORT_STATEMENT
    if frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        return not is_statement
    if is_installed(code.co_filename) or code.co_filename.startswith("<frozen"):
        return not (is_statement or is_probe or name in sys.stdlib_module_names)
    return True
