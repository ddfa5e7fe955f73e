"""A `data-server serve` process, and what it costs."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from graphfeed import GraphFeedError, RemoteGraphDataset
from graphfeed_common import ring_client
from graphfeed_common.address import Address

from .timing import Contender

DATA_SERVER = [sys.executable, "-m", "graphfeed_server"]


class Server:
    def __init__(self, *arguments: object) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.address = f"{self._folder.name}/s"
        log = Path(self._folder.name, "log")
        started = time.perf_counter()
        with log.open("w") as output:
            command = [*DATA_SERVER, "serve", "--address", self.address, *map(str, arguments)]
            self.process = subprocess.Popen(command, stderr=output)
        while not self._is_ready():
            if self.process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.02)
        self.ready_seconds = time.perf_counter() - started

    def dataset(self, *arguments: Any, **options: Any) -> RemoteGraphDataset:
        return RemoteGraphDataset(*arguments, **{"address": self.address, "device": "cpu", "shuffle": True} | options)

    def contender(self, *arguments: Any, consume: Any = None, **options: Any) -> Contender:
        return Contender(self.dataset(*arguments, **options), *filter(None, [consume]), runs_ahead=True)

    def store_bytes(self) -> int:
        return sum(dataset.bytes for dataset in ring_client.status(Address(self.address), 60).datasets)

    def _is_ready(self) -> bool:
        with contextlib.suppress(GraphFeedError):
            return ring_client.status(Address(self.address), 60).state == "ready"
        return False

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self._folder.cleanup()


def proportional_memory(pid: int) -> int:
    return psutil.Process(pid).memory_full_info().pss


def memory_without_files(pid: int) -> int:
    """The part of PSS that the kernel cannot drop and read again. Shared memory counts, because no disk holds it."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("Pss_Anon:", "Pss_Shmem:")))


def peak_memory(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def pack_of(source: Path) -> Path:
    folder = source.with_suffix(".pack")
    subprocess.run([*DATA_SERVER, "pack", source, folder], check=True, capture_output=True)
    return folder
