"""The store in other processes: the same samples by either transport, which no reader can change."""

import collections
import ctypes
import dataclasses
import gc
import mmap
import multiprocessing
import os
import pickle
import resource
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import graphfeed
from graphfeed import GraphFeedError, RemoteGraphDataset
from graphfeed._transport.holding import holding_of_dataset, holding_of_source
from graphfeed_common import grpc_relay
from graphfeed_common.address import Address
from graphfeed_common.contents import Collection
from graphfeed_common.load_request import LoadRequest, Source
from graphfeed_common.store import saved_class_of
from graphfeed_protos import frames
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import DataChangedError, UnavailableError, UsageError
from graphfeed_server.load import HeldSource
from support.exact import exactly
from support.loads import saved, written
from support.servers import (
    TRANSPORTS,
    Server,
    data_server,
    load,
    new_address,
    run,
    serve_here,
    serve_loaded,
    wait_until,
)
from support.sidecar import frame_of_kind, health, is_gone, mock_ring_server, raw_call, state_of

SAMPLES = [
    {"x": torch.full((at + 1, 3), at / 7), "tag": f"s{at}", "pair": (at, [0.1, at]), "half": torch.ones(2).bfloat16()}
    for at in range(20)
]
LARGE = [{"row": torch.arange(size, dtype=torch.float32)} for size in (3, 3_000_000, 5)]
ROWS = """
import collections
Row = collections.namedtuple("Row", "scaled inner")
def rows():
    return [Row(at * int(open(__file__ + ".scale").read()), {"row": Row(1, 2)}) for at in range(4)]
"""
SPAWNS = """
import multiprocessing, os, subprocess, sys

class Twice:
    def __init__(self, holding):
        self.holding = holding
    def __reduce__(self):
        return list, ([self.holding.for_spawn(), self.holding.for_spawn()],)

def inodes():
    return {line.split()[4] for line in open("/proc/self/maps") if "graphfeed-store" in line}

def work(openers, parents):
    holdings = [each() for each in openers]
    print(*(each.outline.store.sample(7)["tag"] for each in holdings), inodes() == parents, flush=True)

from graphfeed._transport.holding import holding_of_dataset
from graphfeed_common.address import Address

if __name__ == "__main__":
    server = subprocess.Popen(["data-server", "serve", sys.argv[1], "--address", sys.argv[2]])
    try:
        holding = holding_of_dataset(Address(sys.argv[2]), "", "", "shm", 120)
    finally:
        server.kill()
        server.wait()
    for method in ("spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=work, args=(Twice(holding), inodes()))
        worker.start()
        worker.join()
"""


def request(location, **options):
    return LoadRequest((Source.of(str(location), "any"),), **options)


def ask(served, location, transport="shm", *, waits=False, fingerprint="", timeout=30, **options):
    wanted = request(location, **options)
    return holding_of_source(Address(served.address), wanted, transport, timeout, waits=waits, fingerprint=fingerprint)


def read(holding, positions=None):
    store = holding.outline.store
    positions = range(store.count) if positions is None else positions
    return store.samples(positions) if hasattr(store, "samples") else list(map(store.sample, positions))


def mappings():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:graphfeed-")


def kilobytes(pid, key):
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition(f"\n{key}:")[2].split()[0])


@pytest.fixture(scope="module")
def server():
    files = {"plain": saved(SAMPLES), "large": saved(LARGE), "changing": saved(SAMPLES), "cut": saved(SAMPLES)}
    code = written(ROWS, "rows.py")
    Path(f"{code}.scale").write_text("2")
    sources = [f"{name}={path}" for name, path in files.items()]
    with Server(*sources, f"{code}:rows", "--drop=cut/tag", "--trust") as server:
        server.files, server.code = files, code
        yield server


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_source_and_its_dataset_give_the_saved_samples(server, transport):
    fingerprint = server.status().datasets[0].fingerprint
    of_dataset = holding_of_dataset(Address(server.address), "plain", fingerprint, transport, 30)
    for holding in (ask(server, server.files["plain"], transport), of_dataset):
        assert exactly(read(holding)) == exactly(SAMPLES)
    with pytest.raises(DataChangedError, match="other data as plain"):
        holding_of_dataset(Address(server.address), "plain", "0" * 32, transport, 30)
    with pytest.raises(UsageError, match="Did you mean plain"):
        holding_of_dataset(Address(server.address), "plains", "", transport, 30)


def test_grpc_carries_large_samples_many_positions_and_the_users_classes(server):
    for sample, wanted in zip(read(ask(server, server.files["large"], "grpc")), LARGE, strict=True):
        assert np.array_equal(sample["row"], wanted["row"])
    remote, mapped = (ask(server, f"{server.code}:rows", transport) for transport in ("grpc", "shm"))
    positions = [3, 1] * 4500
    assert read(remote, positions) == read(mapped, positions) == [(6, {"row": (1, 2)}), (2, {"row": (1, 2)})] * 4500
    (sample,) = read(remote, [0])
    assert [saved_class_of(type(row)) for row in (sample, sample.inner["row"])] == ["rows:Row"] * 2
    with pytest.raises(IndexError):
        read(remote, [4])


def test_grpc_calls_go_on_after_their_helper_has_left(server):
    holding = ask(server, server.files["plain"], "grpc")
    helper = grpc_relay._helper.process
    helper.kill()
    wait_until(lambda: is_gone(helper.pid))
    assert exactly(read(holding)) == exactly(SAMPLES)


def test_the_server_holds_the_store_once_and_counts_it(server):
    data = ask(server, server.files["large"]).outline.store.root.children["row"].forms[0].data
    private = kilobytes("self", "Anonymous")
    assert data.max() == 2_999_999 and kilobytes("self", "Anonymous") - private < 2000
    shared = kilobytes(server.process.pid, "Rss") - kilobytes(server.process.pid, "Anonymous")
    assert server.status().resident_bytes >= 1024 * (kilobytes(server.process.pid, "Anonymous") + 0.9 * shared)
    assert psutil.Process(server.process.pid).memory_info().shared > 12_000_000
    assert Path(f"/proc/{server.process.pid}/maps").read_text().count("graphfeed-store") == 1


def _read_in_child(holdings):
    assert all(exactly(read(holding)) == exactly(SAMPLES) for holding in holdings)


def test_forked_children_read_by_either_transport_even_during_a_grpc_stream(server):
    holdings = [ask(server, server.files["plain"], transport) for transport in TRANSPORTS]
    with server.dataset("plain", 2, transport="grpc") as dataset:
        next(iter(dataset))
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=_read_in_child, args=(holdings,), daemon=True) for _ in range(6)]
        for child in children:
            child.start()
    assert [child.join(60) or child.exitcode for child in children] == [0] * 6


def test_no_write_reaches_the_store(server):
    holding = ask(server, server.files["plain"])
    data = holding.outline.store.root.children["x"].forms[0].data.codes
    with pytest.raises(ValueError, match="WRITEABLE"):
        data.flags.writeable = True
    with raw_call(server, "Outline", pb.OutlineRequest(dataset="plain")) as connection:
        frame_of_kind(connection, frames.FILE)
        given = connection.descriptors[0]
        with open(f"/proc/self/fd/{given}", "r+b", buffering=0) as reopened:
            for descriptor in (given, reopened.fileno()):
                size = os.fstat(descriptor).st_size
                for write in (
                    lambda at: os.pwrite(at, b"x", 0),
                    lambda at: os.ftruncate(at, 0),
                    lambda at, size=size: os.ftruncate(at, 2 * size),
                    lambda at: mmap.mmap(at, 0, access=mmap.ACCESS_WRITE),
                ):
                    with pytest.raises(PermissionError):
                        write(descriptor)
    page = data.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
    ctypes.memset(page, 0x7F, mmap.PAGESIZE)
    assert data[0] != 0  # in this mapping alone
    assert exactly(read(ask(server, server.files["plain"]))) == exactly(SAMPLES)
    with server.dataset("plain", 20) as dataset:
        assert torch.equal(next(iter(dataset))["x"], torch.cat([sample["x"] for sample in SAMPLES]))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_holding_leaves_no_thread_descriptor_or_mapping(server, transport):
    ask(server, server.files["plain"], transport)  # which starts the helper for gRPC
    before = (mappings(), psutil.Process().num_fds(), threading.active_count())
    store = ask(server, server.files["plain"], transport).outline.store
    assert psutil.Process().num_fds() <= before[1] and threading.active_count() <= before[2]
    assert mappings() == before[0] + (transport == "shm")
    del store
    assert mappings() == before[0]


def test_a_source_matches_by_its_file_and_the_options_that_change_samples(server, tmp_path):
    plain, cut = server.files["plain"], server.files["cut"]
    (tmp_path / "link.pt").symlink_to(plain)
    assert ask(server, tmp_path / "link.pt", rule=("x=pad",), dtype=("x=float64",), samples_only=True)
    assert list(read(ask(server, cut, drop=("tag",)))[0]) == ["x", "pair", "half"]
    assert ask(server, cut, drop=("any/tag",))
    assert not ask(server, cut)
    assert not ask(server, shutil.copy2(plain, tmp_path / "copy.pt"))
    assert not ask(server, tmp_path / "absent.pt")
    for options in ({"drop": ("tag",)}, {"rename": ("x=y",)}, {"skip_bad": True}, {"preprocess": ("copy:copy",)}):
        assert not ask(server, plain, **options)


def test_a_changed_file_matches_only_by_fingerprint_and_an_unseen_one_by_path(server):
    path = server.files["changing"]
    fingerprint, before = ask(server, path).fingerprint, path.stat()
    torch.save(SAMPLES[::-1], path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not ask(server, path)
    assert ask(server, path, fingerprint=fingerprint).fingerprint == fingerprint
    path.unlink()
    assert exactly(read(ask(server, path))) == exactly(SAMPLES)


def test_a_python_source_does_not_match_once_its_code_or_what_it_read_has_changed():
    code = written(ROWS, "rows.py")
    (scale := Path(f"{code}.scale")).write_text("2")
    with Server(spec := f"{code}:rows") as server:
        assert ask(server, spec) and not ask(server, spec, arg=("size=3",))
        for path in (code, scale):
            text = path.read_text()
            path.write_text(text + "0")
            assert not ask(server, spec)
            path.write_text(text)
            assert ask(server, spec)


def test_an_absent_or_older_server_holds_nothing(source):
    def refuse(connection):
        text = "The server cannot use what this client sent: a first frame that is no call."
        connection.send([frames.ERROR, "INVALID_ARGUMENT", text, 0], 30)

    with mock_ring_server(refuse) as old:
        assert not ask(old, source)
        with pytest.raises(UsageError, match="Upgrade"):
            holding_of_dataset(Address(old.address), "mock", "f", "shm", 30)
    assert not ask(old, source)  # its socket is left over
    with pytest.raises(UnavailableError, match="No server"):
        ask(old, source, waits=True, timeout=0.1)


def test_a_loading_server_is_waited_for_only_if_it_loads_this_source(gated_source, source, tmp_path):
    server = Server(gated_source, "--samples-only")
    with ThreadPoolExecutor(2) as pool:
        early = pool.submit(ask, server, gated_source, "grpc", waits=True, timeout=120)
        server.start(wait=False)
        try:
            wait_until(lambda: state_of(server) and server.status().progress.samples)
            later = pool.submit(ask, server, gated_source)
            assert not ask(server, source)
            assert not later.done()
            (tmp_path / "open").touch()
            assert read(early.result(), [0]) == read(later.result(), [0]) == [{"value": 1}]
        finally:
            server.stop()


@pytest.mark.slow
def test_readers_outlive_a_killed_server_whose_successor_may_hold_samples_only(source, graphs):
    with Server(source) as first:
        mapped, remote = (ask(first, source, transport) for transport in TRANSPORTS)
        first.kill()
    assert exactly(read(mapped)) == exactly(graphs)
    assert mapped.for_spawn() is None  # no process is being spawned
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(read, remote)
        with Server(source, "--samples-only", address=first.address) as second:
            assert exactly(waiting.result()) == exactly(graphs)
            assert ask(second, source).fingerprint == mapped.fingerprint == second.status().datasets[0].fingerprint
            assert second.status().samples_only and health(second.address) == "SERVING"
            assert f"train {len(graphs)}" in " ".join(data_server("status", env=second.env).stdout.split())
            with pytest.raises(UsageError, match="without --samples-only"):
                len(second.dataset("train"))
            remote.outline.store.contents = dataclasses.replace(remote.outline.store.contents, fingerprint="0" * 32)
            with pytest.raises(DataChangedError):
                read(remote)


@pytest.mark.slow
def test_a_worker_that_is_spawned_after_the_server_has_gone_maps_the_same_memory():
    script = written(SPAWNS, "spawns.py")
    printed = run(sys.executable, script, saved(SAMPLES), new_address()).stdout.split()
    assert printed == ["s7", "s7", "True"] * 2


def test_batches_work_where_the_store_cannot_be_shared():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    rows = torch.rand(12, 1, 1 << 20)
    datasets = load(saved([{"row": row[0].clone()} for row in rows]))
    resource.setrlimit(resource.RLIMIT_FSIZE, (40 << 20, limits[1]))  # room for a ring, and not for the store
    try:
        with serve_loaded(*datasets) as served, served.dataset(None, 1) as dataset:
            assert torch.equal(torch.stack([batch["row"] for batch in dataset]), rows)
            with pytest.raises(GraphFeedError, match="`ulimit -f`"):
                holding_of_dataset(Address(served.address), "", "", "shm", 30)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_name_is_found_on_any_server_that_this_process_launched(source, graphs):
    with graphfeed.launch({"first": source}) as first, graphfeed.launch(saved(SAMPLES), samples_only=True):
        dataset = RemoteGraphDataset("first")
        unopened = pickle.dumps(dataset)
        assert len(dataset.whole()) == len(dataset) == len(graphs)
        with pytest.raises(UsageError, match=r"samples only(?s:.*)Did you mean first"):
            len(RemoteGraphDataset("frist"))
        with pytest.raises(UsageError, match="samples only"):
            len(RemoteGraphDataset("first", address=os.environ["GRAPHFEED_ADDRESS"]))
        with pytest.MonkeyPatch.context() as patch:  # as in a spawned process, which has launched nothing
            patch.setattr("graphfeed._launch._open", [])
            assert len(copy := pickle.loads(unopened)) == len(graphs) and copy._link.address == first.address


def test_a_fingerprint_tells_values_and_structure_apart():
    variants = [[{"a": 1.5}], [{"a": 2.5}], [{"b": 1.5}], [collections.OrderedDict(a=1.5)], [{"a": 1.5}, None]]
    variants += [[torch.ones(first), torch.ones(3 - first), torch.ones(1)] for first in (1, 2)]
    found = set()
    for samples in variants:
        with serve_here(path := saved(samples)) as served:
            found.add(ask(served, path).fingerprint)
    assert len(found) == len(variants)


def test_loose_arrays_are_aligned_copies_on_write_and_overlap_as_they_did(source):
    def loose():
        whole = np.arange(3 << 20, dtype=np.int32)
        odd = np.frombuffer(bytes(range(17)), np.int64, offset=1)
        return {"whole": whole, "part": whole[5:9], "odd": odd, "empty": np.zeros((0, 2)), "n": 3} | {
            at: np.full(at, at) for at in range(1, 300)
        }

    class Anything:
        matching = staticmethod(lambda _: ["any"])

    held = HeldSource(Source("any", "any"), loose() | {"graphs": Collection(load(source)[0].store)})
    with serve_loaded(held=[held], identities=Anything) as served:
        descriptors = psutil.Process().num_fds()
        holding = ask(served, "any")
        wait_until(lambda: psutil.Process().num_fds() <= descriptors + 1)
    first, second = holding.private_outline(), holding.private_outline()
    first["whole"][:] = -1
    assert (first["part"] == -1).all() and not holding.outline["whole"].flags.writeable
    for outline in (second, holding.outline):
        assert outline["odd"].flags.aligned
        assert all(np.array_equal(outline[key], value) for key, value in loose().items())


def test_a_mapped_pack_is_checked_by_its_readers(tmp_path):
    data_server("pack", saved(SAMPLES), pack := tmp_path / "pack")
    with serve_here(pack) as served:
        in_ram = ask(served, pack)
    with serve_here(pack, mmap=True) as served:
        holding, other = ask(served, pack), ask(served, pack)
    assert in_ram.check is None and holding.fingerprint == in_ram.fingerprint
    path = max(pack.glob("*.npy"), key=os.path.getsize)
    assert str(path) in Path("/proc/self/maps").read_text()
    path.touch()
    holding.check()
    assert exactly(read(holding)) == exactly(SAMPLES)
    with path.open("r+b") as file:
        file.write(b"\x7f" * 200)
    with pytest.raises(DataChangedError, match=f"{path.name}.*overwritten"):
        holding.check()
    os.truncate(path, 0)
    with pytest.raises(DataChangedError, match="cut short"):
        other.check()
