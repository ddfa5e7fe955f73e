import itertools
import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphfeed._distributed.groups import deal_balanced
from support.loads import written
from support.servers import serve_here

# As scaffolds are: a few large families, and a long tail of single molecules.
FAMILIES = [410, 190, 120, 75, 60, 41, 33, 21, *[12] * 5, *[5] * 20, *[3] * 50, *[2] * 120, *[1] * 500]
GROUPS = np.random.RandomState(0).permutation(np.repeat(np.arange(len(FAMILIES)), FAMILIES))
SIZES = [0.8, 0.1, 0.1]


@pytest.fixture(scope="module")
def dataset():
    with serve_here(written("\n".join(f'{{"scaffold": "s{group}"}}' for group in GROUPS), "data.jsonl")) as served:
        yield served.dataset()


def split(dataset, sizes=SIZES, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        parts = dataset.split(sizes, **{"group_by": "scaffold"} | options)
    return [part.column("sample_index").tolist() for part in parts], " ".join(str(each.message) for each in caught)


def test_a_balanced_split_has_its_sizes_keeps_groups_whole_and_follows_its_seed(dataset):
    splits = [split(dataset, seed=seed, balance=True) for seed in range(20)]
    for parts, said in splits:
        assert (list(map(len, parts)), said) == ([1600, 200, 200], "")
        assert sorted(itertools.chain(*parts)) == list(range(2000))
        assert sum(len(set(GROUPS[part])) for part in parts) == len(FAMILIES)
    assert split(dataset, seed=7, balance=True) == splits[7]
    held_out = [set(parts[2]) for parts, _ in splits]
    assert np.mean([len(one & other) for one, other in itertools.combinations(held_out, 2)]) < 40


def test_the_members_of_a_balanced_split_never_change():
    assert deal_balanced(np.array([5, 1, 3, 3, 1, 2, 1, 4]), np.array([10, 5, 5]), 1).tolist() == [
        1,
        2,
        0,
        0,
        0,
        0,
        0,
        2,
    ]


def test_a_split_that_is_far_off_says_what_balance_would_give(dataset):
    warned = 0
    for seed in range(12):
        parts, said = split(dataset, seed=seed)
        assert bool(said) == any(abs(len(part) - size) > size / 4 for part, size in zip(parts, [1600, 200, 200]))
        if said:
            warned += 1
            promised = re.search(r"Pass balance=True for (.*)\.", said)[1].replace(",", "").split(" / ")
            assert [str(len(part)) for part in split(dataset, seed=seed, balance=True)[0]] == promised
    assert 0 < warned < 12


def test_a_group_too_large_for_any_part_is_pointed_out_even_with_balance(dataset):
    parts, said = split(dataset, group_by=np.maximum(np.arange(2000), 1899), balance=True)
    assert list(map(len, parts)) == [1900, 50, 50] and "largest has 1,900" in said and "Pass balance" not in said


def test_balance_changes_nothing_without_groups(dataset):
    assert split(dataset, group_by=None, balance=True) == split(dataset, group_by=None)


@given(st.lists(st.integers(1, 40), min_size=4, max_size=30), st.lists(st.integers(1, 20), min_size=1, max_size=4))
def test_no_part_is_empty_or_too_large_by_more_than_a_group(members, shares):
    members = np.array(members)
    wanted = np.diff(np.cumsum(shares) * members.sum() // sum(shares), prepend=0)
    got = np.bincount(deal_balanced(members, wanted, 0), members, len(wanted))
    assert got.all() and (got - wanted).max() <= members.max()
