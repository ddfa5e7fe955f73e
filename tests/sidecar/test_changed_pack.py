"""A pack that changes under --mmap gives the old batches, or an error that names the file."""

import os
import shutil
import signal
import threading

import pytest
import torch

from graphfeed import GraphFeedError
from support.loads import saved
from support.servers import TRANSPORTS, Server, data_server, serve_here

ROWS = torch.arange(1.0, 1 + 256 * 4096).reshape(256, 4096)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packs") / "rows"
    samples = [{"row": row.clone(), "tokens": torch.arange(1 + at % 9)} for at, row in enumerate(ROWS)]
    data_server("pack", saved(samples), folder)
    return folder


def rows_file(pack):
    return max(pack.glob("*.npy"), key=os.path.getsize)


def assert_old(batch):
    assert torch.equal(batch["row"], ROWS[batch["sample_index"]])
    assert torch.equal(batch["tokens_lengths"], 1 + batch["sample_index"] % 9)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"\x7f" * path.stat().st_size)


def overwrite_and_restore_times(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_through_a_mapping(path):
    torch.from_file(str(path), shared=True, size=path.stat().st_size, dtype=torch.uint8)[-5000:] = 7


def rewrite_again_and_again(path):
    content = path.read_bytes()
    for _ in range(20):
        path.write_bytes(content[::-1])


CHANGES = {
    "overwritten": overwrite,
    "times-restored": overwrite_and_restore_times,
    "through-a-mapping": overwrite_through_a_mapping,
    "emptied": lambda path: os.truncate(path, 0),
    "a-byte-short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "rewritten": rewrite_again_and_again,
}


@pytest.fixture(scope="module")
def server(original, tmp_path_factory):
    """One copy of the pack for each test, so each also shows that the others' damage stays with their datasets."""
    folder = tmp_path_factory.mktemp("copies")
    names = [f"{change}-{transport}" for change in CHANGES for transport in TRANSPORTS] + ["idle", "table"]
    with Server(*(shutil.copytree(original, folder / name) for name in names), "--mmap") as server:
        server.folder = folder
        yield server
        assert server.process.poll() is None, server.log


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_while_batches_are_written_is_an_error_that_names_the_file(server, change, transport):
    name = f"{change}-{transport}"
    path = rows_file(server.folder / name)
    changing = threading.Thread(target=CHANGES[change], args=(path,))
    with server.dataset(name, 64, shuffle=True, transport=transport) as dataset:
        assert_old(next(iter(dataset)))
        changing.start()
        with pytest.raises(GraphFeedError, match=path.name):
            for _ in range(2000):
                for batch in dataset:
                    assert_old(batch)
        changing.join()
        with pytest.raises(GraphFeedError, match=path.name):
            dataset.column("row")


def test_a_column_of_a_file_that_has_gone_is_an_error(server):
    os.truncate(path := rows_file(server.folder / "idle"), 100)
    with server.dataset("idle") as dataset, pytest.raises(GraphFeedError, match=f"{path.name}.*cut short"):
        dataset.column("row")


def test_garbage_in_place_of_the_table_is_never_followed(server):
    for path in (server.folder / "table").glob("*.npy"):
        overwrite(path)
    with server.dataset("table", 64) as dataset, pytest.raises(GraphFeedError, match="overwritten"):
        next(iter(dataset))


def test_a_change_during_the_load_stops_it(original, tmp_path):
    path = rows_file(shutil.copytree(original, tmp_path / "pack"))
    (tmp_path / "later.py").write_text(f"import os\nos.truncate({str(path)!r}, 0)\nsamples = [1, 2]")
    done = data_server("run", "pack", "later.py:samples", "--mmap", "--", "true", cwd=tmp_path, check=False)
    assert done.returncode == 1 and path.name in done.stderr and "Traceback" not in done.stderr


def test_a_change_that_keeps_the_bytes_keeps_the_batches(original, tmp_path):
    pack = shutil.copytree(original, tmp_path / "pack")
    path = rows_file(pack)
    with serve_here(pack, mmap=True) as served, served.dataset(None, 64) as dataset:
        path.write_bytes(path.read_bytes())
        for each in pack.iterdir():
            each.touch()
            each.chmod(0o444)
        assert [assert_old(batch) for batch in dataset] == [None] * 4
        shutil.rmtree(pack)
        assert torch.equal(torch.from_numpy(dataset.column("row")), ROWS)


def test_packing_again_and_restarting_mends_it_and_another_sigbus_still_ends_the_server(original, tmp_path):
    pack = shutil.copytree(original, tmp_path / "pack")
    with serve_here(pack, mmap=True) as served, served.dataset() as dataset:
        os.truncate(rows_file(pack), 5000)
        with pytest.raises(GraphFeedError, match="`data-server pack` again"):
            dataset.column("row")
    data_server("pack", original, pack)
    with Server(pack, "--mmap") as server:
        assert_old(next(iter(server.dataset(None, 256))))
        server.process.send_signal(signal.SIGBUS)
        assert server.process.wait(30) == -signal.SIGBUS
