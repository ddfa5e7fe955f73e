"""After a fork, a batch is each process's own, as any other tensor is."""

import multiprocessing

import pytest

from support.servers import serve_here

FORK = multiprocessing.get_context("fork")


def labels_of(batches):
    return [batch["y"].tolist() for batch in batches]


@pytest.mark.parametrize("is_closed", [False, True])
def test_parent_child_and_grandchild_do_not_see_each_others_writes(source, graphs, is_closed):
    saved = [graph["y"].tolist() for graph in graphs]

    def fill(value):
        for batch in kept:
            batch["y"].numpy().fill(value)

    def in_child():
        parent_has_written.wait(60)
        assert labels_of(kept) == saved[:3]
        grandchild = FORK.Process(target=fill, args=(-3,))
        grandchild.start()
        grandchild.join()
        assert labels_of(kept) == saved[:3]
        fill(-2)

    with serve_here(source) as served, served.dataset() as dataset:
        batches, parent_has_written = iter(dataset), FORK.Event()
        kept = [next(batches) for _ in range(3)]
        if is_closed:
            dataset.close()
        child = FORK.Process(target=in_child)
        child.start()
        fill(-1)
        assert labels_of(batches) == saved[3:]
        parent_has_written.set()
        child.join(60)
        assert child.exitcode == 0
        assert labels_of(kept) == [[-1] * len(labels) for labels in saved[:3]]
