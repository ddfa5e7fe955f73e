"""A source with named parts is served as a dataset for each, and a Python source takes arguments."""

import json

import pytest
import torch
from torch_geometric.data import Data

from graphfeed import GraphFeedError
from support.graphs import assert_same, random_graphs
from support.loads import assert_says, live, refusal, saved, written
from support.outlines import assert_gives, loaded, outline
from support.servers import data_server, load, serve_here

GRAPHS = random_graphs(30)
SPLITS = {"train": GRAPHS[:20], "val": GRAPHS[20:26], "test": GRAPHS[26:]}
X = torch.arange(24.0).reshape(6, 4)


def names(*sources, **options):
    return {dataset.name: len(dataset) for dataset in load(*sources, **options)}


def tables(drugs=3, proteins=2):
    def graph(n, width):
        return Data(x=torch.ones(n + 1, width), edge_index=torch.zeros(2, n, dtype=torch.long))

    return {
        "drug_graphs": {at: graph(at, 3) for at in range(drugs)},
        "protein_graphs": {at: graph(at, 5) for at in range(proteins)},
        "embeddings": {at: X[at] for at in range(proteins)},
    }


@pytest.mark.parametrize("make", [saved, live, lambda content: live(lambda: content)])
@pytest.mark.parametrize("parts", [SPLITS, {"train": GRAPHS[:20], "val": GRAPHS[10:], "test": GRAPHS[5:7]}])
def test_each_part_has_the_batches_and_fingerprint_of_a_file_of_its_own(make, parts):
    alone = [f"{name}={saved(samples)}" for name, samples in parts.items()]
    with serve_here(make(parts | {"version": 3})) as together, serve_here(*alone) as apart:
        assert [each.fingerprint for each in together.stores] == [each.fingerprint for each in apart.stores]
        for name in parts:
            assert_same(list(together.dataset(name, 4)), list(apart.dataset(name, 4)))


@pytest.mark.parametrize(
    ("content", "unasked", "asked"),
    [
        (tables(), {"drug_graphs": 3, "protein_graphs": 2, "embeddings": 2}, None),
        (tables(2, 2), {"drug_graphs": 2, "protein_graphs": 2, "embeddings": 2}, None),
        ({"train": (X, X[:, 0]), "test": {"x": X[:2], "y": X[:2, 0]}}, {"train": 6, "test": 2}, None),
        ({"version": 1, "molecules": GRAPHS}, {"molecules": 30}, None),
        ({"graphs": GRAPHS}, {"data": 30}, {"graphs": 30}),
        ({"drugs": GRAPHS[:5], "the proteins": GRAPHS[5:10]}, {"data": 5}, {"drugs": 5, "the_proteins": 5}),
        ({"x": GRAPHS[:5], "y": GRAPHS[5:10]}, {"data": 5}, {"x": 5, "y": 5}),
        ((GRAPHS[:5], GRAPHS[5:9]), "--parts", {"0": 5, "1": 4}),
        ({"graphs": GRAPHS[:5], "y": X}, "--parts", {"graphs": 5, "y": 6}),
        (GRAPHS, {"data": 30}, None),
        ({f"g{at}": graph for at, graph in enumerate(GRAPHS[:4])}, {"data": 4}, None),
    ],
)
def test_what_is_one_dataset_stays_one_unless_parts_are_asked_for(content, unasked, asked):
    source = saved(content)
    if isinstance(unasked, str):
        assert unasked in refusal(source)
    else:
        assert names(source) == unasked
    assert names(source, parts=True) == (asked or unasked)


def test_parts_take_their_sources_name_and_their_own_options():
    source = saved(SPLITS)
    assert list(names(f"a={source}", source)) == ["a.train", "a.val", "a.test", "train", "val", "test"]
    assert list(names(source, drop="val", rename="test=holdout")) == ["train", "holdout"]
    code = written("def keep(graph):\n    return graph if len(graph['x']) % 2 else None\n", "odd_only.py")
    datasets = loaded(f"a={source}", drop="a.test/y", preprocess=f"a.val/{code}:keep").datasets
    assert ["y" in each.root.children for each in datasets.values()] == [True, True, False]
    assert list(map(len, datasets.values())) == [20, sum(len(graph["x"]) % 2 for graph in SPLITS["val"]), 4]
    assert_says(refusal(source, preprocess=f"vall/{code}:keep"), "no dataset vall", "val")
    assert "matches no field" in refusal(source, drop="vall/y")


def test_a_name_that_could_mean_two_things_is_refused():
    source = saved(SPLITS, "train.pt")
    assert_says(refusal(source, drop="train/y"), "train/y", f"all={source}", "all.train")
    assert "y" not in load(f"all={source}", drop="all.train/y")[0].root.children
    assert_says(refusal(source, other := saved(SPLITS)), source, other, "named train", f"a={source}")


def test_a_bad_sample_is_named_with_its_part():
    source = saved(SPLITS | {"val": [*GRAPHS[:9], GRAPHS[9] | {"edge_index": torch.tensor([[0], [57]])}]})
    assert_says(refusal(source), "part val, sample 9, field edge_index", "--skip-bad")
    assert names(source, skip_bad=True)["val"] == 9


@pytest.mark.parametrize("is_file", [True, False])
def test_parts_share_equal_tensors(is_file, tmp_path):
    proteins = [torch.rand(1000, 10) for _ in range(10)]

    def pairs(count):
        return [
            {"protein": proteins[at % 10] if is_file else proteins[at % 10].clone(), "y": at} for at in range(count)
        ]

    content = {"train": pairs(30), "val": pairs(12), "test": pairs(3)}
    datasets = load(saved(content) if is_file else live(content))
    held = {id(array): array.nbytes for dataset in datasets for array in dataset.arrays}
    assert 400_000 <= sum(held.values()) < 410_000


_SOURCES = """
class Numbers:
    def __init__(self, count, name="none", sizes=()):
        self.count, self.rest = count, {"name": name, "sizes": sizes}
    def __len__(self):
        return self.count
    def __getitem__(self, at):
        return {"at": at, **self.rest}

def splits(count):
    return {"big": Numbers(count), "small": Numbers(1), "lazy": ({"at": at} for at in range(2))}

ready = [1, 2]
"""


def test_arguments_reach_a_function_or_a_class():
    code = written(_SOURCES, "with_arguments.py")
    found = outline(f"{code}:Numbers", arg=("count=1", "name=a=b, c", "sizes=[1, 2.5]"))
    assert_gives(found, [{"at": 0, "name": "a=b, c", "sizes": [1, 2.5]}])
    both = [f"a={code}:Numbers", f"{code}:splits"]
    assert names(*both, arg=("a/count=2", "count=5"), drop="sizes") == {"a": 2, "big": 5, "small": 1, "lazy": 2}
    assert_says(refusal(f"{code}:splits", arg=("cuont=1",)), "cuont")
    assert_says(refusal(f"{code}:ready", arg=("count=1",)), "--arg", "function or a class")
    for source, argument, problem in [
        (saved(GRAPHS), "count=1", "FILE.py:NAME"),
        (f"{code}:splits", "count", "KEY=VALUE"),
    ]:
        with pytest.raises(GraphFeedError, match=problem):
            load(source, arg=(argument,))


@pytest.mark.slow
def test_the_commands_show_and_pack_parts(tmp_path):
    content = SPLITS | {"mean": X, "by_name": {"a1": 1}}
    source, folder = saved(content), tmp_path / "pack"
    facts = json.loads(data_server("inspect", source, "--json", "--limit", 5).stdout)
    assert [(part["name"], part["num_samples"]) for part in facts["parts"]] == [("train", 5), ("val", 5), ("test", 4)]
    assert_says(data_server("pack", source, folder).stdout, "train: 20 samples", "test: 4 samples")
    for mmap in (False, True):
        loader = loaded(f"p={folder}", mmap=mmap)
        assert list(loader.datasets) == ["p.train", "p.val", "p.test"]
        assert [each.fingerprint for each in loader.datasets.values()] == [each.fingerprint for each in load(source)]
        assert_gives(loader.held[0].outline, content)
    assert_says(refusal(folder, drop="val/y"), "was not made with --drop y")


def test_the_commands_show_and_pack_what_was_saved(tmp_path):
    content = tables() | {"x": X, "odd": [{"src": X.long()}, None]}
    source, folder = saved(content), tmp_path / "pack"
    shown = data_server("pack", source, folder, "--samples-only").stdout
    assert_says(shown, "drug_graphs", "3 samples by id", "float32 [6, 4]")
    rows = json.loads(data_server("inspect", folder, "--json").stdout)["contents"]
    assert [row["name"] for row in rows] == list(content)
    assert_gives(outline(folder, mmap=True), content)
    assert_says(refusal(folder), "made with --samples-only", "Pass --samples-only")
