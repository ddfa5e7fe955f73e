"""One version of graphfeed, run in processes of its own through its command line and its public names."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .server import DATA_SERVER
from .workloads import FOLDER

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Running:
    address: str
    pid: int
    ready_seconds: float


class Side:
    def __init__(self, name: str, tree: Path) -> None:
        self.name = name
        packages = sorted({str(path.parents[1]) for path in tree.glob("*/graphfeed*/__init__.py")})
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(packages), "OMP_NUM_THREADS": "1"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or only a tree that has run before would have bytecode
        self._options: dict[str, Any] = {"env": environment, "cwd": ROOT, "text": True}
        found = self._output([sys.executable, "-c", "import graphfeed_server; print(graphfeed_server.__file__)"])
        if not Path(found).is_relative_to(tree):
            sys.exit(f"{name} would run {found.strip()}, which is not its own code.")

    @classmethod
    def of_commit(cls, commit: str) -> "Side":
        """The checkout is kept, and numba's cache with it."""
        named = subprocess.run(["git", "rev-parse", "--short", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True)
        if named.returncode:
            sys.exit(f"This repository has no commit {commit}.")
        name = named.stdout.decode().strip()
        tree = FOLDER.resolve() / f"commit_{name}"
        if not tree.exists():
            draft = tempfile.mkdtemp(dir=FOLDER)
            archive = subprocess.run(["git", "archive", name], cwd=ROOT, capture_output=True, check=True)
            subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
            os.rename(draft, tree)
        return cls(name, tree)

    def command(self, *arguments: object) -> str:
        return self._output([*DATA_SERVER, *map(str, arguments)])

    @contextlib.contextmanager
    def serving(self, *arguments: object) -> Iterator[Running]:
        with tempfile.TemporaryDirectory() as folder:
            command, said = [*DATA_SERVER, "serve", "--address", f"{folder}/s", *map(str, arguments)], ""
            started = time.perf_counter()
            with subprocess.Popen(command, stderr=subprocess.PIPE, **self._options) as server:
                try:
                    while "ready at" not in (line := server.stderr.readline()):  # polling would take from its load
                        said += line or sys.exit(f"The server of {self.name} failed:\n{said}")
                    yield Running(f"{folder}/s", server.pid, time.perf_counter() - started)
                finally:
                    server.terminate()

    @contextlib.contextmanager
    def trainer(self) -> Iterator[Callable[..., float]]:
        """A function that takes a dataset's options, and gives its batches per second."""
        command = [sys.executable, "-m", "benchmarks.trainer"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **self._options) as process:

            def rate(**options: object) -> float:
                print(json.dumps(options), file=process.stdin, flush=True)
                return float(process.stdout.readline() or sys.exit(f"The trainer of {self.name} failed."))

            yield rate

    def _output(self, command: list[str]) -> str:
        done = subprocess.run(command, capture_output=True, **self._options)
        if done.returncode:
            sys.exit(f"{self.name}: {' '.join(command)} failed:\n{done.stderr}")
        return done.stdout
