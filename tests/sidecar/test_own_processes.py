"""The processes that we start take neither their modules nor their cores from where they were started."""

import os
import sys

import psutil
import pytest

from support.jobs import WAITER, Job, ready_pid
from support.servers import data_server, run

pytestmark = pytest.mark.usefixtures("node")
# Python's own, our dependencies, those that a dependency merely tries, and one that Python looks for as it starts.
NAMES = "select random queue secrets profile runpy signal numba grpc click yaml scipy coverage dill sitecustomize"
SCRIPT = "raise SystemExit(f'{__file__} was imported')\n"
COLUMN = "import graphfeed; print(graphfeed.RemoteGraphDataset().column('y').tolist())"


def litter(folder, names=NAMES):
    folder.mkdir(exist_ok=True)
    for name in names.split():
        (folder / f"{name}.py").write_text(SCRIPT)


def test_run_imports_nothing_from_the_working_directory(source, tmp_path):
    litter(tmp_path)
    data_server("run", source, "--", "true", cwd=tmp_path)


def test_python_m_imports_nothing_from_the_working_directory(tmp_path):
    litter(tmp_path, "select random click")
    assert "Usage:" in run(sys.executable, "-m", "graphfeed_server", "--help", cwd=tmp_path).stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", [["code/train.py"], ["-m", "code_too.train"]])
def test_a_launched_source_gets_its_siblings_and_libraries_do_not(tmp_path, command):
    litter(tmp_path / "work")
    home = tmp_path / ("code" if len(command) == 1 else "")
    litter(home, "numba grpc yaml")
    (home / "shared.py").write_text("VALUE = 1")
    (home / "made.py").write_text(
        "import colorsys, near, shared, torch, numpy.random\n"
        "samples = [{'y': colorsys.VALUE + near.VALUE + shared.VALUE}]"
    )
    (tmp_path / "work/near.py").write_text("VALUE = 10")
    (tmp_path / "work/colorsys.py").write_text("VALUE = 100")  # Python has one too, but this is the user's own import
    (tmp_path / "code_too").mkdir()
    (tmp_path / ("code" if len(command) == 1 else "code_too") / "train.py").write_text(
        f"import graphfeed, os; os.chdir({str(tmp_path / 'work')!r}); graphfeed.launch('made:samples'); {COLUMN}"
    )
    assert run(sys.executable, *command, cwd=tmp_path).stdout == "[111]\n"


def test_the_scripts_beside_a_preprocess_file_are_not_taken_for_a_librarys_modules(tmp_path):
    litter(tmp_path, "profile pstats")
    (tmp_path / "factor.py").write_text("VALUE = 3")
    (tmp_path / "steps.py").write_text(
        "import cProfile, factor\ndef scale(row):\n    return {'y': row['y'] * factor.VALUE}"
    )
    (tmp_path / "rows.jsonl").write_text('{"y": 1}')
    data_server("inspect", "rows.jsonl", "--preprocess", "steps.py:scale", cwd=tmp_path)


@pytest.mark.slow
def test_a_trusted_pickle_still_finds_its_classes_in_the_working_directory(tmp_path):
    litter(tmp_path)
    (tmp_path / "kinds.py").write_text("def make():\n    return [{'y': 5}]")
    (tmp_path / "data.pkl").write_text("ckinds\nmake\n(tR.")
    command = ["env", "-C", "/", sys.executable, "-c", COLUMN]
    assert data_server("run", "data.pkl", "--trust", "--", *command, cwd=tmp_path).stdout == "[5]\n"


def test_every_thread_of_a_server_may_use_all_cores_although_its_starter_is_bound_to_one(source):
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        pytest.skip("needs two cores")
    words = ["taskset", "-c", min(cores), "data-server", "run", source, "--", "sh", "-c", WAITER]
    with Job(*words, OMP_PROC_BIND="true") as job:
        server = psutil.Process(ready_pid(job.address))
        assert all(os.sched_getaffinity(thread.id) >= cores for thread in server.threads())
        assert "OMP_PROC_BIND" not in server.environ() and os.sched_getaffinity(job.process.pid) == {min(cores)}
