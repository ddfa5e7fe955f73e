"""HDF5 files, against what h5py reads from them."""

import gc
from functools import partial

import numpy as np
import pytest
import torch

import graphfeed
from graphfeed_server.readers import apart
from graphfeed_server.readers.stores import hdf5
from graphfeed_server.readers.stores.hdf5 import read_hdf5
from support.collect import collect, exactly
from support.loads import assert_says, refusal, whole
from support.servers import load, serve_here

h5py = pytest.importorskip("h5py")
RANDOM = np.random.default_rng(0)


def write(path, tree, **options):
    def fill(group, entries):
        for name, value in entries.items():
            if isinstance(value, dict):
                fill(group.create_group(name), value)
            elif name[0] == "@":
                group.attrs[name[1:]] = value
            else:
                group[name] = value

    with h5py.File(path, "w", **options) as file:
        fill(file, tree)
    return path


def numbered(count, name="{}"):
    return {name.format(at): {"x": np.full((at % 3 + 1, 2), at, np.float32), "y": at} for at in range(count)}


def labels(path):
    return [int(sample["y"]) for sample in collect(read_hdf5, path)]


def test_the_groups_of_spice_and_ani_are_what_h5py_reads(tmp_path):
    with h5py.File(path := tmp_path / "spice.hdf5", "w") as file:
        for name, atoms, conformations in [("103914790", 5, 2), ("ala-ala", 3, 4), ("C1H4N2", 7, 1), ("o o", 6, 3)]:
            group = file.create_group(name)
            group.create_dataset("smiles", data=[f"[{name}]"], dtype=h5py.string_dtype())
            group["atomic_numbers"] = np.arange(atoms, dtype=np.int16)
            group.create_dataset("conformations", data=RANDOM.random((conformations, atoms, 3)), compression="gzip")
            group["conformations"].attrs["units"] = "bohr"
            group["wb97x_dz.energy"] = np.append(RANDOM.random(conformations - 1), np.nan)
        expected = [
            {key: each[()] for key, each in group.items()} | {"smiles": [f"[{name}]"]} for name, group in file.items()
        ]
    assert exactly(collect(read_hdf5, path)) == exactly(expected)
    with pytest.warns(match="was read as one sample"):
        assert whole(path)["conformations"].shape == (4, 4, 7, 3)


def test_graphs_are_batched_and_loaded(tmp_path, monkeypatch):
    graphs = {f"g{n}": {"x": np.ones((n, 1)), "edge_index": [[0, 0, 1], [1, 1, 0]], "@name": f"n{n}"} for n in (10, 2)}
    path = write(tmp_path / "a.h5", graphs)
    batch = whole(path)
    assert batch["edge_index"].tolist() == [[0, 0, 1, 2, 2, 3], [1, 1, 0, 3, 3, 2]] and batch["name"] == ["n2", "n10"]
    with serve_here(path) as served:
        monkeypatch.setenv("GRAPHFEED_ADDRESS", served.address)
        assert torch.equal(graphfeed.load(path)[1]["x"], torch.ones(10, 1, dtype=torch.float64))


@pytest.mark.parametrize(
    "tree",
    [
        numbered(12),
        numbered(12, "graph_{}"),
        {"graphs": numbered(12)},
        {"gdb11_s01": numbered(12, "gdb11_s01-{}")},
        {
            f"m{part}": {name: each for name, each in numbered(12).items() if each["y"] // 4 == part}
            for part in range(3)
        },
        {"x": np.zeros((12, 2)), "y": np.arange(12), "@version": 2},
        {"data": {"x": np.zeros((12, 2)), "y": np.arange(12)}},
        {"inputs": {"x": np.zeros((12, 2)), "mask": np.ones(12, bool)}, "y": np.arange(12)},
    ],
)
def test_each_layout_gives_its_samples_in_order(tmp_path, tree):
    assert labels(write(tmp_path / "a.h5", tree)) == list(range(12))


def test_ids_keep_the_order_of_h5py(tmp_path):
    tree = dict(zip(["b2x", "a10", "1c", "a9z"], numbered(4).values()))
    assert labels(write(tmp_path / "a.h5", tree)) == [2, 1, 3, 0]
    assert labels(write(tmp_path / "b.h5", tree, track_order=True)) == [0, 1, 2, 3]


def test_a_pair_of_graphs_is_one_sample(tmp_path):
    path = write(tmp_path / "a.h5", {f"pair{at}": numbered(2, "graph{}") for at in range(3)})
    assert [list(sample) for sample in collect(read_hdf5, path)] == [["graph0", "graph1"]] * 3


def test_a_dataset_for_each_id_is_a_sample(tmp_path):
    path = write(tmp_path / "a.h5", {f"P{at}": np.full((at + 1, 2), at) for at in range(40)})
    assert [len(each) for each in collect(read_hdf5, path)] == list(range(1, 41))


def test_what_lies_beside_the_samples_is_named(tmp_path):
    (dataset,) = load(write(tmp_path / "a.h5", numbered(12) | {"mean": [1.0], "metadata": {"version": 1}}))
    assert len(dataset) == 12
    assert_says(dataset.warnings[0], "left out", "mean", "metadata")


def test_every_kind_of_value_in_a_column(tmp_path):
    count = 2500
    ragged = np.array([np.arange(at % 4, dtype=np.int32) for at in range(count)], h5py.vlen_dtype(np.int32))
    records = np.array([(at, b"r", (at, 1)) for at in range(count)], [("n", ">i2"), ("s", "S2"), ("v", "f4", 2)])
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=(x := RANDOM.random((count, 300))), chunks=(700, 10))
        file.create_dataset("kind", data=np.arange(count) % 2, dtype=h5py.enum_dtype({"a": 0, "b": 1}, "i1"))
        file.update(ragged=ragged, record=records, flag=np.arange(count) % 2 == 0, half=np.ones(count, "f2"))
        file.update(text=[f"é{at}" for at in range(count)], raw=np.array([b"\xff"] * count))
    expected = [
        {"x": x[at], "kind": np.int8(at % 2), "ragged": ragged[at], "flag": np.bool_(at % 2 == 0), "text": f"é{at}"}
        | {"record": {"n": np.int16(at), "s": "r", "v": np.float32([at, 1])}, "raw": b"\xff", "half": np.float16(1)}
        for at in range(count)
    ]
    assert exactly(collect(read_hdf5, path)) == exactly(expected)


def test_every_kind_of_value_in_a_group(tmp_path):
    saved = {"s": "é", "big": np.array([1, 2], ">i4"), "none": h5py.Empty("f4"), "empty": np.zeros((0, 3)), "b": True}
    saved |= {"@s": "attribute", "@v": [1.5, 2], "@words": ["a", "b"], "inner": {"n": np.uint8(3), "@k": 1}}
    expected = {"s": "é", "big": np.int32([1, 2]), "none": None, "empty": np.zeros((0, 3)), "b": np.bool_(True)}
    expected |= {"attrs_s": "attribute", "v": np.array([1.5, 2]), "words": ["a", "b"]}
    expected |= {"inner": {"n": np.uint8(3), "k": np.int64(1)}}
    assert exactly(collect(read_hdf5, write(tmp_path / "a.h5", {"0": saved}))) == exactly([expected])


@pytest.mark.parametrize(
    "tree",
    [
        {"train": numbered(5), "test": numbered(2)},
        {"train": {"x": np.ones((5, 2)), "y": np.arange(5)}, "test": {"x": np.ones((2, 2)), "y": np.arange(2)}},
        {"x_train": np.ones((5, 2)), "y_train": np.arange(5), "x_test": np.ones((2, 2)), "y_test": np.arange(2)},
    ],
)
def test_splits_are_parts(tmp_path, tree):
    found = {
        each.name: (len(each), [field.name for field in each.fields]) for each in load(write(tmp_path / "a.h5", tree))
    }
    assert found == {"train": (5, ["x", "y"]), "test": (2, ["x", "y"])}


def test_a_glob_has_shards_or_one_sample_in_each_file(tmp_path):
    for at in range(3):
        write(tmp_path / f"shard{at}.h5", numbered(at + 1))
        write(tmp_path / f"one{at}.h5", {"x": np.ones((2, 1)), "edge_index": [[0, 0, 1], [1, 0, 1]], "@y": at})
    assert whole(tmp_path / "shard*.h5")["y"].tolist() == [0, 0, 1, 0, 1, 2]
    assert whole(tmp_path / "one*.h5")["y"].tolist() == [0, 1, 2]
    assert_says(refusal(tmp_path / "one0.h5"), "one graph", "a group for each sample")


def test_columns_of_different_lengths_are_refused(tmp_path):
    assert_says(refusal(write(tmp_path / "a.h5", {"x": np.ones((5, 2)), "y": np.ones(4)})), "x: 5 rows", "y: 4 rows")


@pytest.mark.parametrize("way", ["link", "soft link through a link", "storage", "virtual"])
def test_other_files_need_trust(tmp_path, way):
    other = write(tmp_path / "other.h5", {"y": np.arange(3)})
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["data/x"] = np.ones((3, 2))
        if way == "link":
            file["data/y"] = h5py.ExternalLink("other.h5", "y")
        elif way == "storage":
            np.arange(3).tofile(other)
            file.create_dataset("data/y", (3,), int, external=str(other))
        elif way == "virtual":
            layout = h5py.VirtualLayout((3,), int)
            layout[:] = h5py.VirtualSource("other.h5", "y", (3,))
            file.create_virtual_dataset("data/y", layout)
        else:
            file.move("data", "train")
            file["unused/far"], file["train/y"] = h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/unused/far/y")
    assert_says(refusal(path), "/y", "other.h5", "--trust")
    with serve_here(path, trust=True) as served:
        assert served.dataset(None, 3).column("y").tolist() == [0, 1, 2]
    other.unlink()
    assert_says(refusal(path, trust=True), "other.h5", "missing")


def test_soft_links_are_followed(tmp_path):
    tree = numbered(2) | {"2": h5py.SoftLink("/1"), "3": {"x": [[1.0, 2]], "y": h5py.SoftLink("/2/./y")}}
    assert labels(write(tmp_path / "a.h5", tree)) == [0, 1, 1, 1]


def doubling(file):
    group = file["0"]
    for _ in range(50):
        group["b"] = (inner := group.create_group("a"))
        group = inner


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file["0"].update(loop=file["/"]), "/0/loop: it links to a group that holds it"),
        (lambda file: file["0"].update(a=h5py.SoftLink("b"), b=h5py.SoftLink("a")), "/0/a: its links go round"),
        (lambda file: file["0"].update(a=h5py.SoftLink("/gone")), "/0/a: it is a link to nothing"),
        (doubling, "over 4,096 fields"),
        (lambda file: file.create_dataset("0/big", (10**6, 10**6), "f4", chunks=True), "/0/big: its shape"),
        (lambda file: file.create_dataset("0/big", (10**12, 0), "f4"), "/0/big: its shape"),
        (lambda file: file.attrs.update(pandas_type="frame"), "to_parquet"),
    ],
)
def test_what_has_no_end_is_refused(tmp_path, spoil, words):
    with h5py.File(path := write(tmp_path / "a.h5", numbered(3)), "a") as file:
        spoil(file)
    assert_says(refusal(path), "a.h5", words)


def test_damage_is_an_error_with_its_place(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        at = file.create_dataset("x", data=RANDOM.random((99, 9)), compression="gzip").id.get_chunk_info(0).byte_offset
        file.create_dataset("y", (99,), "f4", compression=32999, allow_unknown_filter=True, chunks=(99,))
        file["y"].id.write_direct_chunk((0,), b"packed")
    assert_says(refusal(path), "/y", "filter 32999", "HDF5_PLUGIN_PATH")
    content = path.read_bytes()
    path.write_bytes(content[: at + 9] + bytes(20) + content[at + 29 :])
    assert_says(refusal(path), "/x", "damaged")
    path.write_bytes(content[:-100])
    assert_says(refusal(path), "a.h5", "cut off")


def test_it_leaves_nothing_to_the_collector_which_a_load_turns_off(tmp_path):
    path = write(tmp_path / "a.h5", numbered(100))
    gc.collect()
    gc.disable()
    try:
        collect(partial(hdf5._read_here, trusts=False), path)
        assert gc.collect() < 100
    finally:
        gc.enable()


def test_a_changed_byte_that_hangs_the_library_is_an_error_with_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(apart, "PATIENCE_SECONDS", 0.3)
    content = bytearray(write(tmp_path / "a.h5", {"name": ["a", "b"], "y": [1, 2]}).read_bytes())
    heap = content.index(b"GCOL") + 16
    content[heap : heap + 16] = bytes(16)  # an object of no size, which HDF5 steps over for ever
    (tmp_path / "b.h5").write_bytes(content)
    assert_says(refusal(tmp_path / "b.h5"), "b.h5", "damaged", "/name")


def test_a_group_of_conformers_shares_its_attributes(tmp_path):
    tree = {f"mol_{at}": numbered(10, "conf_{}") | {"@label": at} for at in range(2)}
    assert whole(write(tmp_path / "a.h5", tree))["label"].tolist() == [0] * 10 + [1] * 10


def test_a_guess_about_groups_draws_a_warning(tmp_path):
    (dataset,) = load(write(tmp_path / "a.h5", {f"batch_{at}": numbered(4, "config_{}") for at in range(3)}))
    assert_says(dataset.warnings[0], "config_0", "read as its fields")
    for at in range(3):
        write(tmp_path / f"pair{at}.h5", {name: {"pos": np.ones((4, 3)), "z": np.ones(4)} for name in ("wa", "wb")})
    (dataset,) = load(tmp_path / "pair*.h5")
    assert len(dataset) == 3
    assert_says(dataset.warnings[0], "each file was read as one sample", "wa, wb")


def test_splits_are_told_from_samples(tmp_path):
    acids = dict(zip("ala arg asn asp cys gly his leu lys val".split(), numbered(10).values()))  # noqa: SIM905
    assert labels(write(tmp_path / "a.h5", acids)) == list(range(10))
    assert_says(refusal(write(tmp_path / "b.h5", numbered(6, "train_{}") | numbered(6, "test_{}"))), "several splits")


def test_a_count_of_nodes_among_the_attributes_makes_each_file_one_sample(tmp_path):
    for at in range(2):
        write(
            tmp_path / f"{at}.h5",
            {"x": np.ones((at + 3, 7)), "h": np.ones((at + 3, 2)), "@num_nodes": at + 3, "@y": at},
        )
    assert whole(tmp_path / "*.h5")["y"].tolist() == [0, 1]
