import io
import os
import zipfile

import numpy as np
import pytest

from graphfeed_protos.errors import LoadError
from graphfeed_server import memory
from graphfeed_server.progress import Progress
from graphfeed_server.readers.numpy_files import read_npy, read_npz
from graphfeed_server.readers.pt import NeedsTrustError
from support.collect import Collector, collect, exactly


def ragged(*items):
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array


def header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_are_columns(tmp_path, save):
    random = np.random.default_rng(0)
    path = tmp_path / "a.npz"
    save(
        path,
        x=np.asfortranarray(random.normal(size=(1500, 10, 10))),
        y=np.arange(1500, dtype=np.int16),
        name=np.array([f"n\u00e9{row}" for row in range(1500)]),
    )
    sink, progress = Collector(), Progress()
    read_npz(path, sink, progress)
    with np.load(path) as file:
        expected = [{"x": x, "y": y, "name": str(name)} for x, y, name in zip(*file.values())]
    assert exactly(sink.samples) == exactly(expected)
    assert progress.bytes_read == pytest.approx(path.stat().st_size, rel=0.01)


def test_ragged_graphs(tmp_path):
    graphs = [{"x": np.ones((n, 2)), "edge_index": np.zeros((2, n), np.int64)} for n in (1, 3)]
    np.savez(tmp_path / "columns.npz", **{key: ragged(*(g[key] for g in graphs)) for key in graphs[0]})
    np.savez(tmp_path / "unnamed.npz", ragged(*graphs))
    np.savez(tmp_path / "named.npz", graphs=ragged(*graphs))
    np.save(tmp_path / "list.npy", ragged(*graphs))
    np.save(tmp_path / "ids.npy", {"g1": graphs[0], "g0": graphs[1]})
    for path in tmp_path.iterdir():
        assert exactly(collect(read_npz if path.suffix == ".npz" else read_npy, path)) == exactly(graphs), path


def test_big_endian_numbers_and_records(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, [2, 3])], [("id", ">i4"), ("pos", ">f4", 2)]))
    expected = [{"id": np.int32(1), "pos": np.array([2, 3], np.float32)}]
    assert exactly(collect(read_npy, tmp_path / "a.npy")) == exactly(expected)


def test_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    np.savez(tmp_path / "a.npz", x=ragged(MakesFolder()))
    with pytest.raises(NeedsTrustError):
        collect(read_npz, tmp_path / "a.npz")
    assert not (tmp_path / "made").exists()


def test_a_flipped_bit_and_a_cut_are_found(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=np.zeros(10_000))
    content = bytearray(path.read_bytes())
    content[40_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(LoadError, match=r"array x: .*CRC"):
        collect(read_npz, path)
    path.write_bytes(content[:-30])
    with pytest.raises(LoadError, match="cut off"):
        collect(read_npz, path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (header((10**11,)) + bytes(8), "cut off"),
        (header((10**30, 0)), "claims the shape"),
        (header((-1,)), "claims the shape"),
        ((header((1,)) + bytes(4)) * 2, "bytes follow the array"),
        (header((1,)).replace(b"<f4", b"???"), "header is corrupt"),
        (b"x,y\n1,2\n", "not a numpy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_is_not_believed(tmp_path, content, message):
    (tmp_path / "a.npy").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", content)
    with pytest.raises(LoadError, match=message):
        collect(read_npy, tmp_path / "a.npy")
    with pytest.raises(LoadError, match=f"array x: .*{message}"):
        collect(read_npz, tmp_path / "a.npz")


@pytest.mark.parametrize("shape", [(4 << 20,), (10**11, 0)])
def test_what_cannot_fit_is_refused(tmp_path, monkeypatch, shape):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros(shape))
    monkeypatch.setattr(memory, "available", lambda: (80 << 20, "in this test"))
    with pytest.raises(memory.OutOfMemoryError):
        collect(read_npz, tmp_path / "a.npz")


def test_columns_of_different_lengths_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros(3), y=np.zeros(2), version=1)
    with pytest.raises(LoadError, match="x: 3 rows, y: 2 rows, version: no rows"):
        collect(read_npz, tmp_path / "a.npz")


def test_a_damaged_directory_hides_no_array(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=np.zeros(3), y=np.zeros(3))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + 32] = 200  # the length of the first entry's comment
    path.write_bytes(content)
    with pytest.raises(LoadError, match="corrupt"):
        collect(read_npz, path)


def test_object_arrays_saved_one_after_another_are_refused(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, ragged([1]))
        np.save(file, ragged([2]))
    with pytest.raises(LoadError, match="another array follows"):
        collect(read_npy, tmp_path / "a.npy")
