"""Once a ring has ended, only the pages of kept tensors stay in memory, and those keep their values."""

import ctypes
import mmap
import multiprocessing

import numpy as np
import pytest
import torch

from graphfeed._transport import forks, shm
from support.graphs import save
from support.servers import serve_here
from support.sidecar import wait_for_no_streams

COUNT = 80
WIDTHS = {"large": 1 << 16, "small": 1 << 11}  # batches of 1 MB and 32 KB

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    for name, key in (("large", "x"), ("small", "z")):
        save([{key: torch.full((WIDTHS[name],), i + 1.0), "y": i + 1} for i in range(COUNT)], folder / f"{name}.pt")
    with serve_here(folder / "large.pt", folder / "small.pt") as served:
        yield served


def ring_of(tensor):
    (ring,) = [ring for ring in forks.ledgers if 0 <= tensor.data_ptr() - ring.address < ring.size]
    return ring


def pages_in(ring):
    """Of the file itself, and not only those that this process has touched."""
    resident = np.zeros(ring.size // mmap.PAGESIZE, np.uint8)
    arguments = ctypes.c_void_p(ring.address), ctypes.c_size_t(ring.size), ctypes.c_void_p(resident.ctypes.data)
    assert ctypes.CDLL(None).mincore(*arguments) == 0
    return int((resident & 1).sum())


def assert_only_labels_stay(server, labels):
    wait_for_no_streams(server)
    next(iter(server.dataset("small")))  # what a server wrote as its client left goes when the next ring ends
    assert [value for label in labels for value in label.tolist()] == list(range(1, 4 * len(labels) + 1))
    assert 0 < pages_in(ring_of(labels[0])) <= len(labels)


def break_connection(dataset):
    dataset._link._stream._connection._socket.shutdown(2)
    assert sum(1 for _ in dataset) == COUNT // 4


def fork(_dataset):
    (child := multiprocessing.get_context("fork").Process()).start()
    child.join()


ENDINGS = {
    "dropped": lambda dataset: None,
    "closed": lambda dataset: dataset.close(),
    "reconnected": break_connection,
    "forked": lambda dataset: (fork(dataset), list(dataset)),
    "closed and forked": lambda dataset: (dataset.close(), fork(dataset)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_labels_keep_neither_their_ring_nor_their_features(server, ending):
    dataset = server.dataset("large", 4)
    labels = [batch["y"] for batch in dataset]
    ring = ring_of(labels[0])
    assert pages_in(ring) > 4000
    ENDINGS[ending](dataset)
    if ending != "dropped":
        assert pages_in(ring) < 2000  # at most the few slots that the server was filling
    del dataset
    assert_only_labels_stay(server, labels)


def test_labels_from_take_and_their_views_are_no_different(server):
    with server.dataset("large") as dataset:
        labels = [dataset.take(range(first, first + 4))["y"].numpy()[:] for first in range(0, COUNT, 4)]
    assert_only_labels_stay(server, list(map(torch.from_numpy, labels)))


def test_many_small_batches_keep_no_more_than_two_slots(server):
    with server.dataset("small", 4) as dataset:
        labels = [batch["y"] for batch in dataset]
    wait_for_no_streams(server)
    next(iter(server.dataset("small")))
    assert torch.cat(labels).tolist() == list(range(1, COUNT + 1))
    assert pages_in(ring_of(labels[0])) <= len(labels) + 2 * 9


def test_features_that_outlive_the_ring_are_whole_and_go_when_they_are_dropped(server):
    with server.dataset("large", 4) as dataset:
        batches = [batch for _, batch in zip(range(3), dataset)]
    assert all(torch.equal(batch["x"], batch["y"][:, None].expand_as(batch["x"]).float()) for batch in batches)
    labels, ring = [batch["y"] for batch in batches], ring_of(batches[0]["y"])
    wait_for_no_streams(server)  # until then it may fill more slots
    before = pages_in(ring)
    del batches
    assert pages_in(ring) <= before - 3 * 255
    assert_only_labels_stay(server, labels)


def test_a_ring_that_is_outgrown_is_freed_too(tmp_path):
    samples = [{"x": torch.ones(1 << 18 if i < 40 else 1 << 21, 1), "y": i + 1} for i in range(41)]
    with serve_here(save(samples, tmp_path / "growing.pt")) as server, server.dataset() as dataset:
        labels = [batch["y"] for batch in dataset]
        assert ring_of(labels[0]) is not ring_of(labels[-1])
        assert pages_in(ring_of(labels[0])) <= 40 and torch.cat(labels).tolist() == list(range(1, 42))


def test_a_child_that_drops_its_batch_frees_nothing_of_its_parents(server):
    with server.dataset("large", 4) as dataset:
        kept = [next(iter(dataset))]
    (child := multiprocessing.get_context("fork").Process(target=kept.clear)).start()
    child.join()
    assert kept[0]["x"].sum(1).tolist() == [i * WIDTHS["large"] for i in (1, 2, 3, 4)]


def test_a_batch_taken_during_a_fork_stays_for_the_child_to_copy(server):
    with server.dataset("large", 4) as dataset:
        batches = iter(dataset)
        label = next(batches)["y"]
        forks._before_fork()
        late = next(batches)
        forks._in_parent()
    address = late["x"].data_ptr()
    del late, batches
    assert ctypes.c_float.from_address(address).value == 5 and label.tolist() == [1, 2, 3, 4]


def test_a_close_from_another_thread_never_wipes_the_batch_that_is_being_fetched(server, monkeypatch):
    dataset, loan = server.dataset("large", 4), shm.Loan
    batches = iter(dataset)
    first = next(batches)

    def close_first(*arguments):
        monkeypatch.undo()
        dataset.close()
        return loan(*arguments)

    monkeypatch.setattr(shm, "Loan", close_first)
    assert (first["y"].tolist(), next(batches)["y"].tolist()) == ([1, 2, 3, 4], [5, 6, 7, 8])
