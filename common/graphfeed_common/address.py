"""Where a server listens: a gRPC socket, with the ring's socket and a lock file beside it."""

import os
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from graphfeed_protos.errors import UsageError

ADDRESS_VARIABLE = "GRAPHFEED_ADDRESS"
_RING_SUFFIX = ".shm"
_LONGEST_PATH = 107 - len(_RING_SUFFIX)  # sun_path has 108 bytes


@dataclass(frozen=True)
class Address:
    path: str

    @classmethod
    def resolve(cls, given: str | os.PathLike[str] | None = None) -> "Address":
        text = os.fspath(given or os.environ.get(ADDRESS_VARIABLE) or cls.default().path)
        host, _, port = text.rpartition(":")
        if host not in ("", "unix") and port.isdigit() and "/" not in host.replace("://", ""):
            raise UsageError(
                f"The address {text} is a network address, but graphfeed serves one node over Unix sockets. "
                "Give a path, such as /tmp/graphfeed.sock, and start a server on each node."
            )
        path = os.path.abspath(os.path.expanduser(text.removeprefix("unix://").removeprefix("unix:")))
        if len(os.fsencode(path)) > _LONGEST_PATH:
            raise UsageError(
                f"The address {path} is too long: it has {len(os.fsencode(path))} bytes, and a Unix socket "
                f"leaves us {_LONGEST_PATH}. Choose a shorter path."
            )
        return cls(path)

    @classmethod
    def default(cls) -> "Address":
        return cls(str(private_folder() / "default.sock"))

    @property
    def ring_path(self) -> str:
        return self.path + _RING_SUFFIX

    @property
    def lock_path(self) -> str:
        return self.path + ".lock"

    @property
    def grpc_target(self) -> str:
        return "unix:" + quote(os.fsencode(self.path))  # gRPC reads #, ? and % as parts of a URL

    def __str__(self) -> str:
        return self.path


def private_folder() -> Path:
    """Not under XDG_RUNTIME_DIR, which batch jobs lack and a logout deletes."""
    base = tempfile.gettempdir()
    return _make_private(Path(base if len(os.fsencode(base)) <= 48 else "/tmp", private_name()))


def make_folder_of(path: str) -> None:
    """A cleaner may have deleted it, and then another user may have taken the private folder's name."""
    folder = Path(path).parent
    if folder.name == private_name():
        _make_private(folder)
    else:
        folder.mkdir(parents=True, exist_ok=True)


def private_name() -> str:
    return f"graphfeed-{os.getuid()}"


def _make_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UsageError(f"{folder} is not a folder of yours alone. Remove it, or set TMPDIR to another place.")
    return folder
