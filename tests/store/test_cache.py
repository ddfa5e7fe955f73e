"""--cache gives what a load would give, or else loads."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import torch

import graphfeed
from graphfeed_server.cache.entries import entries_in
from graphfeed_server.readers.python import user_code
from graphfeed_server.store import pack
from support.exact import exactly
from support.graphs import assert_same, random_graphs
from support.loads import assert_says, refusal, whole
from support.servers import data_server, load_with_loader, run, wait_until

GRAPHS = random_graphs(40)
CODE = """
import json, os, time
import scales

def rows(count=3, table=""):
    os.write(os.open("../runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT), b"x")
    while os.path.exists("../hold"):
        time.sleep(0.01)
    return [{"a": at * scales.SCALE + json.load(open("offset.json"))} for at in range(count)]
"""


@pytest.fixture
def cache(tmp_path):
    return str(tmp_path / "cache")


@pytest.fixture
def source(tmp_path):
    torch.save(GRAPHS, path := tmp_path / "train.pt")
    return path


def start(*sources, **options):
    """Its datasets, and for each source, whether it came from the cache."""
    datasets, loader = load_with_loader(*sources, **options)
    return datasets, [held.notes[-1].startswith("from the cache") for held in loader.held]


def test_a_second_start_gives_the_same_batches_samples_and_messages(tmp_path, cache):
    named = [graph | {"kind": "ab"[at % 2], "note": "n"} for at, graph in enumerate(GRAPHS)]
    torch.save({"train": [*named[:30], None], "val": named[30:], "mean": 0.5}, parts := tmp_path / "parts.pt")
    torch.save([graph | {"kind": "c"} for graph in GRAPHS], other := tmp_path / "other.pt")
    options = {"rule": "kind=category", "drop": "note,val/y"}
    plain = load_with_loader(parts, other, **options)
    for is_hit in (False, True):
        datasets, loader = load_with_loader(parts, other, cache=cache, **options)
        assert [held.notes[-1].startswith("from the cache") for held in loader.held] == [is_hit] * 2
        assert [held.notes[:-1] for held in loader.held] == [held.notes for held in plain[1].held]
        for ours, theirs in zip(datasets, plain[0], strict=True):
            facts = [(each.name, each.fingerprint, each.warnings, each.drops) for each in (ours, theirs)]
            assert facts[0] == facts[1]
            assert exactly(ours.store.sample(3)) == exactly(theirs.store.sample(3))
    (alone,), used = start(other, cache=cache, rule="kind=category")
    assert (alone.fields[-1].categories, used) == (["c"], [False])
    assert "matches no field" in refusal(parts, other, cache=cache, **options | {"drop": "note,val/y,other/z"})


def test_a_changed_file_is_loaded_again_and_its_old_entries_go(source, cache, tmp_path):
    torch.save(GRAPHS[:5], val := tmp_path / "val.pt")
    assert [start(source, val, cache=cache)[1] for _ in range(2)] == [[False, False], [True, True]]
    assert start(source, cache=cache, drop="y")[1] == [False]
    before = source.stat()
    torch.save(GRAPHS[::-1], source)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start(source, val, cache=cache)[1] == [False, True]
    assert len(entries_in(cache)) == 2
    assert_same(whole(source, cache=cache), whole(source))


def test_only_the_last_few_sets_of_options_stay(source, cache):
    for name in "abcdb":
        used = start(source, cache=cache, rename=f"y={name}")[1]
    assert used == [True]
    assert [entry.label().options for entry in entries_in(cache)] == [[f"--rename=y={name}"] for name in "bdc"]


@pytest.mark.slow
def test_any_damage_costs_a_load_and_nothing_else(source, cache):
    rng, expected = random.Random(0), start(source, cache=cache)[0][0].fingerprint
    (entry,) = entries_in(cache)
    for _ in range(25):
        file = rng.choice([entry.folder / "label.json", *sorted(entry.pack.iterdir())])
        content = bytearray(file.read_bytes())
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(7)
        file.write_bytes(rng.choice([content, content[: len(content) // 2]])) if rng.random() < 0.8 else file.unlink()
        (dataset,), used = start(source, cache=cache)
        assert (dataset.fingerprint, used) == (expected, [False])
    assert start(source, cache=cache)[1] == [True]


def test_another_pack_in_its_place_is_not_taken(source, cache, tmp_path):
    torch.save(GRAPHS[:5], val := tmp_path / "val.pt")
    start(source, val, cache=cache)
    one, other = (entry.pack for entry in entries_in(cache))
    one.rename(aside := tmp_path / "aside"), other.rename(one), aside.rename(other)
    datasets, used = start(source, val, cache=cache)
    assert (list(map(len, datasets)), used) == ([40, 5], [False, False])


def test_a_full_disk_or_a_folder_that_cannot_be_made_is_a_warning(source, cache, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pack, "_sync", full)
    for folder, cause in [(cache, "No space left"), (str(source / "below"), "Not a directory")]:
        (dataset,), loader = load_with_loader(source, cache=folder)
        assert len(dataset) == 40
        assert_says(loader.held[0].notes[-1], "not cached", cause)
    assert not list(Path(cache).glob("*/*"))


def test_with_mmap_it_is_served_from_the_cache_at_once(source, cache):
    assert [start(source, cache=cache, mmap=True)[0][0].mapped for _ in range(2)] == [True, True]
    assert_same(whole(source, cache=cache, mmap=True), whole(source))


VOCABULARY = "seen = {}\ndef code(row):\n    return seen.setdefault(row['atom'], len(seen))"


def test_code_that_keeps_a_vocabulary_runs_for_the_earlier_sources_too(tmp_path, cache):
    def codes(**atoms):
        for name, text in atoms.items():
            (tmp_path / f"{name}.jsonl").write_text("\n".join(json.dumps({"atom": atom}) for atom in text))
        user_code._import.cache_clear()  # as in a new process
        sources = (tmp_path / "train.jsonl", tmp_path / "val.jsonl")
        datasets, used = start(*sources, preprocess=f"{tmp_path}/vocabulary.py:code", cache=cache)
        return [datasets[1].store.sample(at) for at in range(2)], used

    (tmp_path / "vocabulary.py").write_text(VOCABULARY)
    assert codes(train="CNO", val="CO") == ([0, 2], [False, False])
    assert codes() == ([0, 2], [True, True])
    assert codes(val="OC") == ([2, 0], [False, False])
    assert codes(train="NOC") == ([1, 2], [False, False])


READING = """
import glob, json, os, numpy

class Rows:
    def __init__(self):
        if not os.path.exists("made.json"):
            json.dump(0, open("made.json", "w"))
        self.made = json.load(open("made.json"))
    def __len__(self):
        return 4
    def __getitem__(self, at):
        return [self.made, int(numpy.memmap("mapped.bin")[0]), len(glob.glob("folder/*/*"))]
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_it_sees_what_workers_read_and_what_the_code_itself_has_made(tmp_path, cache, monkeypatch):
    def first():
        (dataset,), used = start("reading.py:Rows", workers=2, cache=cache)
        return dataset.store.sample(0), *used

    monkeypatch.chdir(tmp_path)
    Path("folder/a").mkdir(parents=True)
    Path("reading.py").write_text(READING), Path("mapped.bin").write_bytes(b"\0")
    assert [first(), first()] == [([0, 0, 0], False), ([0, 0, 0], True)]
    Path("made.json").write_text("1")
    assert first() == ([1, 0, 0], False)
    Path("mapped.bin").write_bytes(b"\1")
    assert first() == ([1, 1, 0], False)
    Path("folder/b").mkdir(), Path("folder/b/new").touch()
    assert [first(), first()] == [([1, 1, 1], False), ([1, 1, 1], True)]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name, text in {"data.py": CODE, "scales.py": "SCALE = 2", "offset.json": "1", "table.bin": "a"}.items():
        (folder / name).write_text(text)
    return folder


def inspecting(cache, *options):
    return ["data-server", "inspect", "data.py:rows", "--arg=table=table.bin", *options, "--cache", cache]


def runs(project):
    return len((project.parent / "runs").read_bytes())


@pytest.mark.slow
def test_the_users_code_runs_again_only_when_something_that_it_read_has_changed(project, cache):
    (packages := project.parent / "site-packages").mkdir()
    (packages / "Fancy_Lib-1.0.dist-info").mkdir()
    (packages / "Fancy_Lib-1.0.dist-info/METADATA").write_text("Name: fancy-lib\nVersion: 1.0\n")
    (packages / "Fancy_Lib-1.0.dist-info/top_level.txt").write_text("fancy\n")
    (packages / "fancy.py").write_text("")
    (project / "scales.py").write_text("import fancy\nSCALE = 2")
    env = {"PYTHONPATH": os.pathsep.join([str(packages), *sys.path])}

    def said():
        return run(*inspecting(cache), cwd=project, env=env).stdout

    assert "not from the cache" in said()
    (project / "model.py").write_text("# no part of the load")
    assert_says(said(), "rows: from the cache", "cannot see")
    assert runs(project) == 1
    for name, text in {"scales.py": "import fancy\nSCALE = 3", "offset.json": "2"}.items():
        (project / name).write_text(text)
        assert f"{name} has changed" in said()
    (project / "table.bin").write_text("b")
    assert "not from the cache" in said()
    (packages / "Fancy_Lib-1.0.dist-info").rename(packages / "Fancy_Lib-1.1.dist-info")
    assert "not from the cache" in said()
    assert runs(project) == 5


@pytest.mark.slow
def test_jobs_that_start_together_build_it_once_and_a_killed_one_leaves_nothing(project, cache):
    def job():
        return subprocess.Popen(inspecting(cache), cwd=project, stdout=subprocess.PIPE, text=True)

    def has_opened_the_lock(process):
        return any(link.resolve().name == "lock" for link in Path(f"/proc/{process.pid}/fd").iterdir())

    (hold := project.parent / "hold").touch()
    with job() as killed:
        wait_until((project.parent / "runs").exists)
        assert has_opened_the_lock(killed) and "Left 1" in data_server("cache", cache, "--clear").stdout
        killed.send_signal(signal.SIGKILL)
    with job() as one, job() as other:
        wait_until(lambda: runs(project) == 2)
        hold.unlink()
        said = sorted("not from the cache" in each.communicate()[0] for each in (one, other))
    assert (said, runs(project), one.returncode, other.returncode) == ([False, True], 2, 0, 0)
    (listed,) = json.loads(data_server("cache", cache, "--json").stdout)
    assert listed["source"] == f"{project}/data.py:rows" and listed["bytes"] > 0
    assert "data.py:rows" in data_server("cache", cache).stdout
    assert "Removed 1" in data_server("cache", cache, "--clear").stdout
    assert not list(Path(cache).glob("*/*"))


@pytest.mark.slow
def test_a_server_that_ran_no_code_goes_stale_with_that_code(project, cache, monkeypatch):
    monkeypatch.chdir(project)
    assert list(graphfeed.load("data.py:rows", cache=cache)) == [{"a": 1}, {"a": 3}, {"a": 5}]
    wait_until(lambda: "no server" in data_server("status", "--all").stdout)
    held = graphfeed.load("data.py:rows", cache=cache)
    assert (held[2], runs(project)) == ({"a": 5}, 1)
    (project / "scales.py").write_text("SCALE = 3")
    assert graphfeed.load("data.py:rows", cache=cache)[2] == {"a": 7}


def test_a_source_is_not_taken_for_its_folder(source):
    assert "write --cache last" in data_server("serve", source, "--cache", source, check=False).stderr


def test_it_sees_the_files_that_a_trusted_hdf5_file_names(tmp_path, cache):
    def rows(value):
        with h5py.File(tmp_path / "part.h5", "w") as file:
            file["label"] = [value] * 3
        return whole(tmp_path / "top.h5", trust=True, cache=cache)["label"].tolist()

    with h5py.File(tmp_path / "top.h5", "w") as file:
        file["label"] = h5py.ExternalLink("part.h5", "label")
    assert [rows(1), rows(2)] == [[1] * 3, [2] * 3]
