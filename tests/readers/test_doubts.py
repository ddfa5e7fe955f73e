"""Where a file could be meant in two ways, the trainer hears how it was read, and the remedy works."""

import json
import pickle

import numpy as np
import pytest
import torch

from graphfeed_server.readers.layouts import add_container
from support.collect import Collector
from support.loads import assert_says, live, refusal, saved, whole
from support.servers import load

WRITERS = {
    "npz": lambda path, content: np.savez(path, **content),
    "pt": lambda path, content: torch.save({key: torch.tensor(value) for key, value in content.items()}, path),
    "pkl": lambda path, content: path.write_bytes(pickle.dumps(content)),
    "json": lambda path, content: path.write_text(json.dumps(content, default=np.ndarray.tolist)),
}


def glob_of(folder, contents, suffix="npz"):
    for at, content in enumerate(contents):
        WRITERS[suffix](folder / f"part{at}.{suffix}", content)
    return folder / f"part*.{suffix}"


def atoms(count, **more):
    return {"pos": np.full((count, 3), float(count)), "z": np.full(count, 8), **more}


def count_and_warnings(source):
    (dataset,) = load(source)
    return len(dataset), "\n".join(dataset.warnings)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("more", [{"energy": 0.5}, {"cell": np.eye(3)}, {"y": np.ones(1)}], ids=list)
@pytest.mark.parametrize("sizes", [(3, 5, 1), (1, 3, 4), (5, 3, 3)], ids=str)
def test_files_that_cannot_be_columns_are_one_sample_each(tmp_path, suffix, more, sizes):
    (dataset,) = load(glob_of(tmp_path, [atoms(count, **more) for count in sizes], suffix))
    assert (len(dataset), dataset.warnings) == (3, [])


def test_such_files_give_the_batch_of_a_list(tmp_path):
    batch = whole(glob_of(tmp_path, [atoms(count, cell=np.eye(3)) for count in (3, 2)]))
    assert (batch["ptr"].tolist(), batch["pos"][:, 0].tolist()) == ([0, 3, 5], [3, 3, 3, 2, 2])


def test_a_chunk_with_a_short_column_is_still_refused(tmp_path):
    chunks = [{"x": np.ones((4, 2)), "y": np.ones(rows)} for rows in (4, 3)]
    assert_says(refusal(glob_of(tmp_path, chunks)), "part1.npz", "x: 4 rows, y: 3 rows")


def test_chunks_with_a_stray_number_are_pointed_out(tmp_path):
    chunk = {"inputs": np.ones((50, 2)), "labels": np.ones(50)}
    count, said = count_and_warnings(glob_of(tmp_path, [chunk | {"version": 1}] * 2))
    assert count == 2 and "chunks of columns" in said
    assert count_and_warnings(glob_of(tmp_path, [chunk] * 2)) == (100, "")


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "make",
    [
        atoms,
        lambda count: {"R": np.ones((count, 3)), "atomic_numbers": np.full(count, 6)},
        lambda count: {"node_features": np.ones((count, 7)), "label": np.zeros(count, int)},
        lambda count: {"x": np.ones((count, 7)), "kind": np.zeros(count, int)},
    ],
)
def test_rows_that_may_be_nodes_stay_samples_with_a_warning_whose_remedy_works(tmp_path, suffix, make):
    count, said = count_and_warnings(glob_of(tmp_path, map(make, (4, 7, 5)), suffix))
    assert count == 16
    assert_says(said, "one graph", "num_nodes")
    mended = [make(count) | {"num_nodes": count} for count in (4, 7, 5)]
    assert count_and_warnings(glob_of(tmp_path, mended, suffix)) == (3, "")


def test_a_point_cloud_in_each_npy_file_is_pointed_out(tmp_path):
    for at, count in enumerate((40, 70, 50)):
        np.save(tmp_path / f"{at}.npy", np.ones((count, 3)))
    assert "one sample" in count_and_warnings(tmp_path / "*.npy")[1]


@pytest.mark.parametrize("sizes", [(20, 20, 7), (21, 21, 20, 20), (1500, 2500, 1100)], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda rows: {"x": np.ones((rows, 3)), "y": np.ones(rows)},
        lambda rows: {"pos": np.ones((rows, 4, 3)), "z": np.ones((rows, 4), int), "energy": np.ones(rows)},
        lambda rows: {"input_ids": np.ones((rows, 8), int), "z": np.ones(rows)},
    ],
)
def test_real_chunks_draw_no_warning(tmp_path, make, sizes):
    assert count_and_warnings(glob_of(tmp_path, map(make, sizes))) == (sum(sizes), "")


X, LONG = np.ones((5, 3)), np.ones((40, 3))


@pytest.mark.parametrize(
    ("container", "count", "words"),
    [
        ((X,) * 2, 5, "read as columns"),
        ((X,) * 8, 5, "read as columns"),
        ((X.tolist(),) * 3, 5, "read as columns"),
        (tuple(np.ones((2, edges), int) for edges in (4, 6, 5)), 2, "read as columns"),
        ((X,) * 9, 9, "may be columns"),
        ([LONG, LONG[:, :1]], 2, "may be columns"),
        (tuple(zip(*[(X, 1)] * 40)), 2, "may be columns"),
        ([[{"a": 1}] * 50, [{"a": 1}] * 40], 2, "splits"),
        ({"inputs": {"a": X}, "targets": {"a": X}}, 2, "fields of one sample"),
        (atoms(5), 5, "one graph"),
        ((X, np.arange(5)), 5, None),
        ((LONG, LONG[:, :1]), 40, None),
        (tuple(np.ones((rows, 3)) for rows in range(1, 11)), 10, None),
        ([X] * 3, 3, None),
        ([LONG] * 9, 9, None),
        (((X, 1),) * 12, 12, None),
        ({"x": X, "y": X}, 5, None),
        ({"aspirin": {"a": X}, "caffeine": {"a": X}}, 2, None),
        (X, 5, None),
    ],
)
def test_a_second_likely_reading_is_named(container, count, words):
    add_container(container, sink := Collector())
    assert len(sink.samples) == count
    assert [words in said and "FILE.py:NAME" in said for said in sink.warnings] == ([True] if words else [])


def test_molecules_by_name_in_an_npz_are_pointed_out(tmp_path):
    np.savez(tmp_path / "a.npz", aspirin=X, caffeine=X, water=X)
    assert "each may be one sample" in count_and_warnings(tmp_path / "a.npz")[1]


@pytest.mark.parametrize("source", [saved, live])
def test_the_trainer_is_warned_of_a_tuple_until_it_is_saved_as_advised(source):
    parts = tuple(torch.rand(2, 5, 3))
    with pytest.warns(UserWarning, match="columns.*list of dicts"):
        whole(source(parts))
    assert count_and_warnings(source([{"part": part} for part in parts])) == (2, "")
    assert count_and_warnings(source(dict(zip("xy", parts)))) == (5, "")
