"""A pack gives its source's batches, survives a killed `pack`, and is refused by name when damaged."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import tensor

from graphfeed import GraphFeedError
from graphfeed_server.progress import Progress
from graphfeed_server.rules.packed import Packed, write_pack
from graphfeed_server.store.pack import claim_folder
from support.exact import exactly
from support.graphs import assert_right, assert_same, random_graphs
from support.loads import assert_holds, assert_says, batches, refusal, saved, whole
from support.servers import data_server, load, serve_here

GRAPHS = random_graphs(20)
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "pack_v1"
VERSION_1_RULES = "tokens=pad:-100,kind=category"


def version_1_samples():
    """What the fixture was packed from, with VERSION_1_RULES."""
    from torch_geometric.data import HeteroData

    def sample(n):
        graph = HeteroData()
        graph["drug"].x, graph["protein"].x = torch.full((n, 2), n / 2), torch.full((2, 1), n, dtype=torch.bfloat16)
        graph["drug", "binds", "protein"].edge_index = tensor([[n - 1], [1]])
        return {"graph": graph, "tokens": [n] * n, "kind": "ab"[n % 2], "pair": (n, {"name": f"n{n}"})}

    return [sample(1), None, sample(2), sample(3)]


def packed(source, folder, **options):
    with claim_folder(folder):
        write_pack(Packed({"": load(source, **options)[0]}, None, []), folder, Progress())
    return folder


@pytest.mark.parametrize("mmap", [False, True])
def test_a_version_1_pack_still_opens(mmap):
    batch = whole(VERSION_1, {"format": "dict"}, mmap=mmap)
    assert_holds(
        batch,
        sample_index=tensor([0, 2, 3]),
        tokens=tensor([[1, -100, -100], [2, 2, -100], [3, 3, 3]]),
        kind=tensor([1, 0, 1]),
        pair=(tensor([1, 2, 3]), {"name": ["n1", "n2", "n3"]}),
    )
    assert_holds(batch["graph"]["drug", "binds", "protein"], edge_index=tensor([[0, 2, 5], [1, 3, 5]]))
    assert_holds(batch["graph"]["protein"], x=tensor([[1], [1], [2], [2], [3], [3]], dtype=torch.bfloat16))
    assert_same(batch, whole(saved(version_1_samples()), {"format": "dict"}, rule=VERSION_1_RULES))


def test_a_version_1_pack_and_its_source_keep_their_fingerprint():
    stores = load(VERSION_1) + load(saved(version_1_samples()), rule=VERSION_1_RULES)
    assert [store.fingerprint for store in stores] == ["f3b2869b8787b1634db557eed4a468fb"] * 2


def test_the_command_packs_with_its_options_and_numpy_reads_the_arrays(tmp_path):
    source, folder = saved([graph | {"note": "n"} for graph in GRAPHS]), tmp_path / "new" / "pack"
    assert "20 samples" in data_server("pack", source, folder, "--drop", "note").stdout
    assert_same(batches(folder, 7, drop="note"), batches(saved(GRAPHS), 7))
    assert_says(refusal(folder, drop="y"), folder, "--drop y", "Pack the source again")
    arrays = [np.load(path) for path in folder.glob("*.npy")]
    assert any(np.array_equal(array, torch.cat([graph["x"] for graph in GRAPHS]).flatten()) for array in arrays)


def test_packs_that_were_made_apart_share_their_category_codes(tmp_path):
    folders = [packed(saved([{"k": k} for k in name]), tmp_path / name, rule="k=category") for name in ("cb", "ac")]
    with serve_here(*folders, mmap=True) as served:
        assert [served.dataset(name, 2).info.fields["k"].categories for name in ("cb", "ac")] == [list("abc")] * 2
        assert [next(iter(served.dataset(name, 2)))["k"].tolist() for name in ("cb", "ac")] == [[2, 1], [0, 2]]


def test_a_mapped_pack_can_be_replaced_under_its_server(tmp_path):
    with serve_here(packed(saved(GRAPHS), tmp_path), mmap=True) as served:
        packed(saved(GRAPHS[:3]), tmp_path)
        assert_right(next(iter(served.dataset(None, 20))), GRAPHS)
    assert len(load(tmp_path)[0]) == 3


def test_pack_takes_only_a_folder_that_is_its_own(tmp_path):
    with claim_folder(tmp_path), pytest.raises(GraphFeedError, match="another `pack`"):
        packed(saved(GRAPHS), tmp_path)
    (tmp_path / "manifest.json").write_text("mine")
    with pytest.raises(GraphFeedError, match="is no pack"):
        packed(saved(GRAPHS), tmp_path)
    assert (tmp_path / "manifest.json").read_text() == "mine"


def test_mmap_needs_a_pack():
    assert "data-server pack" in refusal(saved(GRAPHS), mmap=True)


def test_a_newer_format_is_named(tmp_path):
    manifest = packed(saved(GRAPHS), tmp_path) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    assert_says(refusal(tmp_path), tmp_path, "format version 3", "Upgrade")


@pytest.mark.parametrize("mmap", [False, True])
def test_any_damage_is_refused_by_name(tmp_path, mmap):
    folder, rng = shutil.copytree(VERSION_1, tmp_path / "pack"), random.Random(0)
    for path in sorted(folder.iterdir()):
        content = path.read_bytes()
        for _ in range(150 if path.name == "manifest.json" else 4):
            flipped = bytearray(content)
            flipped[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
            path.write_bytes(rng.choice([flipped, flipped, content[: rng.randrange(len(content))], content + b"0"]))
            message = refusal(folder, mmap=mmap)
            assert str(folder) in message and (path.name in message or "format version" in message)
        path.unlink()
        assert_says(refusal(folder, mmap=mmap), folder, path.name)
        path.write_bytes(content)


# For each number on its input, forks the real command, and kills it at that call that touches a file.
KILLER = """
import os, signal, sys
from graphfeed_server.cli import main
from graphfeed_server.cli import pack

def count(_frame, event, function):
    global left
    if event == "c_call" and function.__name__ in ("open", "write", "fsync", "replace", "unlink", "mkdir"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    left = int(line)
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        write_pack = pack.write_pack
        pack.write_pack = lambda *arguments: (sys.setprofile(count), write_pack(*arguments))
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_the_source_and_one_whole_pack(tmp_path):
    source, folder = tmp_path / "new.jsonl", tmp_path / "pack"
    source.write_text(text := '{"a": [1, 2]}\n{"a": [3]}\n')
    earlier = packed(saved(GRAPHS), tmp_path / "earlier")
    old, new = load(earlier)[0].fingerprint, load(source)[0].fingerprint
    command = [sys.executable, "-c", KILLER, "pack", source, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as killer:

        def is_killed_at(moment):
            print(moment, file=killer.stdin, flush=True)
            code = int(killer.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return bool(code)

        assert is_killed_at(3)
        assert_says(refusal(folder), folder, "interrupted")
        assert not is_killed_at(10**6)
        assert len(os.listdir(folder)) == 3  # what the killed one left is gone

        found = []
        for moment in range(1000):
            shutil.rmtree(folder)
            shutil.copytree(earlier, folder)
            if not is_killed_at(moment):
                break
            found.append(load(folder)[0].fingerprint)
    assert set(found) == {old, new}
    assert source.read_text() == text


@pytest.mark.slow
def test_inspect_leaves_a_pack_on_disk_and_keeps_to_its_limit(tmp_path):
    def facts(*arguments, **options):
        return json.loads(data_server("inspect", *arguments, "--json", **options).stdout)

    source = saved([GRAPHS[0], None, *GRAPHS[1:]])
    ours, theirs = facts(packed(source, tmp_path / "small"), "--limit", 5), facts(source, "--limit", 5)
    theirs["fields"] = {name: field | {"saved_bytes": None} for name, field in theirs["fields"].items()}
    keys = ("num_samples", "num_nodes", "fields", "dropped", "partial", "fingerprint")
    assert [ours[key] for key in keys] == [theirs[key] for key in keys]
    large = packed(saved([{"a": torch.rand(1 << 18).expand(200, -1)}]), tmp_path / "large")
    assert facts(large, env={"GRAPHFEED_MEMORY_LIMIT": "300M"})["bytes"] == 200 << 20


def test_a_pack_is_refused_another_padding_value(tmp_path):
    folder = packed(saved([{"a": [1]}, {"a": [1, 2]}]), tmp_path, rule="a=pad:-100")
    assert "not made with --rule a=pad." in refusal(folder, rule="a=pad")
    assert len(load(folder, rule="a=pad:-100")[0]) == 2


def version_2_samples():
    """What the fixture was packed from, with VERSION_2_OPTIONS. It has every form, and every kind of field."""

    def sample(n):
        edges = tensor([[0, n], [n, 1], [1, 0]][: 4 - n])
        graph = {"pos": torch.full((n + 1, 3), n / 2), "edge_index": edges, "reverse": torch.arange(4 - n).flip(0)}
        rest = {"energy": n / 3, "rounded": [n / 10, n, True], "kind": "ab"[n % 2], "pair": (np.int16(n), {"set": {n}})}
        return graph | rest | {"bag": torch.eye(2).to_sparse(), "note": f"n{n}"} | ({"y": [n]} if n != 2 else {})

    return [sample(1), None, sample(2), sample(3), {"odd": 1}]


VERSION_2 = VERSION_1.with_name("pack_v2")
VERSION_2_OPTIONS = {"rule": "reverse=index:edges,kind=category", "fill": "y=-1", "drop": "pair.1", "skip_bad": True}


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.filterwarnings("ignore:graphfeed")
def test_a_version_2_pack_gives_its_batches_and_its_samples(mmap):
    source = saved(samples := version_2_samples())
    (dataset,) = load(VERSION_2, mmap=mmap)
    assert dataset.fingerprint == load(source, **VERSION_2_OPTIONS)[0].fingerprint
    assert_same(batch := whole(VERSION_2, mmap=mmap), whole(source, **VERSION_2_OPTIONS))
    assert_holds(batch, reverse=tensor([2, 1, 0, 4, 3, 5]), y=tensor([1, -1, 3]))
    assert [dataset.store.sample(at) for at in (1, 4)] == [None, {"odd": 1}]
    for at in (0, 2, 3):
        assert exactly(dataset.store.sample(at)) == exactly(samples[at] | {"pair": samples[at]["pair"][:1]})
