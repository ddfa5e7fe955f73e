"""LMDB files of pickles, against what lmdb and pickle read from them."""

import os
import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

from graphfeed_server.readers.stores import lmdb_file
from graphfeed_server.readers.stores.lmdb_pickles import read_lmdb
from support.collect import collect, exactly
from support.loads import assert_holds, assert_says, live, refusal, whole
from support.servers import load, load_with_loader

lmdb = pytest.importorskip("lmdb")


def write(path, entries, subdir=False):
    with lmdb.open(str(path), 1 << 26, subdir=subdir, lock=False, sync=False) as file, file.begin(write=True) as writer:
        for key, value in entries.items():
            writer.put(key, value if isinstance(value, bytes) else pickle.dumps(value, -1))
    return path


def numbered(count, start=0, key=lambda at: b"%d" % at):
    return {key(at): {"y": start + at} for at in range(count)}


def labels(path):
    return [sample["y"] for sample in collect(read_lmdb, path)]


def oc20_graph(atoms):
    edges = torch.randint(atoms, (2, 3 * atoms))
    own = {"cell": torch.rand(1, 3, 3), "atomic_numbers": torch.ones(atoms), "natoms": atoms, "sid": 7, "y": 0.5}
    return Data(pos=torch.rand(atoms, 3), edge_index=edges, cell_offsets=torch.randint(-1, 2, (3 * atoms, 3)), **own)


class AsPyg1:
    def __init__(self, graph):
        self.state = {"x": None, "edge_attr": None, "face": None, **graph.to_dict()}

    def __reduce__(self):
        return Data, (), self.state


@pytest.mark.filterwarnings("ignore:.*have gaps")
@pytest.mark.parametrize("saved_as", [lambda graph: graph, AsPyg1])
def test_a_folder_of_oc20_shards_is_batched_as_pyg_would_and_left_untouched(tmp_path, saved_as):
    graphs = [oc20_graph(atoms) for atoms in range(3, 39)]
    for shard, start in [(2, 0), (9, 12), (10, 24)]:
        entries = {b"%d" % at: saved_as(graph) for at, graph in enumerate(graphs[start : start + 12])}
        write(tmp_path / f"data.{shard}.lmdb", entries | {b"length": 12})
    (tmp_path / "data.2.lmdb-lock").write_bytes(bytes(64))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_holds(whole(tmp_path), **Batch.from_data_list(graphs).to_dict())
    assert_holds(whole(tmp_path / "*.lmdb"), **Batch.from_data_list(graphs).to_dict())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_samples_are_as_they_were_pickled_across_openings(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_file, "_BYTES_PER_OPENING", 100_000)
    shared = np.arange(3)
    samples = [{"atoms": ["C", "H"], "pos": np.random.rand(99 * at, 3), "a": shared, "b": shared} for at in range(30)]
    path = write(tmp_path / "env", {b"%d" % at: pickle.dumps(each, at % 6) for at, each in enumerate(samples)}, True)
    assert exactly(collect(read_lmdb, path)) == exactly(collect(read_lmdb, path / "data.mdb")) == exactly(samples)
    assert os.listdir(path) == ["data.mdb"]


@pytest.mark.parametrize(
    "key",
    [
        lambda at: b"%d" % (at + 1),
        lambda at: b"%08d" % at,
        lambda at: b"sample-%d" % at,
        lambda at: at.to_bytes(8, "big"),
        lambda at: at.to_bytes(4, "little"),
    ],
)
def test_keys_come_in_numeric_order_without_the_bookkeeping(tmp_path, key):
    notes = {b"__len__": 300, b"num_samples": b"300", b"__keys__": [1], b"metadata": {"y": -1}}
    path = write(tmp_path / "a.lmdb", numbered(300, key=key) | notes)
    assert labels(path) == list(range(300)) and not load(path)[0].warnings


def test_ids_that_happen_to_be_digits_are_ids(tmp_path):
    assert labels(write(tmp_path / "a.lmdb", numbered(4, key=[b"1234", b"1abc", b"2xyz", b"9ins"].__getitem__))) == [
        0,
        1,
        2,
        3,
    ]


def test_other_keys_and_a_wrong_length_draw_warnings(tmp_path):
    (dataset,) = load(write(tmp_path / "a.lmdb", numbered(5) | {b"length": 7, b"target_mean": 0.5}))
    assert len(dataset) == 5
    assert_says(" ".join(dataset.warnings), "left out: target_mean", "length in a.lmdb is 7, but it holds 5")


def test_splits_in_a_folder_are_parts_and_other_files_are_not_mixed(tmp_path):
    for name, count in [("train_0", 3), ("train_1", 4), ("valid", 2)]:
        write(tmp_path / f"{name}.lmdb", numbered(count), subdir=count == 2)
    assert {each.name: len(each) for each in load(tmp_path)} == {"train": 7, "valid": 2}
    write(tmp_path / "pockets.lmdb", numbered(1))
    assert_says(refusal(tmp_path), "pockets.lmdb", f"'{tmp_path}/*.lmdb'")
    assert len(load(tmp_path / "*.lmdb")[0]) == 10


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("key", [b"3", b"length"])
def test_no_code_runs_without_trust(tmp_path, key):
    path = write(tmp_path / "a.lmdb", numbered(3) | {key: MakesFolder(tmp_path / "ran")})
    if key == b"3":
        assert_says(refusal(path, skip_bad=True), "key 3", "mkdir", "--trust")
    else:
        load(path)
    assert not (tmp_path / "ran").exists()


def test_trust_hands_real_objects_to_preprocess(tmp_path):
    path = write(
        tmp_path / "a.lmdb", {b"0": {"x": torch.ones(2), "y": 1}, b"1": {"x": torch.ones(2), "y": Fraction(1, 2)}}
    )
    batch = whole(path, trust=True, preprocess=live(lambda sample: {"x": sample["x"].neg(), "y": float(sample["y"])}))
    assert_holds(batch, x=-torch.ones(2, 2), y=torch.tensor([1, 0.5]))


@pytest.mark.parametrize("value", [b"\x89PNG", b"", pickle.dumps({"y": 1})[:-3], pickle.dumps({"y": 1}) * 2])
def test_a_value_that_is_not_one_pickle_is_a_bad_sample(tmp_path, value):
    path = write(tmp_path / "a.lmdb", numbered(12) | {b"10": value})
    assert_says(refusal(path), "sample 10", "key 10")
    with pytest.warns(match="skipped 1 bad"):
        assert whole(path, skip_bad=True)["y"].tolist() == [*range(10), 11]


def test_a_limit_closes_the_file(tmp_path):
    path = write(tmp_path / "a.lmdb", numbered(3000))
    assert [len(load_with_loader(path, limit=5)[0][0]) for _ in range(2)] == [5, 5]


def test_a_cut_or_unfilled_file_is_an_error_and_no_signal(tmp_path):
    content = write(tmp_path / "a.lmdb", {b"%d" % at: {"x": np.ones(at * 9)} for at in range(200)}).read_bytes()
    sizes = [10, 100, 4096, 4200, 8192, 8200, len(content) // 2, len(content) - 4096, len(content) - 1]
    for size in sizes:
        (tmp_path / f"cut{size}.lmdb").write_bytes(content[:size])
    (tmp_path / "cut_zeros.lmdb").write_bytes(content[:8192].ljust(len(content), b"\0"))
    for path in tmp_path.glob("cut*"):
        assert_says(refusal(path), "damaged or cut off")


def test_a_changed_byte_that_crashes_the_library_is_an_error_with_its_place(tmp_path):
    content = bytearray(write(tmp_path / "a.lmdb", numbered(3)).read_bytes())
    node = content.index(b"1\x80") - 8  # its value's size, its flags and its key's size come before the key
    content[node + 2 : node + 4] = b"\xff\x00"
    (tmp_path / "b.lmdb").write_bytes(content)
    assert_says(refusal(tmp_path / "b.lmdb"), "b.lmdb", "damaged or cut off")


@pytest.mark.parametrize(
    ("names", "says"), [(["train_10k", "train_100k"], "subsets of one"), (["data_v1", "data_v2"], "versions of one")]
)
def test_files_that_repeat_each_other_are_not_joined(tmp_path, names, says):
    for name in names:
        write(tmp_path / f"{name}.lmdb", numbered(2))
    assert_says(refusal(tmp_path), says, "Name one of them")


def test_a_gap_among_shards_draws_a_warning(tmp_path):
    for at, warnings in [(0, 0), (2, 1), (1, 0)]:
        write(tmp_path / f"data.000{at}.lmdb", numbered(2))
        assert ["have gaps" in each for each in load(tmp_path)[0].warnings] == [True] * warnings


def test_keys_of_several_splits_are_not_mixed(tmp_path):
    entries = numbered(3, key=b"train_%d".__mod__) | numbered(3, key=b"test_%d".__mod__)
    assert_says(refusal(write(tmp_path / "a.lmdb", entries)), "several splits", "train_2")
