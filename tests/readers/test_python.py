"""A user's Dataset, sequence, iterable or factory."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from support.graphs import assert_right, assert_same, random_graphs
from support.loads import assert_holds, assert_says, live, refusal, saved, whole, written
from support.servers import load

GRAPHS = random_graphs(7)


class Indexed(Dataset):
    def __init__(self, get=GRAPHS.__getitem__):
        self.get = get

    def __len__(self):
        return 7

    def __getitem__(self, index):
        return self.get(index)


class Streamed(IterableDataset):
    def __iter__(self):
        return iter(GRAPHS)


def generate():
    yield from GRAPHS


SOURCES = [
    Indexed(),
    Indexed,
    Streamed(),
    generate,
    lambda: Subset(GRAPHS, range(7)),
    tuple(GRAPHS),
    dict(enumerate(GRAPHS)),
]


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: type(source).__name__)
def test_every_kind_of_source_gives_the_samples_of_a_file(source):
    (store,) = load(live(source))
    assert (store.fingerprint, store.warnings) == (load(saved(GRAPHS))[0].fingerprint, [])


def test_a_file_may_import_its_neighbours_and_parse_its_arguments():
    code = "import argparse, neighbour_of_mine\nargparse.ArgumentParser().parse_args()\nrows = neighbour_of_mine.ROWS\n"
    path = written(code, "mine.py")
    path.with_name("neighbour_of_mine.py").write_text("ROWS = [{'a': 1}, {'a': 2}]")
    assert_holds(whole(f"{path}:rows"), a=torch.tensor([1, 2]))


def test_tensor_datasets_and_dataclasses():
    columns = (torch.randn(5, 2), torch.arange(5))
    assert_same(whole(live(TensorDataset(*columns))), columns)
    Row = dataclasses.make_dataclass("Row", ["a", "b"])
    assert_holds(whole(live([Row(1, "u"), Row(2, "v")])), a=torch.tensor([1, 2]), b=["u", "v"])


def test_none_is_dropped_and_counted_and_positions_stay():
    source = live(Indexed(lambda at: None if at in (0, 4) else GRAPHS[at]))
    batch = whole(source)
    assert batch["sample_index"].tolist() == [1, 2, 3, 5, 6]
    assert_right(batch, GRAPHS)
    assert load(source)[0].drops == ["dropped 2 samples that were None"]


def test_a_random_dataset_warns_the_trainer():
    with pytest.warns(UserWarning, match="one draw"):
        whole(live(Indexed(lambda _: {"noise": torch.randn(3)})))


@pytest.mark.parametrize("width", [1, 100, 100_000])
def test_a_source_may_refill_one_tensor_and_one_list(width):
    def refill():
        sample = {"values": torch.zeros(width), "items": [0]}
        for at in range(6):
            sample["values"].fill_(at % 3)
            sample["items"][0] = at
            yield sample

    at = torch.arange(6)[:, None]
    assert_holds(whole(live(refill)), values=(at % 3).float().expand(6, width), items=at)


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize("make", [live, saved])
def test_what_samples_share_is_stored_once(fresh, make):
    proteins = torch.randn(3, 1000)
    chosen = torch.arange(60) % 3
    rows = [proteins[at].clone() if fresh else proteins[at] for at in chosen]
    source = make([{"protein": row.numpy() if fresh else row} for row in rows])
    assert load(source)[0].fields[0].data.nbytes == proteins.numel() * 4
    assert_holds(whole(source), protein=proteins[chosen])


def test_equal_bytes_keep_their_own_shapes():
    values = torch.arange(24.0)
    batch = whole(live([{"a": values.view(2, 12)}, {"a": values.view(12, 2)}]))
    assert_same([batch["a"][0, :2], batch["a"][1, :, :2]], [values.view(2, 12), values.view(12, 2)])


def test_a_failing_getitem_is_a_bad_sample():
    source = live(Indexed(lambda at: {"a": 1 // (at - 3)}))
    assert_says(refusal(source), "sample 3", "ZeroDivisionError", "test_python.py, line", "--skip-bad")
    assert len(load(source, skip_bad=True)[0]) == 6


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (lambda: 1 / 0, "calling it raised ZeroDivisionError"),
        (lambda: (1 // at for at in (1, 0)), "asking for sample 1"),
        (lambda: None, "NoneType"),
        (DataLoader(GRAPHS), "DataLoader"),
        ([], "no samples"),
        ([None], "every sample is None"),
        ([{"a": torch.ones(1, device="meta")}], "sample 0"),
    ],
)
def test_what_gives_no_samples_is_refused(source, problem):
    assert problem in refusal(live(source))


@pytest.mark.parametrize(
    ("code", "problem"), [("import absent_module", "absent_module"), ("def (", "SyntaxError"), ("date = 1", "date?")]
)
def test_a_broken_file_is_refused(code, problem):
    assert_says(refusal(f"{written(code, 'mine.py')}:data"), "mine.py", problem)


def test_the_check_for_randomness_changes_no_sample():
    rows = [torch.ones(1) for _ in range(7)]
    with pytest.warns(UserWarning, match="one draw"):
        assert_holds(whole(live(Indexed(lambda at: {"a": rows[at].mul_(2)}))), a=torch.full((7, 1), 2.0))


def test_preprocess_gets_a_masked_array_with_its_mask():
    rows = {at: {"a": np.ma.array([at, 99], mask=[False, True])} for at in range(2)}
    total = live(lambda row: {"total": int(row["a"].sum())})
    assert_holds(whole(live(rows), preprocess=total), total=torch.arange(2))
