"""The restricted reader gives what torch.load gives, and runs no code."""

import collections
import mmap
import os
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from graphfeed_protos.dtypes import DTYPES
from graphfeed_server import pages
from graphfeed_server.readers.pt import file_image, loads, pickle_scan, storages, views, window
from support.graphs import assert_right, assert_same, random_graphs
from support.loads import assert_holds, assert_says, own, refusal, saved, whole, written
from support.servers import load

GRAPHS = random_graphs(12)
Pair = collections.namedtuple("Pair", "left right")


def legacy(samples):
    return saved(samples, _use_new_zipfile_serialization=False)


def pickled(samples, protocol=4):
    return written(pickle.dumps(samples, protocol), "data.pkl")


CONTAINERS = pytest.mark.parametrize("write", [saved, legacy, pickled])


@pytest.fixture
def small_blocks(monkeypatch):
    """Down to a page, which is given back as soon as it can be. So whatever is read too late is zeros."""
    for module in (file_image, pickle_scan, window):
        monkeypatch.setattr(module, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr(file_image, "KEPT_BYTES", 0)
    for module, name in ((pages, "HUGE_PAGE"), (window, "BLOCK"), (storages, "BLOCK")):
        monkeypatch.setattr(module, name, mmap.PAGESIZE)
    for module in (views, storages):
        monkeypatch.setattr(module, "PIECE_BYTES", 2 * mmap.PAGESIZE)


@CONTAINERS
def test_every_dtype_keeps_its_bits(write):
    names = [name for name in DTYPES if hasattr(torch, name)]
    bits = torch.randint(256, (3, 2, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    columns = {name: (bits % 2 if name == "bool" else bits).view(getattr(torch, name)) for name in names}
    samples = [{name: column[at].clone() for name, column in columns.items()} for at in range(3)]
    batch = whole(write(samples))
    for name, column in columns.items():
        assert (batch[name].dtype, batch[name].shape) == (column.dtype, column.shape)
        assert torch.equal(batch[name].view(torch.uint8), column.view(torch.uint8)), name


def views_of(base):
    return {
        "slice": base[1:3],
        "transposed": base.permute(2, 0, 1),
        "stepped": base[::2, 1:, ::3],
        "expanded": base[1, 2].expand(3, 2, 6),
        "windows": base.flatten().unfold(0, 4, 3),
        "scalar": base[2, 1, 3],
        "empty": base[4:],
        "negated": torch._neg_view(base[1]),
        "conjugated": torch.complex(base, base + 1).conj(),
        "imaginary": torch.complex(base, base + 1).conj().imag,
        "parameter": torch.nn.Parameter(base[0]),
        "needs_gradient": base.clone().requires_grad_(),
    }


@CONTAINERS
@pytest.mark.parametrize("rule", ["stack", "list"])
def test_views_give_their_values(write, rule):
    samples = [views_of(base) for base in torch.randn(3, 4, 5, 6)]
    batch = whole(write(samples), rule=",".join(f"{key}={rule}" for key in samples[0]))
    join = torch.stack if rule == "stack" else list
    assert_same(own(batch), {key: join([sample[key] for sample in samples]) for key in samples[0]})


@pytest.mark.parametrize("write", [saved, legacy])
def test_slices_of_storages_larger_than_a_block_in_any_order(write, small_blocks):
    rows, columns = torch.randn(1500, 1000), torch.randn(1000, 1500)  # large enough for pages to be given back
    order = torch.randperm(1500)
    forwards = whole(write([{"row": rows[at], "column": columns[:, at]} for at in range(1500)]))
    assert_holds(forwards, row=rows, column=columns.T)
    assert_holds(whole(write([{"row": rows[at]} for at in order])), row=rows[order])


def numpy_samples():
    random = np.random.default_rng(0)
    rows = [random.normal(size=40_000 if at == 700 else at % 50) for at in range(2500)]
    return [{"row": row, "tensor": torch.tensor(row), "name": f"n{at}"} for at, row in enumerate(rows)]


@pytest.mark.parametrize("write", [saved, legacy, pickled, lambda samples: pickled(samples, 0)])
def test_a_pickle_that_holds_the_data_is_read_a_part_at_a_time(write, small_blocks, monkeypatch):
    samples, hold, most_aside = numpy_samples(), file_image.FileImage.hold, []
    monkeypatch.setattr(file_image.FileImage, "hold", lambda *of: (most_aside.append(len(of[0]._aside)), hold(*of)))
    rows = torch.cat([sample["tensor"] for sample in samples])
    batch = whole(write(samples), rule="row=concat,tensor=concat", dtype="row=float64")
    assert_holds(batch, row=rows, tensor=rows, name=[sample["name"] for sample in samples])
    assert max(most_aside) * mmap.PAGESIZE > rows.numel() * 8


def test_a_pickle_that_changes_between_its_check_and_its_use_is_refused(small_blocks, monkeypatch):
    path, pieces = pickled(numpy_samples()), pickle_scan.PickleScanner.pieces

    def after_a_change(scanner, **options):
        if scanner._image:
            with path.open("r+b") as file:
                file.write(path.read_bytes().replace(b"n1234", b"n4321"))
        return pieces(scanner, **options)

    monkeypatch.setattr(pickle_scan.PickleScanner, "pieces", after_a_change)
    assert_says(refusal(path), path, "changed while it was read")


@pytest.mark.slow
def test_more_than_65535_entries():
    values = torch.arange(66_000)
    path = saved([value.clone() for value in values])
    assert b"PK\6\6" in path.read_bytes()[-200:]
    assert_same(whole(path), values)


def test_zip64_sizes_and_offsets_and_another_writers_order(monkeypatch):
    with zipfile.ZipFile(saved(GRAPHS)) as archive:
        records = {name.replace("data/", "other name/", 1): archive.read(name) for name in archive.namelist()}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)  # so that the numbers go where those of a 4 GiB file go
    with zipfile.ZipFile(path := written(b"", "data.pt"), "w") as archive:
        archive.comment = b"repacked"
        for name in reversed(records):
            archive.writestr(name, records[name])
    assert struct.pack("<II", 0xFFFFFFFF, 0xFFFFFFFF) in path.read_bytes()
    assert_right(whole(path), GRAPHS)


@pytest.mark.parametrize("write", [saved, legacy, pickled])
def test_tensors_saved_from_a_gpu(write, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    path = write(GRAPHS)
    assert b"cuda:3" in path.read_bytes()
    assert_right(whole(path), GRAPHS)


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(protocol):
    arrays = [{key: np.asfortranarray(value) for key, value in graph.items()} for graph in GRAPHS]
    mixed = [collections.OrderedDict(graph, name="é", score=np.float32(0.5), raw=b"\xff") for graph in GRAPHS]
    for samples in (GRAPHS, arrays, mixed):
        assert_right(batch := whole(pickled(samples, protocol)), GRAPHS)
        if protocol:  # torch cannot read its own files of protocol 0
            assert_right(whole(saved(samples, pickle_protocol=protocol)), GRAPHS)
    assert_holds(batch, name=["é"] * 12, score=torch.full([12], 0.5), raw=[b"\xff"] * 12)


def test_objects_that_samples_share_survive_the_reuse_of_memo_entries():
    rng = np.random.default_rng(0)
    pool = [[f"word{at}", {"n": at}] for at in range(700)]
    samples = [{"a": pool[first], "b": pool[second]} for first, second in rng.integers(700, size=(2500, 2))]
    for path in (saved(samples), pickled(samples)):
        assert_holds(whole(path), a=[each["a"] for each in samples], b=[each["b"] for each in samples])


@pytest.mark.parametrize(
    "name", ["DATA.PT", "data.pth", "data.PKL", "data.bin", "data", "data.h5", "data.db", "data.csv"]
)
def test_the_name_does_not_matter(name):
    assert_right(whole(written(saved(GRAPHS).read_bytes(), name)), GRAPHS)


def test_checksums_may_be_switched_off():
    torch.serialization.set_crc32_options(False)
    try:
        path = saved(GRAPHS)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_right(whole(path), GRAPHS)


def test_a_flipped_bit_names_its_sample_and_field(small_blocks):
    samples = [{"small": torch.randn(5), "large": torch.randn(100_000)} for _ in range(4)]
    content = saved(samples).read_bytes()
    for key, offset in [("small", 3), ("large", 399_999)]:
        damaged = bytearray(content)
        damaged[content.index(samples[2][key].numpy().tobytes()) + offset] ^= 1
        assert_says(refusal(written(damaged, "bad.pt")), "bad.pt", f"sample 2, field {key}", "checksum")
    assert "checksum" in refusal(written(content.replace(b"small", b"smell"), "bad.pt"))


@pytest.mark.parametrize("preprocess", ["", "copy:copy"])
def test_damage_is_found_in_whatever_order_a_storage_is_read(small_blocks, preprocess):
    rows, order = torch.randn(40, 2000), torch.randperm(40)
    samples = [{"own": rows[at, :9].clone(), "head": rows[at, :900], "tail": rows[39 - at, 900:]} for at in order]
    content = (path := saved(samples)).read_bytes()
    expected = {key: torch.stack([sample[key] for sample in samples]) for key in samples[0]}
    assert_holds(whole(path, preprocess=preprocess), **expected)
    first, last = content.index(rows.numpy().tobytes()), content.rindex(samples[-1]["own"].numpy().tobytes())
    for place in [*range(first, first + rows.numel() * 4, 39_997), last]:
        damaged = bytearray(content)
        damaged[place] ^= 4
        assert "checksum" in refusal(written(damaged, "bad.pt"), preprocess=preprocess)


@pytest.mark.parametrize("write", [saved, legacy])
def test_a_preprocess_gets_views_and_whole_storages_alike(write):
    samples = [views_of(base) | {"whole": base.clone(), "turned": base.clone().mT} for base in torch.randn(3, 4, 5, 6)]
    batch = whole(write(samples), preprocess="copy:copy", rule=",".join(f"{key}=stack" for key in samples[0]))
    assert_same(own(batch), {key: torch.stack([sample[key] for sample in samples]) for key in samples[0]})


@CONTAINERS
def test_a_cut_at_any_length_is_refused(write):
    content = write(GRAPHS[:2]).read_bytes()
    for length in [*range(1, len(content), 37), len(content) - 1]:
        assert_says(refusal(written(content[:length], "cut.pt")), "cut.pt", "damaged or cut off")


@CONTAINERS
def test_dicts_of_ids_and_of_columns(write):
    assert_right(whole(write({f"CHEMBL{at}": graph for at, graph in enumerate(GRAPHS)})), GRAPHS)
    columns = {"inputs": torch.randn(5, 3), "labels": torch.arange(5), "name": list("abcde")}
    assert_same(own(whole(write(columns))), columns)


def test_pickles_chunk_after_chunk_or_one_by_one():
    for parts in ([GRAPHS[:5], [], GRAPHS[5:6], GRAPHS[6:]], GRAPHS, [GRAPHS[0], GRAPHS[1:11], GRAPHS[11]]):
        batch = whole(written(b"".join(map(pickle.dumps, parts)), "chunks.pkl"))
        assert batch["batch_size"] == 12
        assert_right(batch, GRAPHS)


def test_strings_beyond_unicode_are_damage():
    text = np.array([0x7FFFFFFF] * 2, np.uint32).view("U1")
    assert "damaged" in refusal(pickled({"text": text}))
    assert "damaged" in refusal(pickled({0: {"text": text}}))


def test_a_checkpoint_is_called_one():
    assert "model checkpoint" in refusal(saved(torch.nn.Linear(2, 2).state_dict()))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class HidesInStorage(MakesFolder):
    def __reduce__(self):
        return torch.storage._load_from_bytes, (legacy(MakesFolder(self.path)).read_bytes(),)


@CONTAINERS
def test_code_runs_only_with_trust(write, tmp_path):
    mark = tmp_path / "ran"
    assert "damaged" in refusal(write([{"a": HidesInStorage(mark)}]))
    path = write([{"a": 1, "b": MakesFolder(mark)}])
    assert_says(refusal(path), path, "mkdir", "--trust")
    assert not mark.exists()
    assert_holds(whole(path, trust=True), a=torch.tensor([1]), b=[None])
    assert mark.exists()


def test_trust_starts_over_when_a_late_sample_needs_it():
    samples = [(at, 0.5) for at in range(1500)] + [Pair(1500, 0.5)]
    assert_same(whole(saved(samples), trust=True)[0], torch.arange(1501))


def test_a_pickle_cannot_change_the_stand_ins():
    for name in (b"numpy\ndtype", b"torch_geometric.data.data\nData", b"collections\nOrderedDict"):
        changes_class = b"\x80\x02c" + name + b"\nN}X\x06\x00\x00\x00updateK\x01s\x86b."
        assert "damaged" in refusal(written(changes_class, "a.pkl"))
    assert len(load(saved(GRAPHS))[0]) == 12


@pytest.mark.parametrize("protocol", [0, 2])
def test_pickles_of_python_2(protocol):
    plain, counters = (Path(__file__).parent / "python2" / f"{name}{protocol}.pkl" for name in ("plain", "counters"))
    assert "pass --trust" in refusal(counters)
    for batch in (whole(plain), whole(counters, trust=True, drop="raw")):
        assert batch["row"].tolist() == [[-1.5, at] for at in range(3)]
        assert batch["score"].tolist() == [0, -1, -2]
    assert whole(plain)["raw"] == [bytes([255, at]) for at in range(3)]


RECORD = np.dtype([("id", ">i2"), ("at", "M8[D]"), ("pos", "f4", (2,)), ("inner", [("name", "U2")])], align=True)
ODD_VALUES = [
    np.array(["2020-01-01T12:00", "NaT"], "datetime64[ns]"),
    np.array([[3], [4]], ">m8[5s]"),
    np.datetime64("2020-01-01"),
    np.datetime64("NaT"),
    np.array([(1, "2021-02-03", [2, 3], ("ab",))] * 2, RECORD),
]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_dates_records_and_empty_scalars_are_read_as_pickle_reads_them(protocol):
    for value in [*ODD_VALUES, np.array([(1, 2.5)], "i1,f8")[0], np.bytes_(b""), np.str_("")]:
        found = loads(pickle.dumps(value, protocol))
        expected = pickle.loads(pickle.dumps(value, protocol))
        assert isinstance(found, type(value))
        assert found.tolist() == expected.tolist() if found.ndim == 0 else str(found) == str(expected)
        assert found.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")


@CONTAINERS
def test_dates_and_records_name_their_field_and_can_be_dropped(write):
    for value in ODD_VALUES:
        path = write([{"a": at, "odd": value} for at in range(2)])
        assert_says(refusal(path), "sample 0", "field odd", "--drop")
        assert_holds(whole(path, drop="odd"), a=torch.arange(2))


def test_records_of_python_objects_need_trust():
    path = saved([{"a": at, "odd": np.array([(1, None)], "i4,O")} for at in range(2)])
    assert "pass --trust" in refusal(path, drop="odd")
    assert_holds(whole(path, trust=True, drop="odd"), a=torch.arange(2))


def test_a_users_module_is_not_taken_for_one_of_pygs():
    assert "pass --trust" in refusal(written(b"\x80\x02]cindex\nIndex\n)\x81a.", "a.pkl"))
