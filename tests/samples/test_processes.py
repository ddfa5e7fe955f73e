"""Workers, ranks and other jobs read one copy, whatever becomes of its server."""

import gc
import json
import multiprocessing
import os
import pickle
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import graphfeed
from graphfeed import GraphFeedError
from graphfeed_common.address import private_folder
from support.graphs import assert_same, random_graphs
from support.loads import saved
from support.servers import Server, run, wait_until
from support.sharing import Doubled, Rows, file_behind, output_of, script, servers_of, stores_mapped
from support.sidecar import lacking

FIXTURE = Path(__file__).parents[1] / "fixtures/handle_v1.pickle"


def assert_workers_read(graphs, originals, method, *, epochs=1):
    """Returns the stores that the workers have mapped."""
    options = {"num_workers": 2 if method == "fork" else 1, "multiprocessing_context": method}
    loader, stores = DataLoader(Doubled(graphs), 50, collate_fn=list, persistent_workers=True, **options), set()
    for _ in range(epochs):
        found = [pair for batch in loader for pair in batch]
        assert_same([graph for graph, _ in found], [each | {"x": each["x"] * 2} for each in originals])
        stores.update(inode for _, mapped in found for inode in mapped)
    return stores


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_the_one_copy_and_never_change_it(graphs, originals, method):
    own = set(stores_mapped())
    stores = assert_workers_read(graphs[:60], originals[:60], method, epochs=2)
    assert stores and stores <= own


def test_only_a_loaders_worker_leaves_what_it_inherited_out_of_its_collections(graphs):
    def is_collected(_=None):
        return any(each is inherited for each in gc.get_objects())

    inherited = [graphs]
    loader = DataLoader(graphs[:1], num_workers=1, multiprocessing_context="fork", collate_fn=is_collected)
    assert list(loader) == [False] and is_collected()
    trainer = multiprocessing.get_context("fork").Process(target=lambda: os._exit(7 * is_collected()))
    trainer.start()
    trainer.join()
    assert trainer.exitcode == 7


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_fetch_samples_over_grpc(running, path, originals, method):
    graphs = graphfeed.load(path, transport="grpc")
    assert_same(graphs[1], originals[1])  # so gRPC has run before the fork
    stores = assert_workers_read(graphs[:20], originals[:20], method)
    assert method == "fork" or not stores


def test_a_spawned_worker_maps_loose_tensors_unless_they_were_changed():
    loaded = graphfeed.load(saved({"kept": torch.rand(3, 5), "changed": torch.zeros(3, 5)}))
    before = file_behind(loaded["kept"])
    loaded["changed"].numpy()[1] = 7
    both = Rows(loaded["kept"][1:]) + Rows(loaded["changed"])
    rows, files = zip(*DataLoader(both, None, num_workers=1, multiprocessing_context="spawn"))
    assert_same(torch.stack(rows), torch.cat([loaded["kept"][1:], loaded["changed"]]))
    assert rows[3].tolist() == [7] * 5 and files[:2] == (before, before) and file_behind(loaded["kept"]) == before


def test_another_job_finds_the_copy_by_any_path_and_keeps_its_server(originals, tmp_path):
    (link := tmp_path / "link.pt").symlink_to(path := saved(originals))
    graphs, environment = graphfeed.load(path), dict(os.environ)
    (server,) = servers_of(path)
    job = """
        from support.sharing import stores_mapped
        graphs = graphfeed.load(sys.argv[1], weights_only=False)
        print(stores_mapped(), flush=True)
        input()
    """
    with subprocess.Popen(script(job, link), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        assert json.loads(other.stdout.readline()) == stores_mapped(server.pid)
        del graphs
        gc.collect()
        assert servers_of(path) == [server] and not servers_of(link) and os.environ == environment
        other.kill()
    wait_until(lambda: not servers_of(path))


@pytest.mark.slow
def test_nothing_is_left_when_the_only_user_is_killed(path):
    folder = Path(tempfile.mkdtemp())
    job = """
        graphs = graphfeed.load(sys.argv[1])
        workers = {"num_workers": 1, "multiprocessing_context": "fork"}  # a fork server's would outlive its trainer
        batches = iter(torch.utils.data.DataLoader(graphs, None, collate_fn=len, **workers))
        print(next(batches), flush=True)
        input()
    """
    others, options = servers_of(path), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(script(job, path), env=os.environ | {"TMPDIR": str(folder)}, **options) as user:
        assert user.stdout.readline() == "3\n" and list(folder.glob("graphfeed-*/*"))
        user.kill()
    wait_until(lambda: servers_of(path) == others and not list(folder.glob("graphfeed-*/*")))


@pytest.mark.slow
def test_a_killed_server_leaves_readers_whole_and_later_ones_get_it_back(originals):
    before = set(private_folder().iterdir())
    graphs = graphfeed.load(path := saved(originals))
    (server,) = servers_of(path)
    stores = set(stores_mapped(server.pid))
    server.kill()
    wait_until(lambda: not servers_of(path))
    assert_same(graphs[-1], originals[-1])
    assert assert_workers_read(graphs[:9], originals[:9], "spawn") == stores and not servers_of(path)
    reader = "import pickle; print(pickle.loads(bytes.fromhex(sys.argv[1]))[0]['y'].tolist())"
    assert output_of(reader, pickle.dumps(graphs[7:]).hex()) == str(originals[7]["y"].tolist())
    del graphs
    gc.collect()
    wait_until(lambda: not servers_of(path) and set(private_folder().iterdir()) <= before)


def test_a_handle_never_gives_other_samples_and_a_new_load_gives_the_new_ones():
    old = graphfeed.load(path := saved(random_graphs(5)))
    handle = pickle.dumps(old)
    torch.save(random_graphs(5, seed=1), path)
    new = graphfeed.load(path)
    assert_same([old[0], new[0]], [random_graphs(5)[0], random_graphs(5, seed=1)[0]])
    del old
    gc.collect()
    with pytest.raises(GraphFeedError, match="has changed since it was loaded"):
        pickle.loads(handle)[0]


def test_a_handle_of_version_1_opens(tmp_path):
    rows = [{"n": at} for at in range(5)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    samples = pickle.loads(FIXTURE.read_bytes().replace(b"/FOLDER", bytes(tmp_path)))
    assert list(samples) == [rows[3], rows[1]]


@pytest.fixture(scope="module")
def sidecar(originals):
    with Server(saved(originals)) as server:
        yield server, Path(server.arguments[0])


def test_a_server_of_batches_gives_its_samples_too(sidecar, originals, monkeypatch):
    server, path = sidecar
    monkeypatch.setenv("GRAPHFEED_ADDRESS", server.address)
    graphs = graphfeed.load(path)
    assert_same(graphs[5], originals[5])
    assert [each.pid for each in servers_of(path)] == [server.process.pid]
    assert set(stores_mapped(server.process.pid)) <= set(stores_mapped())
    assert "y" not in graphfeed.load(path, drop="y")[5]


def test_a_container_that_shares_only_the_sockets_reads_it(sidecar, originals):
    server, path = sidecar
    apart = ["unshare", "--mount", "--ipc", "--net", "--pid", "--fork"]
    if run(*apart, "true", check=False).returncode:
        lacking("the right to make namespaces")
    job = """
        import os
        assert not os.path.exists(sys.argv[1])
        loader = torch.utils.data.DataLoader(graphfeed.load(sys.argv[1]), 50, num_workers=1, collate_fn=len)
        print(sum(loader), graphfeed.load(sys.argv[1])[9]["y"].tolist())
    """
    inside = shlex.join(["mount", "-t", "tmpfs", "empty", str(path.parent)]) + " && " + shlex.join(script(job, path))
    assert run(*apart, "sh", "-c", inside, env=server.env).stdout == f"200 {originals[9]['y'].tolist()}\n"
