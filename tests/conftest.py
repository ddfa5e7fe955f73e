import gc
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import time
import uuid

import psutil
import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

RUN_VARIABLE = "GRAPHFEED_TEST_RUN"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def private_run():
    """Keeps the run away from the user's own servers, and fails it if it leaves a process behind."""
    folder, mark = tempfile.mkdtemp(prefix="gf", dir="/tmp"), uuid.uuid4().hex  # short, for socket paths
    os.environ.pop("GRAPHFEED_ADDRESS", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of servers would compile its source
    os.environ.update({"TMPDIR": folder, RUN_VARIABLE: mark, "OMP_NUM_THREADS": "1"})
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    tempfile.tempdir = folder
    torch.set_num_threads(1)
    gc.freeze()  # or the collection that ends each load would walk all of torch
    yield
    gc.collect()  # samples keep their server
    deadline = time.monotonic() + 15
    while (left := _processes_of(mark)) and time.monotonic() < deadline:
        time.sleep(0.1)
    commands = [process.info["cmdline"] for process in left]
    for process in left:
        process.kill()
    tempfile.tempdir = None
    shutil.rmtree(folder, ignore_errors=True)
    assert not commands, f"the tests left processes behind: {commands}"


@pytest.fixture
def forking():
    """For workers that run a local function. From Python 3.14 on they are not forked by default."""
    default = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(default, force=True)


def _processes_of(mark):
    return [
        process
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get(RUN_VARIABLE) == mark
        and process.pid != os.getpid()
        # multiprocessing keeps these helpers for as long as we live
        and not (
            process.ppid() == os.getpid()
            and re.search("resource_tracker|forkserver", " ".join(process.info["cmdline"]))
        )
    ]
