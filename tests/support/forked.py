"""Ranks as forks of a process that has done the imports, which spares each rank seconds of them.

    python -m support.forked RANKS MODULE:FUNCTION FOLDER

Each rank has torchrun's variables, calls the function with the arguments in FOLDER, and leaves its result there.
"""

import importlib
import json
import multiprocessing
import os
import shutil
import socket
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path

import pytest

from support.servers import ROOT, run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def mpirun(script, *arguments):
    """The words of the command, for two ranks."""
    if not shutil.which("mpirun"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Open MPI's mpirun (Debian: openmpi-bin)")
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, sys.executable, script, *arguments]


def on_ranks(ranks, function, *arguments, imports=(), env=None):
    """What `function`, from a module in support/, returns in each of so many new processes."""
    folder = Path(tempfile.mkdtemp())
    (folder / "arguments").write_text(json.dumps(arguments, default=str))
    target = f"{function.__module__}:{function.__name__}"
    env = {"PYTHONPATH": str(ROOT / "tests")} | (env or {})
    run(sys.executable, "-m", "support.forked", ranks, target, folder, *imports, env=env, cwd=folder)
    return [json.loads((folder / str(rank)).read_text()) for rank in range(ranks)]


def _rank(function, folder, rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    result = function(*json.loads((folder / "arguments").read_text()))
    (folder / str(rank)).write_text(json.dumps(result))


def _main(ranks, target, folder, *imports):
    module, name = target.split(":")
    function = getattr(importlib.import_module(module), name)
    for each in imports:
        importlib.import_module(each)
    os.environ.update(WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    fork = multiprocessing.get_context("fork")
    running = [fork.Process(target=_rank, args=(function, Path(folder), rank)) for rank in range(int(ranks))]
    for process in running:
        process.start()
    while running:
        wait([process.sentinel for process in running])
        ended = [process for process in running if not process.is_alive()]
        running = [process for process in running if process not in ended]
        if any(process.exitcode for process in ended):
            for process in running:
                process.kill()
            sys.exit("a rank failed")


if __name__ == "__main__":
    _main(*sys.argv[1:])
