"""`sample_transform`, `collate_fn` and `num_workers`: their draws, their errors, and an epoch's bookkeeping."""

import dataclasses
import functools
import multiprocessing
import os
import random
import sys
import traceback
import warnings

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch.utils.data import DataLoader

from graphfeed import Budget, GraphFeedError, RemoteGraphDataset
from support.graphs import assert_right, assert_same, collate, random_graphs
from support.lightning_runs import fit
from support.resume import check_resume
from support.servers import ROOT, run

pytestmark = pytest.mark.usefixtures("served")

GRAPHS = random_graphs(46)


def draws():
    return [torch.rand(()).item(), np.random.rand(), random.random(), np.random.randn(), random.gauss(0, 1)]


def add_draws(sample):
    return sample | {"draws": torch.tensor([draws()], dtype=torch.float64)}


def drawing(size=4, **options):
    return RemoteGraphDataset("train", size, **{"shuffle": True, "sample_transform": add_draws} | options)


def drawn(batches):
    """By sample."""
    return {
        index: tuple(row)
        for batch in batches
        for index, row, is_real in zip(*(batch[key].tolist() for key in ("sample_index", "draws", "sample_mask")))
        if is_real
    }


@pytest.mark.parametrize("shuffle", [True, False])
def test_draws_depend_on_the_seed_the_epoch_and_the_place_alone(shuffle):
    make = functools.partial(drawing, shuffle=shuffle)
    first, second = drawn(train := make()), drawn(train)
    everything = [*first.values(), *second.values(), *drawn(make(seed=1)).values()]
    assert len({number for row in everything for number in row}) == 3 * 46 * 5
    for options in ({"num_workers": 2}, {"size": 7}, {"size": Budget(nodes=60)}):
        train = make(**options)
        assert [drawn(train), drawn(train)] == [first, second]
    for options in ({"tail": "pad"}, {"size": Budget(nodes=60)}):
        assert drawn(batch for rank in range(3) for batch in make(rank=rank, world_size=3, **options)) == first


@pytest.mark.parametrize("size", [3, Budget(nodes=40)])
def test_a_resume_on_other_ranks_keeps_every_sample_and_its_draws(size):
    seen = []

    def keep(batch):
        seen.append(batch)
        return batch

    check_resume(functools.partial(drawing, size, transform=keep), range(46), [2, 3, 1], [2, 1])
    (train := drawing(size)).set_epoch(1)
    assert drawn(seen) == drawn(train)


def test_a_sample_that_is_drawn_twice_gets_other_draws_each_time():
    (batch,) = drawing(5).weighted([1] + [0] * 45, 5)
    assert batch["sample_index"].tolist() == [0] * 5 and len(batch["draws"][:, 0].unique()) == 5


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.usefixtures("forking")
def test_the_trainers_generators_are_left_as_they_were(workers):
    def seed():
        torch.manual_seed(1), np.random.seed(2), random.seed(3)

    train = drawing(16, num_workers=workers, collate_fn=lambda samples: draws())
    seed()
    between, batches = zip(*[(draws(), batch) for batch in train])
    seed()
    assert list(between) == [draws() for _ in range(3)]
    assert list(batches) == list(train.options(num_workers=0)) != list(train)


@pytest.mark.parametrize("tail", ["exact", "pad", "drop"])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:graphfeed.*repeat")
def test_collate_fn_gets_the_samples_of_each_step(tail, workers):
    plain = RemoteGraphDataset("train", 5, shuffle=True, tail=tail, rank=2, world_size=3).subset(range(5, 45))
    own = plain.options(collate_fn=collate, num_workers=workers, transform=lambda batch: [batch])
    assert len(own) == len(plain)
    for (ours,), theirs in zip(own, plain, strict=True):
        assert_same(ours, {key: theirs[key] for key in ours})
        assert own.state_dict() == plain.state_dict()
    assert own.stats().batches == len(plain)


def test_repeats_that_collate_fn_cannot_see_draw_a_warning():
    train = RemoteGraphDataset("train", 5, tail="pad", rank=0, world_size=3, collate_fn=len)
    with pytest.warns(UserWarning, match="repeat a sample"):
        list(train)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert sum(train.options(tail="exact")) == 16 and sum(train.whole()) == 46


@dataclasses.dataclass(frozen=True)
class Boxed:
    x: torch.Tensor


def test_batches_move_to_the_device():
    batch = next(iter(drawing(device="meta", format="pyg")))
    assert batch.draws.is_meta and batch.edge_index.is_meta and not batch._slice_dict["x"].is_meta
    own = RemoteGraphDataset("train", 2, device="meta", collate_fn=lambda both: (both, Boxed(both[0]["x"]), "text"))
    samples, boxed, text = next(iter(own))
    assert samples[1]["x"].is_meta and boxed.x.is_meta and text == "text"


@pytest.mark.usefixtures("forking")
def test_workers_do_the_work_and_end_with_their_pass():
    before = set(multiprocessing.active_children())
    train = RemoteGraphDataset("train", 10, collate_fn=lambda _: os.getpid(), num_workers=2)
    batches = iter(train)
    assert len({next(batches) for _ in range(len(train))} - {os.getpid()}) == 2
    assert set(multiprocessing.active_children()) == before
    next(iter(train))
    assert set(multiprocessing.active_children()) == before


@pytest.mark.usefixtures("forking")
def test_large_batches_cross_from_workers_whole():
    def widen(sample):
        return sample | {"wide": sample["x"].repeat(1, 3000)}

    for batch in list(RemoteGraphDataset("train", 16, sample_transform=widen, num_workers=1)):
        assert_right(batch, GRAPHS)
        assert torch.equal(batch["wide"], batch["x"].repeat(1, 3000))


_SPAWNING = """
import multiprocessing
from graphfeed import RemoteGraphDataset

class Module:
    def __init__(self):
        self.train = RemoteGraphDataset("train", 23, sample_transform=self.noise, num_workers=1)

    def noise(self, sample):
        sample["x"].normal_()
        return sample

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    train = Module().train
    here = [batch["x"].tolist() for batch in train.options(num_workers=0)]
    assert [batch["x"].tolist() for batch in train] == here and train.state_dict()["epoch"] == 1
"""


@pytest.mark.slow
def test_spawned_workers_take_a_method_of_the_object_that_holds_the_dataset(tmp_path):
    (tmp_path / "train.py").write_text(_SPAWNING)
    run(sys.executable, "train.py", cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "tests")})


def test_another_loaders_worker_gives_the_same_draws_or_asks_for_the_epoch():
    train = drawing(16, shuffle=False, num_workers=2)
    loader = DataLoader(train, batch_size=None, num_workers=1)
    with pytest.raises(GraphFeedError, match="set_epoch"):
        list(loader)
    train.set_epoch(0)
    assert drawn(loader) == drawn(drawing(shuffle=False))


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("error", "kind"),
    [(KeyError("gone"), KeyError), (Picky("all", "gone"), GraphFeedError), (StopIteration("gone"), GraphFeedError)],
)
@pytest.mark.usefixtures("forking")
def test_an_exception_reaches_the_trainer_with_its_traceback_and_its_sample(error, kind, workers):
    def breaks_on_one(sample):
        if torch.equal(sample["x"], GRAPHS[30]["x"]):
            raise error
        return sample

    functions = {
        "train, sample 30: sample_transform": {"sample_transform": breaks_on_one},
        "train, samples 4, 30: collate_fn": {"collate_fn": lambda samples: [breaks_on_one(each) for each in samples]},
    }
    for where, function in functions.items():
        train = RemoteGraphDataset("train", 2, num_workers=workers, **function).subset([1, 2, 4, 30, 5])
        with pytest.raises(kind, match=f"{where} raised {type(error).__name__}: .*gone") as caught:
            list(train)
        assert "in breaks_on_one" in "".join(traceback.format_exception(caught.value))
        assert train.step == 1


def test_lightning_resumes_in_mid_epoch_with_the_same_steps(tmp_path):
    changes = {"sample_transform": add_draws, "num_workers": 1}
    plain, own = fit(validate=False), fit(validate=False, save=tmp_path, changes=changes)
    assert own == plain
    resumed = fit(validate=False, resume=tmp_path / "batch_end-21.ckpt", changes=changes)
    assert resumed["events"] == plain["events"][21:]


def test_whole_leaves_samples_as_they_are():
    assert "draws" not in next(iter(drawing().whole())) and "draws" not in drawing().samples[0]


def test_a_pyg_transform_of_whole_batches_draws_a_warning():
    rotate = T.RandomRotate(90)
    for transform in (rotate, T.Compose([rotate]), functools.partial(rotate), rotate.__call__):
        with pytest.warns(UserWarning, match="sample_transform=") as caught:
            RemoteGraphDataset("train", transform=transform)
        assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        train = RemoteGraphDataset("train", sample_transform=rotate, transform=dict)
    with pytest.warns(UserWarning, match="RandomRotate"):
        train.options(transform=rotate)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sample_transform": 3}, "sample to sample"),
        ({"collate_fn": "list"}, "a list of samples"),
        ({"num_workers": -1}, "num_workers"),
        ({"collate_fn": list, "fields": ["x"]}, "fields= cannot apply"),
        ({"collate_fn": list, "follow_batch": ["x"]}, "follow_batch= cannot apply"),
        ({"collate_fn": list, "format": "pyg"}, "format= cannot apply"),
        ({"collate_fn": list, "batch_size": Budget(nodes=50, static=True)}, "static Budget cannot apply"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, said):
    with pytest.raises(GraphFeedError, match=said):
        RemoteGraphDataset("train", **options)
