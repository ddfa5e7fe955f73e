"""Samples stand in for a list, and a SampleTable for a dict."""

import collections
import copy
import gc
import pickle
import random
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Dataset, DistributedSampler, Subset, random_split

import graphfeed
from graphfeed import GraphFeedError
from support.effort import tries
from support.graphs import assert_same, collate
from support.loads import saved

pytestmark = pytest.mark.filterwarnings("ignore:graphfeed.*keeps most")
KEYS = ["P1", "", "é\ud800", 0, -1, 2**70, 1.5, ("a", 1), ("a", ("b", 2)), (), b"raw", None, np.int64(9), np.str_("n")]
MANY = 50_000


@pytest.fixture(scope="module")
def parts():
    numbered = [{"n": at, "x": torch.ones(1)} for at in range(40)]
    table = {key: numbered[at] for at, key in enumerate(KEYS)}
    many = {f"id{at}": {"n": at} for at in range(MANY)}
    return graphfeed.load(saved({"first": numbered[:25], "second": numbered[25:], "table": table, "many": many}))


def numbers(samples):
    return [sample["n"] for sample in samples]


ENDS = st.none() | st.integers(-30, 30)
STEPS = st.one_of(
    st.builds(slice, ENDS, ENDS, st.sampled_from([None, 1, 2, -1, -3])),
    st.tuples(st.sampled_from([list, np.array, torch.tensor]), st.lists(st.integers(0, 999), max_size=6)),
    st.sampled_from(["mask", "join", "join itself", "join a list", "after a list", "pickle", "copy"]),
)


@settings(max_examples=tries(300))
@given(st.lists(STEPS, max_size=5))
def test_views_of_views_hold_what_lists_would(parts, steps):
    ours, theirs = parts["first"], list(range(25))
    for step in steps:
        if isinstance(step, slice):
            ours, theirs = ours[step], theirs[step]
        elif isinstance(step, tuple):
            positions = [each % (2 * len(theirs)) - len(theirs) for each in step[1] if theirs]
            ours, theirs = ours[step[0](positions)], [theirs[at] for at in positions]
        else:
            ours, theirs = {
                "mask": lambda a, b: (a[np.arange(len(b)) % 3 == 0], b[::3]),
                "join": lambda a, b: (a + parts["second"], [*b, *range(25, 40)]),
                "join itself": lambda a, b: (a + a, b + b),
                "join a list": lambda a, b: (a + [{"n": 99}], [*b, 99]),  # noqa: RUF005
                "after a list": lambda a, b: ([{"n": 98}] + a, [98, *b]),  # noqa: RUF005
                "pickle": lambda a, b: (pickle.loads(pickle.dumps(a)), b),
                "copy": lambda a, b: (copy.deepcopy(a), b),
            }[step](ours, theirs)
    assert isinstance(ours, graphfeed.Samples) and len(ours) == len(theirs) and bool(ours) == bool(theirs)
    assert numbers(ours) == numbers(reversed(ours))[::-1] == numbers(ours.__getitems__(range(len(ours)))) == theirs
    assert numbers(ours[at] for at in range(-len(theirs), len(theirs))) == theirs + theirs


def test_positions_are_whole_numbers_within_the_list(parts):
    first = parts["first"]
    assert numbers([first[np.int32(3)], first[torch.tensor(4)], first[np.array(5)], first[True]]) == [3, 4, 5, 1]
    for outside in (25, -26, [0, 25], np.array([-26]), [True, False], 2**80):
        with pytest.raises(IndexError):
            first[outside]
    for odd in (1.0, "x", None, [0.5], (1, 2), np.zeros((2, 2), int)):
        with pytest.raises(TypeError):
            first[odd]


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        (random.shuffle, "graphs[torch.randperm(len(graphs))]"),
        (np.random.shuffle, "graphs[torch.randperm(len(graphs))]"),
        (lambda graphs: graphs.__setitem__(0, {}), "preprocess="),
        (lambda graphs: graphs.append({}), "graphs + [graph]"),
        (lambda graphs: graphs.sort(key=len), "graphs[positions]"),
        (lambda graphs: graphs.pop(), "graphs[positions]"),
    ],
)
def test_a_change_is_refused_with_a_remedy(parts, change, remedy):
    with pytest.raises(GraphFeedError) as caught:
        change(parts["first"])
    assert remedy in str(caught.value) and numbers(parts["first"]) == list(range(25))


def test_torchs_own_tools_give_the_batches_that_a_list_gives(graphs, originals):
    def batches(samples):
        seeded = torch.Generator().manual_seed(0)
        train, _ = random_split(ConcatDataset([samples, Subset(samples, np.arange(9))]), [150, 59], seeded)
        for dataset in (train, Subset(samples, torch.arange(50, 90)), samples):
            yield from DataLoader(dataset, 16, sampler=DistributedSampler(dataset, 2, 1), collate_fn=collate)

    assert isinstance(graphs, Dataset) and isinstance(graphs, collections.abc.Sequence)
    assert_same(list(batches(graphs)), list(batches(originals)))


def test_a_table_finds_what_a_dict_finds(parts):
    table, expected = parts["table"], {key: at for at, key in enumerate(KEYS)}
    assert [(type(key), key) for key in table] == [(type(key), key) for key in KEYS] and len(table) == len(KEYS)
    assert numbers(table.values()) == list(expected.values())
    assert {key: sample["n"] for key, sample in table.items()} == expected
    alike = [0.0, False, np.uint8(0), np.float32(1.5), 9, "n", np.str_("P1"), ("a", 1.0), ("a", np.int64(1))]
    for key in [*KEYS, *alike, "p1", "0", 1, 2**64 - 1, 2**64, ("a",), b"P1", float("nan"), float("inf"), object()]:
        assert (key in table) == (key in expected), key
        assert table.get(key, {"n": None})["n"] == expected.get(key), key
    with pytest.raises(KeyError, match="P2"):
        table["P2"]
    with pytest.raises(TypeError, match="unhashable"):
        table[["a", 1]]


def test_a_table_refuses_a_change_and_its_remedy_works(parts):
    with pytest.raises(GraphFeedError, match=r"collections.ChainMap\(\{\}, table\)"):
        parts["table"]["P2"] = {"n": 77}
    table = collections.ChainMap({}, parts["table"])
    table["P2"] = {"n": 77}
    assert numbers([table["P1"], table["P2"]]) == [0, 77]


def test_many_ids_cost_no_python_object_each(parts):
    handle = pickle.dumps(parts["many"])
    gc.collect()
    before = sys.getallocatedblocks()
    table = pickle.loads(handle)
    assert all(table[f"id{at}"]["n"] == at for at in range(0, MANY, 7))
    assert len(handle) < 1000 and sys.getallocatedblocks() - before < MANY / 50
