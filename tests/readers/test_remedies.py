"""Each test takes the remedy that a reader's message spells out, and then the data loads."""

import bz2
import collections
import gzip
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, InMemoryDataset

from graphfeed_server.readers import formats
from graphfeed_server.readers.samples import add_all
from support.loads import assert_says, live, refusal, saved, whole, written
from support.servers import load

GRAPHS = [Data(x=torch.rand(nodes, 2), y=torch.tensor([nodes])) for nodes in range(1, 13)]


def advised(folder):
    return re.findall(r"'([^']+)'", refusal(folder).partition("\n")[2])


def save_as_pyg(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in ({"pre_transform.pt": "None", "pre_filter.pt": "None"} | files).items():
        InMemoryDataset.save(content, str(folder / name)) if type(content) is list else torch.save(
            content, folder / name
        )


@pytest.mark.parametrize("inside", [".", "processed", "QM9/processed"])
@pytest.mark.parametrize("name", ["mol_{}.pt", "p{}x.pt"])
def test_a_pyg_folder_whose_files_are_not_numbered(tmp_path, inside, name):
    files = {name.format(letter): graph for letter, graph in zip("abcdefghijkl", GRAPHS)}
    save_as_pyg(tmp_path / "a [copy]" / inside, files)
    (source,) = advised(tmp_path / "a [copy]")
    assert whole(source).y.tolist() == list(range(1, 13))


@pytest.mark.parametrize(
    "names",
    [
        ("processed/data.pt", "processed/data_undirected.pt"),
        ("processed/car_train.pt", "processed/chair_train.pt"),
        ("full/processed/data.pt", "subset/processed/data.pt"),
    ],
)
def test_pyg_datasets_in_one_root_are_advised_apart(tmp_path, names):
    for name, graphs in zip(names, (GRAPHS[:2], GRAPHS[2:5])):
        save_as_pyg((tmp_path / name).parent, {(tmp_path / name).name: graphs})
    assert [whole(source).y.tolist() for source in advised(tmp_path)] == [[1, 2], [3, 4, 5]]


def test_an_ogb_folder_is_advised_from_above_and_from_its_raw_files(tmp_path):
    (raw := tmp_path / "ogbg_molhiv/raw").mkdir(parents=True)
    (raw / "num-node-list.csv.gz").write_bytes(gzip.compress(b"1"))
    assert advised(tmp_path) == advised(raw) == [str(raw.parent)]


def test_splits_are_advised_apart(tmp_path):
    for name, text in {
        "train-0.jsonl": "1\n2",
        "train-1.jsonl": "3\n4",
        "val.jsonl": "5\n6",
        "config.json": "{}",
    }.items():
        (tmp_path / name).write_text(text)
    assert [whole(source).tolist() for source in advised(tmp_path)] == [[1, 2, 3, 4], [5, 6]]


def test_a_hugging_face_folder_is_advised_whole(tmp_path):
    (inside := tmp_path / "saved").mkdir()
    for name in ("data-00000-of-00001.arrow", "dataset_info.json", "state.json"):
        (inside / name).write_text('{"a": 1}')
    assert advised(tmp_path) == [str(inside)]


def test_a_new_format_is_one_row(tmp_path, monkeypatch):
    def read_words(path, sink, _progress):
        add_all(sink, path.read_text().split())

    row = formats.Format(".words", read_words, (".words",), lambda head: head.startswith(b"once"))
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, row))
    (tmp_path / "a.words").write_text("two words")
    assert whole(*advised(tmp_path)) == ["two", "words"]
    assert whole(written("once more", "a.unknown")) == ["once", "more"]
    assert ".words" in refusal(written("a,b", "a.unknown"))


def test_a_python_file_needs_a_name():
    path = written("rows = [1, 2]", "rows.py")
    assert whole(re.search(r"Write (\S+)NAME", refusal(path))[1] + "rows").tolist() == [1, 2]


def test_a_gzipped_torch_file_is_unpacked():
    path = written(gzip.compress(saved([1, 2]).read_bytes()), "data.pt.gz")
    assert "gunzip" in refusal(path)
    subprocess.run(["gunzip", path], check=True)
    assert whole(path.with_suffix("")).tolist() == [1, 2]


@pytest.mark.parametrize("name", ["a.npz", "a.npy"])
def test_trust_reads_objects_in_numpy_files(tmp_path, name):
    rows = np.empty(2, object)
    rows[0], rows[1] = (collections.UserDict(x=torch.full((2,), at)) for at in range(2))
    np.savez(tmp_path / name, graphs=rows) if name == "a.npz" else np.save(tmp_path / name, rows)
    assert "pass --trust" in refusal(tmp_path / name)
    assert whole(tmp_path / name, trust=True)["x"].tolist() == [[0, 0], [1, 1]]


def test_one_line_of_lists_is_renamed_or_wrapped():
    assert_says(refusal(written("[[1], [2]]", "a.jsonl")), "Rename the file to .json", "also put the line in [ ]")
    assert whole(written("[[1], [2]]", "a.json")).tolist() == [[1], [2]]
    assert whole(written("[[[1], [2]]]", "a.json")).tolist() == [[[1], [2]]]


def test_joined_arrays_are_named_with_a_glob(tmp_path):
    parts = [json.dumps([{"a": at}], indent=1) for at in range(2)]
    assert "name them with a glob" in refusal(written("\n".join(parts), "a.json"))
    for at, part in enumerate(parts):
        (tmp_path / f"{at}.json").write_text(part)
    assert whole(tmp_path / "*.json")["a"].tolist() == [0, 1]


def test_one_graph_takes_a_flag_or_a_glob(tmp_path):
    graph = {"x": torch.ones(2, 1), "edge_index": torch.tensor([[0, 1, 1], [1, 0, 1]])}
    assert_says(refusal(saved(graph)), "--single", "quoted glob", "FILE.py:NAME")
    assert len(load(saved(graph), single=True)[0]) == 1
    for at in range(2):
        torch.save(graph, tmp_path / f"{at}.pt")
    assert [len(load(source)[0]) for source in (saved([graph]), tmp_path / "*.pt", live(lambda: [graph]))] == [1, 2, 1]


def test_graphs_joined_along_another_dimension_are_saved_as_a_list(tmp_path):
    data, slices = Data(x=torch.rand(2, 5)), {"x": torch.tensor([0, 2, 5])}
    assert "torch.save(list(dataset)" in refusal(saved((data, slices)))
    dataset = InMemoryDataset()
    dataset._data, dataset.slices = InMemoryDataset.collate(GRAPHS)
    assert whole(saved(list(dataset))).y.tolist() == list(range(1, 13))


def test_a_tensor_that_cannot_be_read_is_converted_with_preprocess():
    source = live([{"a": torch.ones(2).to_mkldnn()}])
    assert "--preprocess" in refusal(source)
    function = written("def dense(row):\n    return {'a': row['a'].to_dense()}", "dense.py")
    assert whole(source, preprocess=f"{function}:dense")["a"].tolist() == [[1, 1]]


def test_another_packing_is_changed_to_gzip():
    assert "compress it with gzip" in refusal(written(b"PK\3\4", "a.jsonl"))
    assert whole(written(bz2.compress(b"1\n2"), "a.jsonl.bz2")).tolist() == [1, 2]
    assert whole(written(gzip.compress(b"1\n2"), "a.jsonl.gz")).tolist() == [1, 2]


def test_the_columns_of_pandas_are_saved_as_records():
    assert 'orient="records"' in refusal(written('{"a":{"0":1,"1":2},"b":{"0":3,"1":4}}', "a.json"))
    assert whole(written('[{"a":1,"b":3},{"a":2,"b":4}]', "a.json"))["b"].tolist() == [3, 4]


def test_an_unknown_format_is_read_in_a_python_function():
    table = written("a\nu\nv\n", "a.unknown")
    assert "FILE.py:NAME" in refusal(table)
    code = f"import csv\ndef rows():\n    with open({str(table)!r}) as file:\n        yield from csv.DictReader(file)"
    assert whole(f"{written(code, 'table.py')}:rows")["a"] == ["u", "v"]


def test_a_batch_is_saved_as_its_list_of_graphs():
    batch = Batch.from_data_list(GRAPHS)
    batch.score = torch.arange(12)
    assert "to_data_list()" in load(saved(batch))[0].warnings[0]
    graphs = batch.to_data_list()
    for graph, score in zip(graphs, batch.score):
        graph.score = score
    assert whole(saved(graphs)).score.tolist() == list(range(12))


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_git_lfs_pointer_is_pulled(tmp_path):
    def git(folder, words, **env):
        env |= {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words.split()]
        subprocess.run(command, cwd=tmp_path / folder, env=env, check=True, capture_output=True)

    git(".", "init origin")
    torch.save([1, 2], tmp_path / "origin/a.pt")
    for words in ("lfs install", "lfs track a.pt", "add .", "commit -m data"):
        git("origin", words)
    git(".", "clone origin copy", GIT_LFS_SKIP_SMUDGE="1")
    git("copy", re.search(r"`git (.*)`", refusal(tmp_path / "copy/a.pt"))[1])
    assert whole(tmp_path / "copy/a.pt").tolist() == [1, 2]
