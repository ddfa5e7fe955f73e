"""Damaged input gives samples or a LoadError, and nothing else. GRAPHFEED_FUZZ_ROUNDS lengthens the run."""

import contextlib
import gzip
import io
import json
import os
import random

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_server.readers import text
from graphfeed_server.readers.json_file import read_json
from graphfeed_server.readers.layouts import add_container
from graphfeed_server.readers.numpy_files import read_npy, read_npz
from graphfeed_server.readers.samples import BadSample, Graph, HeteroGraph
from graphfeed_server.readers.tu.reader import read_tu
from support.collect import collect, exactly

ROUNDS = int(os.environ.get("GRAPHFEED_FUZZ_ROUNDS", "500"))
SPLINTERS = [bytes([byte]) for byte in b'[]{},:"\\\n\r\t 0-.;\0\xff'] + [b"9" * 30, b"nan", b"\xef\xbb\xbf"]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        width, patch = rng.choice(
            [(1, rng.randbytes(1)), (1, rng.choice(SPLINTERS)), (0, rng.choice(SPLINTERS)), (3, b"")]
        )
        content[start : start + width] = patch
    return bytes(content[: rng.randrange(len(content) + 1)] if rng.random() < 0.1 else content)


def outcome(reader, path):
    """The samples, or None after a refusal, which must offer a remedy."""
    try:
        return collect(reader, path)
    except LoadError as error:
        assert "\n" in str(error) or "it needs at least" in str(error)
        return None


def tree(rng, leaves, keys, depth=3):
    shape = rng.randrange(3) if depth else 0
    children = [tree(rng, leaves, keys, depth - 1) for _ in range(rng.randrange(4) if shape else 0)]
    return [rng.choice(leaves), children, {rng.choice(keys): child for child in children}][shape]


def test_json_arrays_are_read_as_the_standard_parser_reads_them(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "a.json"
    for _ in range(ROUNDS):
        monkeypatch.setattr(text, "BLOCK_BYTES", rng.choice([4, 9, 4096]))
        rows = [{"v": tree(rng, [1, -2.5, None, '\\"', "],\u00e9\\"], "ab[")} for _ in range(3)]
        content = json.dumps(rows, indent=rng.choice([None, 0, 1])).encode()
        path.write_bytes(content)
        assert collect(read_json, path) == rows
        path.write_bytes(content := damaged(content, rng))
        samples = outcome(read_json, path)
        if samples and not any(isinstance(sample, BadSample) for sample in samples):
            with contextlib.suppress(ValueError):
                assert samples == json.loads(content)


def test_json_lines_lose_only_the_damaged_line(tmp_path):
    rng, path = random.Random(1), tmp_path / "a.jsonl"
    for _ in range(ROUNDS):
        rows = [{"v": tree(rng, [1, '\\"', "}"], "ab")} for _ in range(5)]
        lines = [json.dumps(row).encode() for row in rows]
        path.write_bytes(damaged(gzip.compress(b"\n".join(lines), mtime=0), rng))
        packed = outcome(read_json, path)
        assert packed is None or packed == rows or path.read_bytes()[:2] != b"\x1f\x8b"
        lines[2] = damaged(lines[2], rng)
        path.write_bytes(b"\n".join(lines))
        samples = outcome(read_json, path)
        assert samples is None or samples[:2] + samples[-2:] == rows[:2] + rows[-2:]


def test_tu_edges_stay_inside_their_graphs(tmp_path):
    rng = random.Random(2)
    files = {
        "A": b"1, 2\n2, 1\n3, 4\n3, 4\n",
        "graph_indicator": b"1\n1\n2\n2\n",
        "node_labels": b"0\n1\n2\n1\n",
        "edge_attributes": b"0.5, 1\n2, 3\n4, 5e3\n6, 7\n",
        "graph_labels": b"1\n-1\n",
    }
    for _ in range(ROUNDS):
        victim = rng.choice(list(files))
        for part, content in files.items():
            (tmp_path / f"F_{part}.txt").write_bytes(damaged(content, rng) if part == victim else content)
        for graph in outcome(read_tu, tmp_path) or []:
            assert set(graph["edge_index"].flat) <= set(range(len(graph["x"])))
            assert len(graph["edge_attr"]) == graph["edge_index"].shape[1]


def test_a_damaged_npz_never_gives_other_values(tmp_path):
    rng, path = random.Random(3), tmp_path / "a"
    columns = {"x": np.arange(6.0).reshape(3, 2), "name": np.array(["a", "b", "c"])}
    expected = exactly([{"x": x, "name": str(name)} for x, name in zip(*columns.values())])
    for _ in range(ROUNDS):
        rng.choice([np.savez, np.savez_compressed])(archive := io.BytesIO(), **columns)
        path.write_bytes(damaged(archive.getvalue(), rng))
        samples = outcome(read_npz, path)
        assert samples is None or exactly(samples) == expected
        np.save(array := io.BytesIO(), rng.choice(list(columns.values())))
        path.write_bytes(damaged(array.getvalue(), rng))
        outcome(read_npy, path)


def test_any_container_gives_samples_or_a_refusal():
    rng = random.Random(4)
    leaves = [None, 0, "a", Graph, np.arange(3), np.array(1), np.zeros((2, 2)), np.array([None, {}]), ()]
    keys = ["x", "edge_index", "_num_nodes", "_global_store", "P1", 3, ("a", "b", "c")]

    def read(container, sink, _progress):
        add_container(container, sink)

    for _ in range(10 * ROUNDS):
        data, slices = ({key: tree(rng, leaves, keys, 2) for key in rng.sample(keys, 2)} for _ in range(2))
        kind = rng.choice([Graph, HeteroGraph])
        parts = tuple(data.values())
        container = rng.choice([data, parts, (kind(data), slices), (data, slices, kind), (data, None, kind)])
        assert len(outcome(read, container) or []) < 10
