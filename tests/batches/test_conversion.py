"""However a field rests, a batch and a column hold what numpy makes of its samples."""

import contextlib
import ctypes
import dataclasses
import mmap

import numpy as np
import pytest
import torch

from graphfeed import Budget, GraphFeedError
from graphfeed_common.narrow import Coded, array_behind
from support.by_hand import Table, group
from support.graphs import assert_same, indices_of
from support.servers import serve_loaded

RANDOM = np.random.default_rng(0)
LENGTHS = [3, 0, 1, 700, 8, 9, 16, 17, 33, 0, 2, 130, 5]  # around whole lines, and over the stage's size
NODES = [4, 1, 2, 120, 8, 3, 16, 7, 100, 5, 2, 90, 5]
INTEGERS = ("int16", "uint16", "int32", "uint32", "int64", "uint64")
SIGNED, FLOATS = ("int8", "int16", "int32", "int64"), ("float32", "float64")
TABLES = {"bit": [-3, 1], "code": range(-128, 128)}
CONVERSIONS = [
    *(
        (source, dtype)
        for source in ("uint8", "uint16", "uint32")
        for dtype in INTEGERS
        if np.dtype(source).itemsize < np.dtype(dtype).itemsize and hasattr(torch, dtype)
    ),
    *((source, dtype) for source in ("int8", "int16", "int32") for dtype in SIGNED[SIGNED.index(source) + 1 :]),
    *((source, dtype) for source in ("uint8", "int8", "uint16", "int16", "float16") for dtype in FLOATS),
    *((source, "float64") for source in ("uint32", "int32", "float32")),
    *((source, dtype) for source in TABLES for dtype in ("int8", "float16", "float32", "int64")),
    ("float64", "float32"),
    ("complex128", "complex128"),
]


def values(shape, dtype, wide=None):
    if dtype in TABLES:
        return np.asarray(RANDOM.choice(TABLES[dtype], shape), wide)
    if np.dtype(dtype).kind in "iu":
        return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size=shape, dtype=dtype, endpoint=True)
    return RANDOM.normal(size=shape).astype(dtype)


def coded(field, source):
    table, codes = np.unique(field.data, return_inverse=True)
    skip = 5 * (source == "bit")  # as a part of a source has, whose bits follow another's
    codes = np.packbits([1] * skip + codes.tolist(), bitorder="little") if skip else codes.astype(np.uint8)
    field.data = Coded(codes, table, len(field.data), skip)
    assert field.data.is_bits == bool(skip)
    return field


def before_a_locked_page(field):
    """A read past the end of its data would crash."""
    array = array_behind(field.data)
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0)
    moved = memory[size - array.nbytes : size].view(array.dtype)
    moved[:] = array
    field.data = moved if array is field.data else dataclasses.replace(field.data, codes=moved)
    return field


@contextlib.contextmanager
def serving(table, *fields, **attributes):
    with serve_loaded(table.dataset(group(*map(before_a_locked_page, fields), **attributes))) as served:
        yield served


def padded(arrays, shape, fill):
    return np.stack(
        [np.pad(a, [(0, most - own) for most, own in zip(shape, a.shape)], constant_values=fill) for a in arrays]
    )


@pytest.mark.parametrize(("source", "dtype"), CONVERSIONS)
def test_every_rule_converts(source, dtype):
    shapes = {
        "rows": ("concat", 0, lambda n: (n, 3)),
        "last": ("concat", 1, lambda n: (3, n)),
        "middle": ("concat", 2, lambda n: (2, 3, n, 5)),
        "scalar": ("stack", 0, lambda n: ()),
        "fixed": ("stack", 0, lambda n: (2, 19)),
        "tokens": ("pad", 0, lambda n: (n,)),
        "grid": ("pad", 0, lambda n: (n % 5, n % 23, 2)),
    }
    table, fill = Table(), -100 if dtype.startswith("int") else 7
    arrays = {name: [values(shape(n), source, dtype) for n in LENGTHS] for name, (_, _, shape) in shapes.items()}
    fields = [
        table.field(name, j, arrays[name], dtype, axis=axis, padding=fill) for name, (j, axis, _) in shapes.items()
    ]
    with serving(table, *(coded(field, source) if source in TABLES else field for field in fields)) as served:
        for size in (1, 5, Budget(graphs=4, static=True)):
            for batch in served.dataset(None, size, shuffle=True):
                for name, (join, axis, _) in shapes.items():
                    own, got = [arrays[name][at].astype(dtype) for at in indices_of([batch])], batch[name].numpy()
                    if join == "pad":
                        expected = padded(own, got.shape[1:], fill)
                    else:
                        expected = np.stack(own) if join == "stack" else np.concatenate(own, axis)
                    if isinstance(size, Budget):
                        expected = padded([expected], got.shape, fill if join == "pad" else 0)[0]
                    assert_same(batch[name], torch.from_numpy(expected), name)
        assert_same(
            torch.from_numpy(served.dataset().column("fixed")),
            torch.from_numpy(np.stack(arrays["fixed"]).astype(dtype)),
        )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("source", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"])
def test_an_index_is_offset_in_every_layout(source, dtype):
    layouts = {
        "flat": (0, False, lambda n: (n,)),
        "pairs": (0, False, lambda n: (n, 2)),
        "rows": (1, False, lambda n: (2, n)),
        "turned": (1, True, lambda n: (2, n)),
        "faces": (1, True, lambda n: (3, n)),
        "deep": (2, False, lambda n: (3, 2, n)),
    }
    table, others = Table(), [count + 3 for count in NODES]
    nodes, other_nodes = table.counts(NODES, "nodes"), table.counts(others, "nodes")
    arrays = {
        name: [RANDOM.integers(count, size=shape(n)).astype(source) for n, count in zip(LENGTHS, NODES)]
        for name, (_, _, shape) in layouts.items()
    }
    ends = {name: (nodes, other_nodes if name in ("turned", "deep") else nodes) for name in layouts}
    fields = [
        table.field(name, "index", arrays[name], dtype, axis=axis, is_transposed=is_transposed, nodes=ends[name])
        for name, (axis, is_transposed, _) in layouts.items()
    ]
    with serving(table, *fields, kind="data", nodes=nodes) as served:
        for batch in served.dataset(None, 5, shuffle=True):
            members = batch.sample_index.tolist()
            starts = np.cumsum([(0, 0)] + [(NODES[at], others[at]) for at in members], 0)
            for name, (axis, _, _) in layouts.items():
                offsets = starts[:, 0] if ends[name][1] == nodes else starts[:, :, None]
                expected = np.concatenate([arrays[name][at] + by for at, by in zip(members, offsets)], axis)
                assert_same(batch[name], torch.from_numpy(expected.astype(dtype)), name)
                for at, graph in zip(members, batch.to_data_list()):
                    assert graph[name].tolist() == arrays[name][at].tolist()


def test_a_column_has_the_layout_of_a_batch_and_never_another_shape():
    table, edges = Table(), [RANDOM.integers(9, size=(2, 3)).astype("uint8") for _ in range(4)]
    grids = [np.arange(6.0).reshape(shape) for shape in [(2, 3), (3, 2), (2, 3), (1, 6)]]
    nodes = (table.counts([9] * 4),) * 2
    fields = [
        table.field("edges", "index", edges, "int64", axis=1, is_transposed=True, nodes=nodes),
        table.field("wide", "concat", [each[:1] for each in edges], "int32", axis=1),
        table.field("grid", "pad", grids),
    ]
    with serving(table, *fields) as served:
        dataset = served.dataset()
        assert_same(torch.from_numpy(dataset.column("edges")), torch.from_numpy(np.stack(edges)).long())
        assert dataset.column("wide").tolist() == [each[:1].tolist() for each in edges]
        with pytest.raises(GraphFeedError, match=r"grid has no single value.*whole\(\)"):
            dataset.column("grid")
        assert [batch["grid"][0].tolist() for batch in dataset.whole()] == [grid.tolist() for grid in grids]


def test_pyg_splits_a_batch_along_our_axes_whatever_the_names_suggest():
    table = Table()
    nodes = table.counts(NODES, "nodes")
    arrays = {
        "a.row_index": (0, [values((n, 2), "float32") for n in NODES]),
        "a.face": (0, [values((n, 3), "float32") for n in NODES]),
        "a.hop_index": (1, [values((2, n, 3), "float32") for n in LENGTHS]),
        "a.levels.0": (1, [values((2, n), "float32") for n in LENGTHS]),
        "a.levels.1": (0, [values((n,), "float32") for n in LENGTHS]),
        "a.mixed.0": (0, [values((n, 2), "float32") for n in LENGTHS]),
        "a.mixed.1": (1, [values((2, n), "float32") for n in LENGTHS]),
    }
    fields = [table.field(name, "concat", each, axis=axis) for name, (axis, each) in arrays.items()]
    lists = [group(*fields[at : at + 2], name=name, kind="list") for at, name in [(3, "a.levels"), (5, "a.mixed")]]
    store = group(*fields[:3], *lists, name="a", kind="data", nodes=nodes)
    with serve_loaded(table.dataset(group(store, kind="hetero"))) as served:
        with pytest.raises(GraphFeedError, match=r"cannot be split.* mixed.*fields="):
            next(iter(served.dataset(None, 99))).to_data_list()
        (batch,) = served.dataset(None, 99, fields=list(arrays)[:-1])
        for at, graph in enumerate(batch.to_data_list()):
            own = graph["a"]
            got = [own.row_index, own.face, own.hop_index, *own.levels, *own.mixed]
            assert_same(got, [torch.from_numpy(each[at]) for _, each in arrays.values()][:-1])
