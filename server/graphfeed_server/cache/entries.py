"""The cache on disk. An entry is a folder with a pack, a lock, and a label that vouches for that very pack.

The label is written last and removed first, so a kill leaves no entry that seems whole.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xxhash

from graphfeed_common.inputs import CACHE_NAME
from graphfeed_common.locks import is_current, relock

_LABEL_VERSION = 1
_ENTRY_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}")  # a hash of its source, and one of its options
_POLL_SECONDS = 0.1


@dataclass
class Label:
    source: str
    options: list[str]
    key: str  # of what is known before the load
    inputs: list[list[str]]  # what its code has read, as in graphfeed_common.inputs
    manifest: str  # a hash of its pack's
    load: dict[str, Any]  # what a load says besides its data


@dataclass(frozen=True)
class Entry:
    folder: Path

    @classmethod
    def of(cls, cache: str, source: str, options: list[str]) -> "Entry":
        return cls(Path(cache, CACHE_NAME, f"{digest(source)[:16]}-{digest(options)[:16]}"))

    @property
    def pack(self) -> Path:
        return self.folder / "pack"

    @property
    def _label(self) -> Path:
        return self.folder / "label.json"

    def label(self) -> Label | None:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            found = json.loads(self._label.read_bytes())
            if found["version"] == _LABEL_VERSION and found["checksum"] == digest(found["label"]):
                return Label(**found["label"])
        return None

    def manifest(self) -> str:
        return xxhash.xxh3_128_hexdigest((self.pack / "manifest.json").read_bytes())

    def write_label(self, label: Label) -> None:
        draft, content = self.folder / "label.tmp", asdict(label)
        draft.write_text(json.dumps({"version": _LABEL_VERSION, "checksum": digest(content), "label": content}))
        draft.replace(self._label)

    def note_use(self) -> None:
        with contextlib.suppress(OSError):  # it may be read-only
            os.utime(self._label)

    def last_use(self) -> float:
        with contextlib.suppress(OSError):
            return self._label.stat().st_mtime
        return 0

    def size(self) -> int:
        with contextlib.suppress(OSError):
            return sum(file.stat().st_size for file in self.pack.iterdir())
        return 0

    def empty(self) -> None:
        """Under its lock. A server that has mapped the pack keeps its files."""
        self._label.unlink(missing_ok=True)
        shutil.rmtree(self.pack, ignore_errors=True)

    @contextlib.contextmanager
    def locked(self, keeps_waiting: Callable[[], bool]) -> Iterator[bool]:
        """Gives False if it has given up waiting. An entry that is left without a label is removed."""
        path = self.folder / "lock"
        while True:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(exist_ok=True)
            # For writing, or NFS would refuse the lock.
            with contextlib.suppress(FileNotFoundError):
                lock = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
                with contextlib.ExitStack() as closing:
                    closing.enter_context(lock)
                    if relock(lock.fileno(), fcntl.LOCK_EX) and is_current(lock.fileno(), str(path)):
                        closing.pop_all()
                        break
            if not keeps_waiting():
                yield False
                return
            time.sleep(_POLL_SECONDS)
        with lock:
            try:
                yield True
            finally:
                if not self._label.exists():
                    self.empty()
                    with contextlib.suppress(OSError):
                        for file in (self.folder / "label.tmp", path):
                            file.unlink(missing_ok=True)
                        self.folder.rmdir()
                fcntl.flock(lock, fcntl.LOCK_UN)  # a source's forked workers may outlive the load

    def remove(self) -> bool:
        """False if it is being built."""
        with self.locked(lambda: False) as is_ours:
            if is_ours:
                self.empty()
        return is_ours

    def others_of_its_source(self) -> list["Entry"]:
        source = self.folder.name.partition("-")[0]
        every = entries_in(str(self.folder.parents[1]))
        return [each for each in every if each != self and each.folder.name.startswith(source)]


def entries_in(cache: str) -> list[Entry]:
    """The last one used comes first."""
    folders = Path(cache, CACHE_NAME).glob("*")
    return sorted((Entry(each) for each in folders if _ENTRY_NAME.fullmatch(each.name)), key=Entry.last_use)[::-1]


def digest(facts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
