"""`launch` starts a new server when anything that the last one read has changed, and only then."""

import contextlib
import os
import py_compile
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import graphfeed
from graphfeed_common import inputs
from graphfeed_common.load_request import LoadRequest, Source
from graphfeed_common.source_key import key_of
from support.servers import ROOT, run, wait_until

SOURCE = """
import glob, importlib, json, os, pathlib, tempfile
import numpy as np
import direct
try:
    import optional
except ImportError:
    pass

def samples():
    from package import lazy
    with open("load.log", "a") as log:
        log.write("loading")
    runs = int(pathlib.Path("runs.txt").read_text())
    pathlib.Path("runs.txt").write_text(str(runs + 1))
    with tempfile.TemporaryDirectory() as folder:
        os.system(f"echo 1 > {folder}/unpacked")
        open(f"{folder}/unpacked").close()
    os.listdir(".")
    tempfile.NamedTemporaryFile(dir=".").close()
    return [{
        "direct": direct.VALUE,
        "transitive": direct.deeper.VALUE,
        "lazy": lazy.VALUE,
        "by_name": importlib.import_module("package.by_name").VALUE,
        "config": json.loads(open("config.json").read()),
        "large": int(np.load("large.npy", mmap_mode="r+")[-1]),
        "globbed": sum(int(open(name).read()) for name in glob.glob("part*.txt")),
        "listed": sum(int(path.read_text()) for path in pathlib.Path("shards").iterdir() if path.suffix == ".dat"),
    }]
"""
PROJECT = {
    "source.py": SOURCE,
    "direct.py": "import deeper\nVALUE = 1",
    **dict.fromkeys(["deeper.py", "package/__init__.py", "package/lazy.py", "package/by_name.py"], "VALUE = 1"),
    **dict.fromkeys(["config.json", "part1.txt", "shards/a.dat", "runs.txt"], "1"),
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def edit_unseen(name, old=b"= 1", new=b"= 2"):
    """The size and the modification time stay."""
    before, (head, found, tail) = os.stat(name), Path(name).read_bytes().rpartition(old)
    assert found and len(old) == len(new)
    Path(name).write_bytes(head + new + tail)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


def first_sample():
    with graphfeed.RemoteGraphDataset(device="cpu") as dataset:
        return {field: dataset.column(field)[0] for field in dataset.info.fields}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Each server stays until the test ends."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(graphfeed.launch(*arguments, **options))


@pytest.mark.slow
def test_each_thing_that_a_python_source_reads_counts_and_what_a_job_writes_does_not(launch):
    write(PROJECT)
    np.save("large.npy", np.ones(2 << 20, np.uint8))
    for name in Path().rglob("*.py"):
        py_compile.compile(name)
    first = launch("source.py:samples")
    assert set(first_sample().values()) == {1}

    write(dict.fromkeys(["train.log", "last.pt", "metrics.json", "shards/notes.log", "run1/train.py"], "a job's"))
    write({"config.json": "1", "load.log": ""})
    shutil.rmtree("__pycache__")
    assert launch("source.py:samples").address == first.address

    record = first.address.replace(".sock", ".inputs")
    modules = ["direct.py", "deeper.py", "package/__init__.py", "package/lazy.py", "package/by_name.py"]
    for name in [*modules, "config.json", "part2.txt", "shards/b.dat", "optional.py"]:
        before = Path(name).read_text() if os.path.exists(name) else None
        write({name: "2"})
        assert inputs.has_changed(record), name
        os.remove(name) if before is None else write({name: before})
        assert not inputs.has_changed(record), name

    for name in modules:
        py_compile.compile(name, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        edit_unseen(name)
    write({"config.json": "2", "part2.txt": "1", "shards/b.dat": "1"})
    second = launch("source.py:samples")
    assert first_sample() == dict.fromkeys(first_sample(), 2) | {"large": 1}

    first.close()  # a rank that comes late finds the server of the others, and not the first free name
    assert launch("source.py:samples").address == second.address != first.address
    edit_unseen("large.npy", b"\x01", b"\x02")
    launch("source.py:samples")
    assert set(first_sample().values()) == {2}


@pytest.mark.slow
def test_the_imports_of_a_preprocess_file_and_of_a_trusted_pickle_count(launch):
    write(
        {
            "tools/steps.py": "def scale(sample):\n    import factor\n    return sample | {'scaled': factor.VALUE}",
            "tools/factor.py": "VALUE = 1",
            "kinds.py": "VALUE = 1\ndef make():\n    return [{'made': VALUE}]",
            "data.pkl": "ckinds\nmake\n(tR.",
        }
    )
    seen = []
    for edited in (None, "tools/factor.py", "kinds.py"):
        if edited:
            edit_unseen(edited)
        launch("data.pkl", trust=True, preprocess="tools/steps.py:scale")
        seen.append(first_sample())
    assert seen == [{"made": 1, "scaled": 1}, {"made": 1, "scaled": 2}, {"made": 2, "scaled": 2}]


@pytest.mark.slow
def test_an_edit_during_a_load_is_seen_without_waiting_for_that_load(launch):
    waits = "import os, time, setting\nopen('began', 'w')\nwhile setting.VALUE == 1 and not os.path.exists('go'):\n"
    write({"slow.py": waits + "    time.sleep(0.01)\nsamples = [{'y': setting.VALUE}]", "setting.py": "VALUE = 1"})
    background = "data-server run slow.py:samples -- touch done >/dev/null 2>&1 &"
    run("sh", "-c", background)
    try:
        wait_until(Path("began").exists)
        edit_unseen("setting.py")
        code = "import graphfeed; print(graphfeed.RemoteGraphDataset().column('y'))"
        assert run("data-server", "run", "slow.py:samples", "--", sys.executable, "-c", code).stdout == "[2]\n"
    finally:
        Path("go").touch()
        wait_until(Path("done").exists)


def key(location):
    return key_of(LoadRequest((Source.of(str(location)),)), [])


@pytest.mark.parametrize("place", ["", "raw", "T/raw", "raw_cleaned", "T/raw_cleaned", "any"])
def test_the_key_of_a_tu_folder_follows_its_tables_alone(place, tmp_path):
    folder = tmp_path / place
    write({folder / "T_A.txt": "1, 2", folder / "T_graph_indicator.txt": "1\n1"})
    keys = [key(tmp_path)]
    write({folder / "train_log.txt": "", tmp_path / "processed/data.pt": ""})
    assert key(tmp_path) == keys[0]
    write({folder / "T_graph_labels.txt.gz": "1"})
    keys.append(key(tmp_path))
    write({folder / "T_A.txt": "2, 1\n1, 2"})
    keys.append(key(tmp_path))
    (folder / "T_graph_indicator.txt").unlink()
    assert len({*keys, key(tmp_path)}) == 4


def test_the_key_of_a_pack_follows_its_own_files_alone(tmp_path):
    pack = shutil.copytree(ROOT / "tests/fixtures/pack_v1", tmp_path / "pack")
    array, before = next(pack.glob("*.npy")), key(pack)
    write({pack / "predictions.npy": "", pack / "train.log": ""})
    assert key(pack) == before
    copied_at = array.stat().st_ctime_ns
    edit_unseen(array, b"NUMPY", b"numpy")
    wait_until(lambda: array.chmod(0o644) or array.stat().st_ctime_ns != copied_at)  # a file system's clock is coarse
    edited = key(pack)
    array.unlink()
    assert len({before, edited, key(pack)}) == 3
