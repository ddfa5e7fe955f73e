"""Makes the user's code run as it now is on disk, and records what it reads for `graphfeed_common.inputs`.

Python's audit events show every import, `open`, glob and listing of a folder. They do not show what a C library
(HDF5, LMDB, Arrow) or another program opens, nor `os.path.exists`, environment variables or the network.
"""

import contextlib
import functools
import glob
import importlib.metadata
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from graphfeed_common import inputs
from graphfeed_common.address import private_name

_MOST_DATA_FILES = 20_000  # each launch looks at every one
_LARGEST_HASHED, _MOST_HASHED_BYTES = 1 << 20, 64 << 20
_INSTALLED_OR_CACHED = {"site-packages", "dist-packages", "__pycache__", inputs.CACHE_NAME}
_NUMBA_CACHE = (".nbi", ".nbc")
OUR_PACKAGES = ("graphfeed_server", "graphfeed_common", "graphfeed_protos")
_NOT_THE_USERS = tuple(
    os.path.join(folder, "")
    for folder in [
        *("/proc", "/sys", sysconfig.get_path("stdlib")),
        *(path for name in OUR_PACKAGES for path in sys.modules[name].__path__),
    ]
)
_completions: list[Callable[[], None]] = []


@functools.cache
def ignore_users_bytecode() -> None:
    """Python trusts a .pyc file as long as its source keeps its size and its time in whole seconds."""
    cached = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if _is_the_users(os.path.abspath(loader.path)):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return cached(loader, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment]


@contextlib.contextmanager
def recording(record: str, *, is_strict: bool = False) -> Iterator[Callable[[], None]]:
    """Gives a function that completes the record so far.

    A strict record is for a cache, which lasts for months: in doubt it counts a change. For a shared server that
    would mean a second copy in RAM.
    """
    with open(record, "ab", buffering=0) as file:  # appending, because the code's forked workers share it
        recorder = _Recorder(file.write, is_strict)
        handlers = recorder.handlers()
        busy = threading.local()

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and not getattr(busy, "is_set", False) and not _is_our_thread():
                busy.is_set = True
                try:
                    with contextlib.suppress(TypeError, ValueError, OSError):  # a bad path fails in its own call
                        handlers[event](*arguments)
                finally:
                    busy.is_set = False

        sys.addaudithook(hook)

        def complete() -> None:
            busy.is_set = True
            try:
                recorder.finish()
            finally:
                busy.is_set = False

        _completions.append(complete)
        try:
            yield complete
        finally:
            _completions.remove(complete)
            handlers.clear()  # a hook cannot be removed
        if not is_strict:  # whose owner has completed it already
            recorder.finish()


def complete_records() -> None:
    """For a worker that is about to end. It has seen what its parent has not."""
    for complete in _completions:
        complete()


class _Recorder:
    def __init__(self, write: Callable[[bytes], object], is_strict: bool) -> None:
        self._write, self._is_strict = write, is_strict
        self._read: set[str] = set()
        self._packages: set[str] = set()
        self._seen: set[str] = set()
        self._outputs: set[str] = set()
        self._data_files: list[str] = []  # those that were there
        self._read_and_written: set[str] = set()
        self._hashed_bytes = 0
        self._imports: set[str] = set()
        self._patterns: set[str] = set()
        self._listed: set[str] = set()

    def handlers(self) -> dict[str, Callable[..., object]]:
        return {
            "open": self._open,
            "import": self._import,
            "os.remove": self._remove,
            "shutil.rmtree": lambda path, *_: self._output(path),
            "os.rename": self._rename,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "glob.glob/2": lambda pattern, _recursive, root, _descriptor: self._glob(root or ".", pattern),
            "pathlib.Path.glob": self._glob,
            "pathlib.Path.rglob": lambda root, pattern: self._glob(root, f"**/{pattern}"),
        }

    def finish(self) -> None:
        """These are looked at only now, so that what the code itself has saved in them is no change."""
        for path in self._read_and_written:
            self._input(path)
        code_folders = {os.path.join(os.path.dirname(path), "") for path in self._seen if path.endswith(".py")}
        code_folders.add(os.path.join(os.getcwd(), ""))
        listed = self._listed - code_folders  # a job writes in those
        for path in self._data_files:
            folder = os.path.join(os.path.dirname(path), "")
            if not os.path.exists(path):  # a temporary file, which a library has removed
                self._output(path)
            elif folder in listed:
                self._patterns.add(f"{glob.escape(folder)}*{glob.escape(Path(path).suffix)}")
        if self._is_strict:
            self._finish_strictly(listed - {os.path.join(_absolute(entry), "") for entry in sys.path})
        for pattern in self._patterns:
            self._write(inputs.entry(inputs.MATCHES, pattern))
        for name in self._imports - sys.modules.keys():  # optional modules, which may yet be written
            for folder in code_folders:
                for path in (f"{folder}{name}.py", f"{folder}{name}/__init__.py"):
                    self._write(inputs.entry(inputs.STAT, path))

    def _finish_strictly(self, listed: set[str]) -> None:
        self._patterns.update(f"{glob.escape(folder)}*" for folder in listed if _is_the_users(folder))
        for path in filter(os.path.isfile, self._read & self._outputs):
            self._write(inputs.entry(inputs.MADE, path))
        imported = {name.partition(".")[0] for name in list(sys.modules)} - self._packages
        self._packages |= imported
        owners = importlib.metadata.packages_distributions() if imported else {}
        for name in filter(None, {owner for module in imported for owner in owners.get(module, ())}):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                self._write(inputs.entry(inputs.MATCHES, _pattern_of_version(name)))

    def _open(self, name: Any, _mode: Any, flags: int) -> None:
        path = _absolute(name)
        if flags & os.O_ACCMODE == os.O_RDONLY:
            self._input(path)
        elif flags & os.O_RDWR and not flags & os.O_CREAT:  # as numpy.memmap opens a file, even just to read it
            self._read_and_written.add(path)
        elif not os.path.isdir(path):  # a temporary file is opened under its folder's name
            self._output(path)

    def _input(self, path: str) -> None:
        if path in self._seen or path in self._outputs:
            self._read.add(path)
        if path in self._seen or path in self._outputs or not _is_the_users(path):
            return
        is_code, is_file = path.lower().endswith((".py", ".so")), os.path.isfile(path)
        if (not is_code and len(self._seen) >= _MOST_DATA_FILES) or (not is_file and os.path.exists(path)):
            return
        self._seen.add(path)
        self._read.add(path)
        size = os.path.getsize(path) if is_file else 0
        is_hashed = is_file and size <= _LARGEST_HASHED and (is_code or self._hashed_bytes < _MOST_HASHED_BYTES)
        self._hashed_bytes += max(size, 1 << 16) * is_hashed  # opening a file costs as much as reading that
        if is_file and not is_code:
            self._data_files.append(path)
        self._write(inputs.entry(inputs.CONTENT if is_hashed else inputs.STAT, path))

    def _import(self, name: str, extension_file: str | None, *_: Any) -> None:
        if extension_file:
            self._input(_absolute(extension_file))
        elif "." not in name:
            self._imports.add(name)

    def _remove(self, name: Any, folder_descriptor: int) -> None:
        if folder_descriptor < 0:  # otherwise the name is not relative to the current folder
            self._output(name)

    def _rename(self, old: Any, new: Any, old_folder: int, new_folder: int) -> None:
        self._remove(old, old_folder)
        self._remove(new, new_folder)

    def _output(self, name: Any) -> None:
        path = _absolute(name)
        if path not in self._outputs and _is_the_users(path):
            self._outputs.add(path)
            self._write(inputs.entry(inputs.OUTPUT, path))

    def _list(self, folder: Any) -> None:
        self._listed.add(os.path.join(_absolute(folder or "."), ""))

    def _glob(self, root: Any, pattern: Any) -> None:
        whole = os.path.join(glob.escape(_absolute(root)), os.fsdecode(pattern))
        # One that ends in * may match a job's logs. It counts as a listing, which it makes too.
        # Modules count once they are imported, and jobs save copies of their scripts.
        if _is_the_users(whole) and not whole.endswith(("*", ".py")) and len(self._patterns) < _MOST_DATA_FILES:
            self._patterns.add(whole)


def _pattern_of_version(package: str) -> str:
    """It matches the folder whose name has the installed version."""
    folder = glob.escape(str(importlib.metadata.distribution(package).locate_file("")))
    spelt = re.sub("[a-z]", lambda each: f"[{each[0]}{each[0].upper()}]", re.sub(r"[\W_]", "?", package.lower()))
    return f"{folder}/{spelt}-[0-9]*-info"


def _is_our_thread() -> bool:
    """These look after sockets and locks, during a load too."""
    return threading.current_thread().name.startswith("graphfeed-")


def _absolute(name: Any) -> str:
    return os.path.abspath(os.fsdecode(name))


def _is_the_users(path: str) -> bool:
    return (
        not path.startswith(_NOT_THE_USERS)
        and not path.endswith(_NUMBA_CACHE)
        and os.path.basename(os.path.dirname(path)) != private_name()  # the lease of a source that calls load()
        and _INSTALLED_OR_CACHED.isdisjoint(path.split("/"))
    )
