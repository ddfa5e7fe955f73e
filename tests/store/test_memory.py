"""Data that will not fit is refused in words, and a pack serves it all the same."""

import json
import os
import pickle
import sys

import numpy as np
import pytest
import torch

from graphfeed import GraphFeedError
from graphfeed_server import memory
from support.loads import assert_says, saved, written
from support.servers import Server, data_server, run

GB = 1 << 30
V2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": 4 * GB,
    "sys/fs/cgroup/job/memory.current": 3 * GB,
    "sys/fs/cgroup/job/memory.stat": f"anon {GB}\nshmem {GB}\ninactive_file {GB // 2}\nactive_file {GB // 2}\n",
}
V1_IN_A_CONTAINER = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 5 * GB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 3 * GB,
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {GB}\n",
}


@pytest.mark.parametrize(
    ("files", "free", "bound"),
    [
        ({}, 8, "machine"),
        (V2, 2, "cgroup"),
        (V1_IN_A_CONTAINER, 3, "cgroup"),
        (V2 | {"sys/fs/cgroup/job/memory.max": 99 * GB}, 8, "machine"),
        (V2 | {"sys/fs/cgroup/job/memory.stat": None}, 1, "cgroup"),
    ],
)
def test_the_tightest_limit_counts_and_page_cache_is_free(tmp_path, files, free, bound):
    for name, content in (files | {"proc/meminfo": f"MemFree: 1 kB\nMemAvailable:  {8 << 20} kB\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            (tmp_path / name).write_text(str(content))
    available, why = memory.available(tmp_path)
    assert (available, bound in why) == (free * GB, True)


def test_a_limit_that_is_no_size_is_named(monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "lots")
    with pytest.raises(GraphFeedError, match="not a size"):
        memory.available()


@pytest.mark.slow
def test_data_over_the_limit_is_refused_then_packed_and_mapped(tmp_path, monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "240M")
    rows = torch.rand(256, 2**18)
    source = saved([{"x": row.clone()} for row in rows])
    folder = tmp_path / "pack"
    assert_says(data_server("inspect", source, check=False).stderr, source, "does not fit", "--mmap")
    data_server("pack", source, folder)
    os.remove(source)
    assert_says(data_server("run", folder, "--", "true", check=False).stderr, folder, "does not fit", "--mmap")
    with Server(folder, "--mmap") as server:
        seen = []
        for batch in server.dataset(None, 4, shuffle=True):
            assert torch.equal(batch["x"], rows[batch["sample_index"]])
            seen += batch["sample_index"].tolist()
    assert sorted(seen) == list(range(256))
    for path in folder.iterdir():
        path.unlink()


def test_an_endless_source_is_stopped(monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "200M")
    code = "import itertools, numpy\nrows = ({'x': numpy.full(10_000, at)} for at in itertools.count())\n"
    done = data_server("inspect", f"{written(code, 'endless.py')}:rows", check=False)
    assert done.returncode == 1
    assert_says(done.stderr, "endless.py:rows", "does not fit", "--mmap")


def test_a_pickle_that_swells_is_stopped_while_it_is_read(monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "300M")
    tuple_of_empty_dicts = b"\x80\x02(" + b"}" * 5_000_000 + b"tN\x86."
    done = data_server("inspect", written(tuple_of_empty_dicts, "a.pkl"), check=False)
    assert_says(done.stderr, "a.pkl", "does not fit", "--mmap")


def cycle(container):
    if isinstance(container, list):
        container += [container, container]
    else:
        container.update(a=container, b=container)
    return container


def laughs(levels):
    value = [0] * 10
    for _ in range(levels):
        value = [value] * 10
    return [{"a": value}]


def hostile_inputs():
    def pickled(value):
        return written(pickle.dumps(value), "a.pkl")

    giant = [{"a": torch.zeros(1).expand(2**15, 2**15)}]
    same = f"--preprocess={written('same = lambda sample: sample', 'same.py')}:same"
    return [
        ([written(b"\x80\x02" + b"]" * 10**6 + b"a" * (10**6 - 1) + b".", "a.pkl")], "nested more than 64"),
        ([written(b"\x80\x02N" + b"\x85" * 10**6 + b".", "a.pkl")], "nested more than 64"),
        ([written(b"\x80\x02]r\xff\xff\xff\x7f.", "a.pkl")], "broken at byte"),
        ([written(b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".", "a.pkl")], "ends too early"),
        ([pickled(laughs(12))], "so often"),
        ([pickled(cycle([]))], "64 levels"),
        ([pickled([{"a": cycle([])}])], "64 levels"),
        ([pickled([{"a": [cycle({})]}])], "64 levels"),
        ([pickled([{"a": cycle([])}]), "--rule=a=list"], "field a"),
        ([pickled([{"a": cycle([])}]), same], "nested more than 64"),
        ([pickled([dict.fromkeys(range(5000), 0)])], "more than 4,096"),
        ([pickled([{"a": np.zeros([1] * 17)}])], "16 dimensions"),
        ([saved(giant)], "does not fit"),
        ([saved(giant), "--rule=a=list"], "does not fit"),
        ([saved(giant), same], "does not fit"),
        ([pickled(giant)], "does not fit"),
        ([saved([torch.zeros(1).expand(2**30, 2**30)])], "elements"),
        ([saved({"x": torch.zeros(2**39, 0)})], "does not fit"),
        ([written("[" * 10**6, "a.json")], "64"),
    ]


CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
from graphfeed_server.cli import main
messages = []
for arguments in json.load(sys.stdin):
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as stop:
        messages.append(stop.code)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([messages, int(peak.split()[1]) << 10]))
"""


def test_input_past_a_limit_is_refused_in_little_memory_and_time():
    cases = hostile_inputs()
    commands = json.dumps([["inspect", *map(str, arguments)] for arguments, _ in cases])
    done = run(sys.executable, "-c", CAPPED, input=commands, env={memory.LIMIT_VARIABLE: "2G"})
    messages, peak = json.loads(done.stdout.splitlines()[-1])
    for (arguments, problem), message in zip(cases, messages, strict=True):
        assert_says(str(message), arguments[0], problem, "\n")
    assert peak < 600 << 20
