"""Parquet, Arrow, Hugging Face's folders and CSV, against the libraries that wrote them."""

import bz2
import datetime
import gzip
import json
import lzma
import math
import os
import shutil
import sys
from decimal import Decimal
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphfeed
from graphfeed_server.progress import Progress
from graphfeed_server.readers.formats import format_of
from graphfeed_server.readers.samples import TensorArray
from support.graphs import assert_same
from support.loads import assert_holds, assert_says, live, own, refusal, saved, stored, whole, written
from support.servers import load, serve_here

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
feather = pytest.importorskip("pyarrow.feather")

NAN = math.nan
# As the graphs-datasets collection has them. The second has no edges.
GRAPHS = [
    {"node_feat": [[1, 2], [3, 4]], "edge_index": [[0, 1], [1, 0]], "edge_attr": [[5, 6, 7], [8, 9, 0]], "y": [1]},
    {"node_feat": [[5, 6]], "edge_index": [[], []], "edge_attr": [], "y": [0]},
    {"node_feat": [[7, 8], [9, 0], [1, 1]], "edge_index": [[2], [0]], "edge_attr": [[1, 2, 3]], "y": [1]},
]
GRAPHS = [graph | {"num_nodes": len(graph["node_feat"])} for graph in GRAPHS]


class Gathered:
    many_files = False

    def __init__(self, path):
        self.samples, self.warnings, self.chunks = [], [], []
        self.warn, self.progress = self.warnings.append, Progress()
        format_of(path).read(path, self, self.progress)

    def add(self, samples):
        self.samples += samples
        self.chunks.append(len(samples))


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else getattr(value, "tolist", lambda: value)()


def assert_equal(actual, expected):
    """With 1 unlike 1.0, and NaN like NaN."""
    assert repr(plain(actual)) == repr(expected)


def loaded(source):
    with serve_here(source, samples_only=True) as served, mock.patch.dict(os.environ, served.env):
        found = graphfeed.load(source)
        return {name: list(part) for name, part in found.items()} if isinstance(found, dict) else list(found)


def as_parquet(table, path=None, **options):
    path = path or written(b"", "a.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def as_arrow(table, new=pa.ipc.new_file, rows=None):
    with new(path := written(b"", "a.arrow"), pa.table(table).schema) as writer:
        writer.write_table(pa.table(table), rows)
    return path


def as_feather(table):
    feather.write_feather(table, path := written(b"", "a.feather"), compression="zstd", chunksize=2)
    return path


def column(array):
    return [sample["a"] for sample in Gathered(as_arrow({"a": array})).samples]


WRITERS = {
    "parquet": lambda table: as_parquet(table, row_group_size=2),
    "file": as_arrow,
    "stream": lambda table: as_arrow(table, pa.ipc.new_stream, 2),
    "feather": as_feather,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_graphs_are_tensors_and_batch_as_graphs(write):
    path = write(pa.Table.from_pylist(GRAPHS))
    expected = [{k: v if k == "num_nodes" else torch.tensor(v, dtype=torch.long) for k, v in g.items()} for g in GRAPHS]
    assert_same(loaded(path), expected)
    batch = whole(path)
    assert_holds(batch, edge_index=torch.tensor([[0, 1, 5], [1, 0, 3]]), batch=torch.tensor([0, 0, 1, 2, 2, 2]))
    assert_same(own(batch), own(whole(saved(GRAPHS))))
    assert Gathered(path).progress.bytes_read == path.stat().st_size


LEAVES = {
    pa.int16(): st.integers(-9, 9),
    pa.uint64(): st.integers(2**64 - 3, 2**64 - 1),
    pa.float32(): st.sampled_from([0.5, -2.0]),
    pa.bool_(): st.booleans(),
    pa.string(): st.sampled_from(["", "é"]),
}
TYPES = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: (
        inner.map(pa.list_)
        | inner.map(pa.large_list)
        | inner.map(lambda kind: pa.list_(kind, 2))
        | st.tuples(inner, inner).map(lambda kinds: pa.struct(zip("uv", kinds)))
    ),
    max_leaves=4,
)


def values_of(kind):
    if kind in LEAVES:
        values = LEAVES[kind]
    elif pa.types.is_struct(kind):
        values = st.fixed_dictionaries({field.name: values_of(field.type) for field in kind})
    else:
        values = st.lists(values_of(kind.value_type), min_size=getattr(kind, "list_size", 0), max_size=2)
    return st.integers(0, 7).flatmap(lambda draw: st.none() if draw == 7 else values)


def with_nans(value, kind):
    if value is None or kind in LEAVES:
        return NAN if value is None and kind == pa.float32() else value
    if pa.types.is_struct(kind):
        return {field.name: with_nans(value[field.name], field.type) for field in kind}
    return [with_nans(item, kind.value_type) for item in value]


@settings(max_examples=150)
@given(TYPES.flatmap(lambda kind: st.tuples(st.just(kind), st.lists(values_of(kind), min_size=2, max_size=7))))
def test_any_nesting_with_nulls_equals_pyarrows_own_values(case):
    from graphfeed_server.readers.tables.arrow_rows import samples_of

    kind, values = case
    sliced = pa.record_batch([pa.array(values, kind)], ["a"]).slice(1)
    assert_equal(list(samples_of(sliced)), [{"a": with_nans(value, kind)} for value in values[1:]])


def test_only_the_odd_rows_stay_lists():
    rows = [[[1, 2], [3, 4]], [[1], [2, 3, 4]], None, [[1, None]], [None, []], [[5], [6]]]
    found = column(pa.array(rows, pa.list_(pa.list_(pa.int8()))))
    assert [type(row) for row in found] == [TensorArray, list, type(None), list, list, TensorArray]
    assert (plain(found), found[5].dtype) == (rows, np.int8)


def test_a_null_list_may_hide_items():
    hiding = pa.ListArray.from_arrays([0, 1, 3, 4], pa.array([1, 2, 3, 4]), mask=pa.array([False, True, False]))
    assert plain(column(hiding)) == [[1], None, [4]]


def test_an_empty_list_keeps_a_width_that_its_type_fixes():
    assert [row.shape for row in column(pa.array([[], [[1, 2, 3]]], pa.list_(pa.list_(pa.int8(), 3))))] == [
        (0, 3),
        (1, 3),
    ]


def test_ragged_and_missing_rows_follow_their_remedies():
    ragged = as_parquet({"rings": [[[0, 1], [2, 3]], [[0], [1, 2]], [[4, 5]]]})
    assert_says(refusal(ragged), "sample 1", "--rule rings=list")
    assert plain(whole(ragged, rule="rings=list")["rings"]) == [[[0, 1], [2, 3]], [[0], [1, 2]], [[4, 5]]]
    batch = whole(as_parquet({"a": [[1, 2], None, [3, 4]], "b": [5, None, 6]}), fill="a=0,b=-1")
    assert_holds(batch, a=torch.tensor([[1, 2], [0, 0], [3, 4]]), b=torch.tensor([5, -1, 6]))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array(["u", None, "u"]).dictionary_encode(), ["u", None, "u"]),
        (pa.array([["u"], ["v", "u"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), [["u"], ["v", "u"]]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8]), [7, 7, 8]),
        (pa.array([datetime.date(2024, 1, 31), None]), ["2024-01-31", None]),
        (pa.array([[datetime.time(1, 2, 3)]], pa.list_(pa.time32("s"))), [["01:02:03"]]),
        (pa.array([1], pa.timestamp("ns", "UTC")), ["1970-01-01 00:00:00.000000001Z"]),
        (pa.array([1500, None], pa.duration("ms")), [1.5, NAN]),
        (pa.array([Decimal("0.3"), None], pa.decimal128(38, 18)), [0.3, NAN]),
        (pa.array([Decimal(10**30 + 1), None], pa.decimal128(38, 0)), [10**30 + 1, None]),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [[("k", 1)]]),
        (
            pa.ListArray.from_arrays([0, 2], pa.array(np.array([1, 2], "f2"), mask=np.array([False, True]))),
            [[1.0, NAN]],
        ),
        (pa.array([b"\xff", None], pa.binary(1)), [b"\xff", None]),
        (pa.array([[], None], pa.list_(pa.null())), [[], None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_other_types(array, expected):
    assert_equal(column(array), expected)


def test_fixed_shape_tensors_that_state_no_permutation():
    rows = pa.array([list(range(6))] * 2, pa.list_(pa.int64(), 6))
    path = as_parquet({"a": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int64(), [2, 3]), rows)})
    assert whole(path)["a"].tolist() == [[[0, 1, 2], [3, 4, 5]]] * 2


permutes = pytest.mark.skipif(pa.__version__.startswith("15."), reason="this pyarrow writes no permutations")


@permutes
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_fixed_shape_tensors(order):
    tensors = np.arange(48, dtype="f4").reshape(2, 2, 3, 4).transpose(order)
    path = as_parquet({"a": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)})
    assert_holds(whole(path), a=torch.from_numpy(tensors.copy()))


@permutes
def test_a_permutation_with_two_readings_is_saved_contiguous():
    tensors = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 3, 1, 2)
    assert "ascontiguousarray" in refusal(as_parquet({"a": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)}))
    mended = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(tensors))
    assert plain(column(mended)) == tensors.tolist()


def test_pandas_row_numbers_are_no_field_and_its_ids_are(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"id": list("uvw"), "y": [0.5, NAN, 2.0]})
    frame.iloc[[2, 0, 1]].to_parquet(tmp_path / "shuffled.parquet")
    frame.set_index("id").to_parquet(tmp_path / "ids.parquet")
    assert_equal(loaded(tmp_path / "shuffled.parquet"), frame.iloc[[2, 0, 1]].to_dict("records"))
    assert_equal(loaded(tmp_path / "ids.parquet"), frame[["y", "id"]].to_dict("records"))


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
def test_large_rows_come_in_small_chunks(write):
    rows = pa.FixedSizeListArray.from_arrays(np.repeat(np.arange(12), 300_000), 300_000)
    found = Gathered(write({"a": rows}))
    assert max(found.chunks) <= 3
    assert [set(np.unique(sample["a"])) for sample in found.samples] == [{at} for at in range(12)]


def test_a_glob_with_a_limit_and_preprocess(tmp_path):
    for at in (1, 2, 10):
        as_parquet({"a": [[at, row] for row in range(1500)]}, tmp_path / f"part{at}.parquet")
    code = written("def double(row):\n    return row['a'].mul_(2)", "steps.py")
    batch = whole(tmp_path / "*.parquet", preprocess=f"{code}:double", limit=3002)
    assert batch.tolist() == [[2 * at, 2 * row] for at in (1, 2, 10) for row in range(1500)][:3002]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_file_cut_anywhere_is_refused(write):
    path = write(pa.table({"a": [[1], [2, 3], [4]]}))
    content = path.read_bytes()
    for size in range(8, len(content), 8):  # a stream's batches end at multiples of 8
        path.write_bytes(content[:size])
        assert_says(refusal(path), path, "damaged or cut off")


def test_a_page_with_a_wrong_checksum_is_refused():
    options = {"write_page_checksum": True, "compression": None, "row_group_size": 2, "write_statistics": False}
    path = as_parquet({"a": ["first", "second", "third"]}, **options)
    path.write_bytes(path.read_bytes().replace(b"third", b"thirt"))
    assert_says(refusal(path), "from row 2 on", "checksum")


def test_damage_to_any_byte_of_a_parquet_footer_is_no_crash():
    path = as_parquet({"a": [[1, None], None]}, store_schema=False)
    content, refused = path.read_bytes(), 0
    for at in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content)):
        path.write_bytes(content[:at] + b"\0" + content[at + 1 :])
        try:
            Gathered(path)
        except graphfeed.GraphFeedError:
            refused += 1
    assert refused > 50


def test_offsets_outside_their_buffer_are_refused():
    path = as_arrow({"a": [[1] * 77, [2] * 22, [3]]})
    path.write_bytes(path.read_bytes().replace(np.int32([77, 99]).tobytes(), np.int32([77, 2**30]).tobytes()))
    assert "damaged" in refusal(path)


def test_two_streams_in_one_file_are_refused():
    assert "several are saved to one file" in refusal(
        written(WRITERS["stream"]({"a": [1]}).read_bytes() * 2, "a.arrow")
    )


def test_two_columns_of_one_name_are_refused():
    assert "two columns are named a" in refusal(as_arrow(pa.table([[1], [2]], ["a", "a"])))


def test_without_pyarrow_the_message_has_the_pip_line(monkeypatch):
    path = as_parquet({"a": [1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install 'graphfeed[arrow]'" in refusal(path)
    assert whole(written("a\n1\n", "a.csv"))["a"].tolist() == [1]


@pytest.fixture(scope="module")
def saved_splits(tmp_path_factory):
    datasets, folder = pytest.importorskip("datasets"), tmp_path_factory.mktemp("saved")
    rows = [graph | {"pos": [[0.5, 1, 2]] * graph["num_nodes"], "kind": 1} for graph in GRAPHS]
    train = datasets.Dataset.from_list(rows).cast_column("pos", datasets.Array2D((None, 3), "float32"))
    train = train.cast_column("kind", datasets.ClassLabel(names=["u", "v"]))
    splits = datasets.DatasetDict(train=train.select([2, 0, 1]), test=train.select([2]))
    splits.save_to_disk(folder, num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(folder).map(lambda row: {"kind": 0})  # it leaves its own files in the folder
    return folder, {name: list(split) for name, split in splits.items()}


def test_a_saved_dataset_dict_is_its_splits(saved_splits):
    folder, expected = saved_splits
    assert_equal(loaded(folder), expected)
    assert_equal(loaded(folder / "train"), expected["train"])
    assert loaded(folder / "test")[0]["pos"].dtype == torch.float32
    assert [dataset.name for dataset in load(folder)] == ["train", "test"]
    pa.unregister_extension_type("datasets.features.features.Array2DExtensionType")  # as in a server
    try:
        assert_equal(loaded(folder), expected)
    finally:
        pa.register_extension_type(sys.modules["datasets"].features.features.Array2DExtensionType((1, 2), "int64"))


@pytest.mark.parametrize("lost", ["train/data-00001-of-00002.arrow", "test/state.json"])
def test_a_saved_folder_that_lacks_a_file_is_refused(saved_splits, tmp_path, lost):
    (shutil.copytree(saved_splits[0], tmp_path / "copy") / lost).unlink()
    assert f"{lost} is missing" in refusal(tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"_data_files": [{"filename": "../test/data-00000-of-00001.arrow"}]}, "outside its folder"),
        ({"_indices_data_files": [{"filename": "indices.arrow"}]}, "flatten_indices"),
        ({"_data_files": 3}, "train/state.json is not as save_to_disk writes it"),
    ],
)
def test_an_odd_state_is_refused(saved_splits, tmp_path, change, says):
    state = shutil.copytree(saved_splits[0], tmp_path / "copy") / "train/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | change))
    assert says in refusal(tmp_path / "copy")


def downloaded(folder, *names):
    for at, name in enumerate(names):
        as_parquet({"a": [at]}, folder / f"{name}.parquet")
    (folder / "README.md").write_text("A dataset")
    return folder


@pytest.mark.parametrize(
    "names",
    [
        ["data/train-00000-of-00002", "data/train-00001-of-00002", "data/test-00000-of-00001", ".cache/other"],
        ["train-00000-of-00002-ff01", "train-00001-of-00002-a2b3", "test-00000-of-00001-77aa"],
        ["data/train-00001-of-00002", "data/train-00002-of-00002", "data/test-00001-of-00001"],
        ["default/train/0000", "default/train/0001", "default/test/0000"],
        ["train/data-00000-of-00002", "train/data-00001-of-00002", "test"],
    ],
)
def test_downloaded_splits_are_parts(tmp_path, names):
    assert loaded(downloaded(tmp_path, *names)) == {"test": [{"a": 2}], "train": [{"a": 0}, {"a": 1}]}


def test_one_config_or_split_is_named_by_its_folder(tmp_path):
    downloaded(tmp_path, "large/train/0000", "small/train/0000")
    assert_says(refusal(tmp_path), "several configs (large, small)", tmp_path / "small")
    assert loaded(tmp_path / "small") == {"train": [{"a": 1}]}
    assert loaded(tmp_path / "small/train") == [{"a": 1}]


@pytest.mark.parametrize(
    ("names", "says"),
    [
        (["data/train-00000-of-00002"], "shard 1 of 2 is missing beside data/train-00000"),
        (["data/train-00001-of-00002"], "shard 0 of 2 is missing"),
        (["train/0000", "train/0002"], "shard 1 of 3 is missing"),
        (["train/0001"], "shard 0 of 2 is missing"),
        (["train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"], "more than one series"),
        (["train-00000-of-00001-aa", "train-00000-of-00001-bb"], "more than one series"),
        (["train", "labels"], "not a dataset by itself"),
    ],
)
def test_an_incomplete_or_unclear_download_is_refused(tmp_path, names, says):
    assert says in refusal(downloaded(tmp_path, *names))


def test_an_error_names_its_shard(tmp_path):
    downloaded(tmp_path, "test/0000", "train/0000")
    (tmp_path / "train/0001.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_says(refusal(tmp_path), "train/0001.parquet", "git lfs pull")
    assert [dataset.name for dataset in load(tmp_path, drop="train")] == ["test"]


CLEAN = 'id,smiles,y,n\n007,CCO,-1.25,3\n12,"C,""C",,40\n13,c1ccccc1,1000.5,5\n'
ROWS = [
    {"id": "007", "smiles": "CCO", "y": -1.25, "n": 3},
    {"id": "12", "smiles": 'C,"C', "y": NAN, "n": 40},
    {"id": "13", "smiles": "c1ccccc1", "y": 1000.5, "n": 5},
]
HEADER, *LINES = CLEAN.splitlines(keepends=True)


def separated(mark):
    return CLEAN.replace(",", mark).replace(f'C{mark}"', 'C,"')


AS_SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": separated(";"),
    "decimal commas.csv": separated(";").replace(".", ","),
    "tabs.tsv": separated("\t"),
    "tabs.csv": separated("\t"),
    "bars.csv": separated("|"),
    "spaces.csv": separated(", "),
    "bom.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.TSV": separated("\t").encode("utf-16"),
    "old mac.csv": CLEAN.replace("\n", "\r").rstrip(),
    "empty rows.csv": "\n" + CLEAN.replace("3\n", "3\n\n  \n") + ",,,\n,,,\n",
    "empty column.csv": CLEAN.replace("\n", ",\n"),
    "marked missing.csv": CLEAN.replace(",,", ",NA,"),
    "joined.csv": "".join(f"\ufeff{HEADER}{line}" for line in LINES),
    "row numbers.csv": "," + HEADER + "".join(f"{at},{line}" for at, line in enumerate(LINES)),
    "savetxt.csv": "# " + CLEAN,
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.tsv.xz": lzma.compress(separated("\t").encode("utf-16")),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it(name):
    found = Gathered(written(AS_SAVED[name], name))
    assert_equal(found.samples, ROWS)
    assert found.warnings == []


@pytest.mark.parametrize("title", ["Results\n\n", "Results, March;;;\n;;;\n", "# made today\n# by us\n", "sep=;\n"])
def test_a_title_is_left_out_with_a_warning(title):
    found = Gathered(written(title + separated(";"), "a.csv"))
    assert_equal(found.samples, ROWS)
    assert_says(*found.warnings, f"line {title.count(chr(10)) + 1}: it is taken as the header")


@pytest.mark.filterwarnings("ignore:.*keeps most of these samples")
def test_what_pandas_wrote_is_what_pandas_reads(tmp_path):
    pandas, random = pytest.importorskip("pandas"), np.random.default_rng(0)
    frame = pandas.DataFrame({"y": random.normal(size=2500) ** 21, "n": random.integers(-(2**63), 2**63, 2500)})
    frame = frame.assign(y=frame.y.mask(frame.n % 5 == 0), flag=frame.n > 0, text=" a;'b',\r\n\"c\" ")
    for name, options in {
        "a.csv": {},
        "b.csv.gz": {"sep": ";", "decimal": ","},
        "c.tsv": {"sep": "\t"},
        "d.tsv": {"sep": "\t", "decimal": ","},
    }.items():
        frame.to_csv(tmp_path / name, **options)
        assert_equal(loaded(tmp_path / name), frame.to_dict("records"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2.5"], [1.0, 2.5]),
        (["1", ""], [1.0, NAN]),
        (["1.5", ""], [1.5, NAN]),
        (["", "NA"], [NAN, NAN]),
        (["-inf", " 1e3 ", ".5"], [-math.inf, 1000.0, 0.5]),
        (["1", "007"], ["1", "007"]),
        (["1", str(2**63 - 1)], [1, 2**63 - 1]),
        (["1", str(2**63)], ["1", str(2**63)]),
        (["", str(2**53 + 1)], ["", str(2**53 + 1)]),
        (["TRUE", "false"], [True, False]),
        (["True", ""], [1.0, NAN]),
        (["Na", "NA", ""], ["Na", "NA", ""]),
        (["1_0", "\uff11"], ["1_0", "\uff11"]),
    ],
)
def test_the_last_cell_counts_for_its_columns_type(cells, expected):
    text = "k,a\n" + f"k,{cells[0]}\n" * 3500 + "".join(f"k,{cell}\n" for cell in cells)
    found = Gathered(written(text, "a.csv"))
    assert_equal([sample["a"] for sample in found.samples], expected[:1] * 3500 + expected)
    assert found.warnings == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("word\nword\n\nu;v\nw\nx\n", ["word", "u;v", "w", "x"]),
        ('word\n"u,v"\n"w,x"\n', ["u,v", "w,x"]),
        ('word\n1.5\n""\n2\n', [1.5, NAN, 2.0]),
    ],
)
def test_a_single_column(text, expected):
    assert_equal(Gathered(written(text, "a.csv")).samples, [{"word": value} for value in expected])


@pytest.mark.parametrize(
    ("text", "says", "last"),
    [
        ("k,a\nu,1.5\nv,2\nw,>100\n", "line 4: '>100' is not a plain number, so the whole column a", ">100"),
        ("k,a\n,eV\nu,1.5\nv,2\n", "line 2: 'eV'", "2"),
        ('k,a\nu,"1,234.5"\n', "line 2: '1,234.5'", "1,234.5"),
        ("k\ta\nu\t27\nv\t8,20\n", "line 3: '8,20'", "8,20"),
        ("k,a\nu,1\nTotal,1\n", "line 3: the last row starts with 'Total'", 1),
        ('k\ta\n"u\t1\nv"\t2\n', "line 2: a quoted cell holds tabs and line breaks", 2),
        ("a,0,1\nu,5,6\n", "line 1: it is taken as the header, though it has numbers", "u"),
    ],
)
def test_a_doubt_is_a_warning(text, says, last):
    found = Gathered(written(text, "a.csv"))
    assert_says(*found.warnings, f"a.csv, {says}")
    assert found.samples[-1]["a"] == last


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("k;a\nu;2\nv;1,234\n", "line 3, column a: '1,234' may have decimals or a thousands separator"),
        ("a;b\n1.234;0,5\n", "line 2, column a: '1.234' may have decimals"),
        ("CCO,1.5\nCC,2\n", "line 1: '1.5' is a value where a column's name should be"),
        ("a,b,a\n1,2,3\n", "two columns are named 'a'"),
        ("Names,,Values\nu,v,w\n", "column 2 has values and no name"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quoted cell does not end"),
        ("a,b\n" + "u,v\n" * 5000 + "é,w\n", "line 5002: the bytes e9 are not UTF-8"),
        ("a,b\n", "holds no samples"),
        ("\n\n", "no header and no rows"),
        *[
            (AS_SAVED[name][:-9], "download the file again")
            for name in ("a.csv.gz", "a.csv.bz2", "a.tsv.xz", "a.csv.zst")
        ],
    ],
    ids=range(13),
)
def test_an_unclear_or_damaged_file_is_refused(content, says):
    assert_says(refusal(written(content.encode("latin-1") if isinstance(content, str) else content, "a.csv")), says)


def test_a_row_of_another_width_is_a_bad_sample():
    path = written('a,b\n1,"u\nv"\nshort\n3,w\n4,x,y\n5,z\n', "a.csv")
    assert_says(refusal(path), "a.csv, sample 1", "line 4 has 1 cell, but the header on line 1 names 2")
    with pytest.warns(match="skipped 2 bad"):
        batch = whole(path, skip_bad=True)
    assert_holds(batch, a=torch.tensor([1, 3, 5]), sample_index=torch.tensor([0, 2, 4]))


def test_an_index_of_text_is_kept():
    assert Gathered(written(",y\nu,1\n", "a.csv")).samples == [{"index": "u", "y": 1}]


def test_json_lines_under_a_tables_name_are_json():
    assert whole(written('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "a.csv"))["b"].tolist() == [2, 4]


def test_a_glob_of_smiles_is_preprocessed(tmp_path):
    for at in range(2):
        (tmp_path / f"{at}.csv").write_text(CLEAN)
    code = written("def size(row):\n    return len(row['smiles']) + row['n']", "steps.py")
    assert whole(tmp_path / "*.csv", preprocess=f"{code}:size", limit=4).tolist() == [6, 44, 13, 6]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("# Exported from ChEMBL, release 33\nsmiles,name\nC,methane\nCC,ethane\n", {"smiles": "CC", "name": "ethane"}),
        ("Results, March 2024\nsmiles,y\nC,1\nCC,2\n", {"smiles": "CC", "y": 2}),
        ('Our "best, latest\n\nsmiles,y,n\nC,1,1\nCC,2,3\n', {"smiles": "CC", "y": 2, "n": 3}),
        ("# by us, today\n# a, b, c, d\nsmiles,y,n\nC,1,1\nCC,2,3\n", {"smiles": "CC", "y": 2, "n": 3}),
    ],
)
def test_a_title_may_have_commas(text, last):
    found = Gathered(written(text, "a.csv"))
    assert found.samples[1:] == [last]
    assert_says(*found.warnings, "the text above it is left out")


def test_a_name_may_hold_another_separator():
    found = Gathered(written("smiles,IC50 (nM; mean),y\nC,1,2\nCC,3,4\n", "a.csv"))
    assert found.samples[0] == {"smiles": "C", "IC50 (nM; mean)": 1, "y": 2} and not found.warnings


def test_the_files_of_a_glob_get_the_types_of_one_file(tmp_path):
    rows = ["12,1,true,1.5", "007,2.5,,2.5", "13,3,false,3"]
    for at, row in enumerate(rows):
        text = f"id,y,flag,n\n{row}\n"
        (tmp_path / f"part{at}.csv").write_text(text.replace(",", ";").replace(".", ",") if at == 1 else text)
    (tmp_path / "all.csv").write_text("\n".join(["id,y,flag,n", *rows]))
    seen = []
    load(tmp_path / "part*.csv", preprocess=live(lambda row: seen.append(row) or 1))
    assert repr(seen) == repr(Gathered(tmp_path / "all.csv").samples)


def test_columns_that_pandas_keeps_outside_the_rows(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"y": np.arange(1500), "label": np.arange(1500) // 700, "kind": "a b"})
    frame.index = pandas.RangeIndex(101, 1601, name="mol_id")
    frame.to_parquet(tmp_path / "a.parquet")
    feather.write_feather(frame, tmp_path / "a.feather")
    for name in ("a.parquet", "a.feather"):
        assert whole(tmp_path / name)["mol_id"].tolist() == frame.index.tolist()
    frame.assign(kind=np.where(frame.y < 9, "07", "a b")).to_parquet(
        tmp_path / "h", index=False, partition_cols=["label", "kind"]
    )
    batch = whole(tmp_path / "h/*/*/*.parquet")
    assert torch.equal(batch["label"], batch["y"] // 700)
    assert batch["kind"] == ["07" if y < 9 else "a b" for y in batch["y"].tolist()]


def test_equal_large_rows_are_stored_once():
    random = np.random.default_rng(0)
    large = [random.integers(0, 99, (size, 3)).tolist() for size in (300, 200, 1)]
    rows = [{"x": large[random.integers(3)], "inner": {"v": [0.5] * (at % 3 + 1), "n": at}} for at in range(2500)]
    pq.write_table(pa.Table.from_pylist(rows), path := written(b"", "a.parquet"))
    once, short = 3 * (300 + 200), 3 * sum(len(row["x"]) == 1 for row in rows)
    assert len(stored(path).root.children["x"].forms[0].data) == once + short
    assert [each["x"].tolist() for each in loaded(path)] == [row["x"] for row in rows]
