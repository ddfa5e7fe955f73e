"""DataLoader and StatefulDataLoader give the right batches, or raise with the remedy."""

from itertools import islice

import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from graphfeed import GraphFeedError
from support.graphs import assert_right, indices_of, random_graphs
from support.lightning_runs import wrap
from support.resume import assert_exactly_once, take


@pytest.fixture
def make(served):
    return lambda **options: served.dataset("train", 3, **{"shuffle": True} | options)


@pytest.mark.parametrize("kind", ["plain", "stateful"])
def test_a_loader_without_workers_changes_nothing(make, kind):
    loader, bare = wrap(make(), kind), make()
    assert len(loader) == 16
    assert [take(loader), take(loader, 16), take(loader)] == [take(bare) for _ in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(("context", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_give_each_batch_once_and_need_set_epoch_for_each_shuffled_epoch(make, context, workers):
    dataset, bare = make(rank=1, world_size=2), make(rank=1, world_size=2)
    loader = DataLoader(dataset, batch_size=None, num_workers=workers, multiprocessing_context=context)
    for each in (dataset, bare):
        each.set_epoch(3)
    batches = list(loader)
    assert [indices_of([batch]) for batch in batches] == take(bare)
    for batch in batches:
        assert_right(batch, random_graphs(46))
    with pytest.raises(GraphFeedError, match=r"same order.*num_workers=0.*set_epoch"):
        take(loader)


@pytest.mark.slow
def test_workers_follow_set_epoch_and_need_none_without_a_shuffle(make):
    dataset, bare = make(), make()
    for epoch in range(2):
        dataset.set_epoch(epoch)
        assert take(DataLoader(dataset, batch_size=None, num_workers=1)) == take(bare)
    loader = DataLoader(make(shuffle=False), batch_size=None, num_workers=2, persistent_workers=True)
    assert take(loader) == take(loader) == take(make(shuffle=False))


def test_persistent_workers_cannot_shuffle(make):
    dataset = make()
    dataset.set_epoch(0)
    with pytest.raises(GraphFeedError, match=r"persistent workers.*num_workers=0"):
        take(DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True))


def test_a_position_is_neither_saved_nor_restored_behind_workers(make):
    dataset, other = make(shuffle=False), make(shuffle=False)
    loader = DataLoader(dataset, batch_size=None, num_workers=1)
    take(loader, 2)
    with pytest.raises(GraphFeedError, match=r"Only the loader's worker knows.*num_workers=0"):
        dataset.state_dict()
    take(other, 2)
    dataset.load_state_dict(other.state_dict())
    with pytest.raises(GraphFeedError, match=r"again in every epoch.*num_workers=0"):
        take(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_that_would_batch_again_is_refused(make, workers):
    with pytest.raises(GraphFeedError, match="Pass batch_size=None"):
        take(DataLoader(make(shuffle=False), num_workers=workers))


@pytest.mark.slow
def test_a_dataset_of_the_users_may_take_our_batches_apart_for_a_loader(make):
    class Indices(IterableDataset):
        def __iter__(self):
            return iter(indices_of(make()))

    assert sorted(index for batch in DataLoader(Indices(), batch_size=5) for index in batch) == list(range(46))


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "stop"), [(0, 0), (0, 1), (0, 15), (0, 16), (0, None), (2, 5), (2, 16)])
def test_a_stateful_loader_resumes_within_a_loop_that_sets_the_epoch(make, workers, stop):
    before, after = (wrap(make(), "stateful", workers) for _ in range(2))
    before.dataset.set_epoch(1)
    seen = take(before, stop)
    after.load_state_dict(before.state_dict())
    after.dataset.set_epoch(1)
    assert_exactly_once([[seen], [take(after)]], range(46))
    after.dataset.set_epoch(2)
    assert take(after) == take(make(seed=2))


def test_a_stateful_loader_resumes_on_other_ranks_with_no_set_epoch(make):
    def loaders(ranks):
        return [wrap(make(rank=rank, world_size=ranks), "stateful") for rank in range(ranks)]

    before, after = loaders(4), loaders(3)
    seen = [take(loader, 2) for loader in before]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert_exactly_once([seen, [take(loader) for loader in after]], range(46))
    assert take(after[1]) == take(make(seed=1, rank=1, world_size=3))


@pytest.mark.usefixtures("forking")
def test_a_dataset_of_the_users_may_not_hide_ours_from_the_workers(make):
    class ShardedByWorker(IterableDataset):
        def __iter__(self):
            return islice(dataset, get_worker_info().id, None, 2)

    dataset = make(shuffle=False)
    batches = iter(DataLoader(ShardedByWorker(), batch_size=None, num_workers=2))
    with pytest.raises(GraphFeedError, match=r"inside another.*num_workers=0"):
        next(batches)
    batches._shutdown_workers()  # left to the collector, this takes ten seconds
