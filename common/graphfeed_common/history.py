"""What has become of a lease's servers. All its users read this, and whoever holds the server's lock writes it."""

import contextlib
import json
import os
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from graphfeed_protos.errors import GraphFeedError, error_from_wire


@dataclass(frozen=True)
class History:
    fingerprints: dict[str, str] | None = None  # of the first server that was ready. Each later one must have them
    ready_since: float = 0.0  # by time.monotonic, and 0 during a load
    deaths: int = 0
    streak: int = 0  # the latest of those, with no steady server between them
    cause: str = ""  # of the last
    patience: float = 0.0  # seconds for which a new server's load may get nowhere
    lender: str = ""  # the address of a server that stands in for the lease's own
    lender_token: str = ""
    verdict: str = ""  # why no other server will be started
    verdict_code: str = ""

    @classmethod
    def read(cls, path: str) -> "History | None":
        with contextlib.suppress(OSError, ValueError):
            found = json.loads(Path(path).read_bytes())
            return cls(**{field.name: found[field.name] for field in fields(cls) if field.name in found})
        return None

    def write(self, path: str) -> None:
        self._put(path, os.replace)

    def restore(self, path: str) -> None:
        """Unless there is one, which may be newer."""
        with contextlib.suppress(FileExistsError):
            self._put(path, os.link)

    @property
    def error(self) -> GraphFeedError | None:
        return error_from_wire(self.verdict_code, self.verdict) if self.verdict else None

    def _put(self, path: str, place: Callable[[Path, str], None]) -> None:
        draft = Path(f"{path}.{os.getpid()}.{threading.get_ident()}")
        try:
            draft.write_text(json.dumps(asdict(self)))
            place(draft, path)
        finally:
            draft.unlink(missing_ok=True)
