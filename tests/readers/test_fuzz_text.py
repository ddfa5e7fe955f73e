"""Damaged input gives what an independent reader gives, or a LoadError where that one fails too.

GRAPHFEED_FUZZ_ROUNDS lengthens the run.
"""

import gzip
import io
import json
import os
import random
import re
import zlib

import numpy as np
import pytest

from graphfeed_protos.errors import LoadError
from graphfeed_server.readers import text
from graphfeed_server.readers.json_file import read_json
from graphfeed_server.readers.layouts import add_container
from graphfeed_server.readers.numpy_files import read_npy, read_npz
from graphfeed_server.readers.samples import BadSample, Graph, HeteroGraph
from graphfeed_server.readers.tu.reader import read_tu
from support.collect import collect, exactly

ROUNDS = int(os.environ.get("GRAPHFEED_FUZZ_ROUNDS", "500"))
BOM = b"\xef\xbb\xbf"
SPLINTERS = [bytes([byte]) for byte in b'[]{},:"\\\n\r\t 0-.;\0\xff'] + [b"9" * 30, b"nan", BOM]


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


def assert_mixed(accepted, rounds=ROUNDS):
    """Or the damage would test only one side."""
    assert 0.05 * rounds < accepted < 0.95 * rounds


def standard_json(content):
    """A list of the one value, or an empty one if it is not valid."""

    def unique(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError
        return dict(pairs)

    try:
        return [json.loads(content.decode("utf-8-sig"), object_pairs_hook=unique)]
    except ValueError:
        return []


def test_json_arrays_are_read_as_the_standard_parser_reads_them(tmp_path, monkeypatch):
    rng, path, accepted = random.Random(0), tmp_path / "a.json", 0
    for _ in range(ROUNDS):
        monkeypatch.setattr(text, "BLOCK_BYTES", rng.choice([4, 9, 4096]))
        leaves = [1, -2.5e-7, 10**20, None, -np.inf, '\\"', "],\u00e9\\\U0001f600" * 2]
        rows = [{"v": tree(rng, leaves, "ab[")}, tree(rng, leaves, "ab"), rng.choice(leaves), {}]
        content = json.dumps(rows, indent=rng.choice([None, 0, 1])).encode()
        path.write_bytes(content)
        assert collect(read_json, path) == rows
        path.write_bytes(content := damaged(content, rng))
        samples, expected = outcome(read_json, path), standard_json(content)
        if expected:
            assert [samples] == expected
            accepted += 1
        elif samples and not any(isinstance(sample, BadSample) for sample in samples):
            assert [samples] == standard_json(content.replace(BOM, b""))  # which we allow between values
    assert_mixed(accepted)


def test_json_lines_lose_only_the_damaged_line(tmp_path):
    rng, path, accepted = random.Random(1), tmp_path / "a.jsonl", 0
    for _ in range(ROUNDS):
        lines = [json.dumps({"v": tree(rng, [1234, '\\"', "} text"], "ab")}).encode() for _ in range(5)]
        lines[2] = damaged(lines[2], rng)
        path.write_bytes(content := b"\n".join(lines))
        samples = outcome(read_json, path)
        expected = [standard_json(line.strip(BOM)) for line in content.splitlines() if line.strip()]
        if re.search(rb"[\r\n][\]}]", content):  # then it is taken for values that span lines
            assert samples is None or [[sample] for sample in samples] == list(map(standard_json, lines))
        elif samples is None:
            assert "\ufffd" in content.decode(errors="replace")
        elif re.search(rb"\}\s*\{", lines[2].replace(BOM, b"")):  # we take objects that were joined apart
            assert samples[:2] + samples[-2:] == [values[0] for values in expected[:2] + expected[-2:]]
        else:
            good = [sample for sample in samples if not isinstance(sample, BadSample)]
            assert good == [value for values in expected for value in values]
            assert len(samples) == len(expected)
            accepted += all(expected)
    assert_mixed(accepted)


def test_damaged_gzip_is_read_as_the_standard_library_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 9)  # so that some rows are read before the damage
    rng, path, accepted = random.Random(5), tmp_path / "a.jsonl", 0
    rows = [{"v": at} for at in range(3)]
    with gzip.GzipFile("a name that no checksum covers", "wb", fileobj=(packed := io.BytesIO()), mtime=0) as file:
        file.write("\n".join(map(json.dumps, rows)).encode())
    for _ in range(ROUNDS):
        path.write_bytes(content := damaged(packed.getvalue(), rng))
        if content.startswith(text.GZIP_MAGIC):
            try:
                expected = gzip.decompress(content) and rows
            except (OSError, EOFError, zlib.error):
                expected = None
            assert outcome(read_json, path) == expected
            accepted += bool(expected)
    assert_mixed(accepted)


def plain_tu(files):
    """By hand, for files with commas and no labels. None if they are not valid."""
    try:
        tables = [
            [[float(cell) for cell in line.rstrip(", \t").split(",")] for line in lines if line.strip(", \t")]
            for lines in (re.split("[\r\n]", content.decode("ascii").replace("_", "?")) for content in files.values())
        ]
        edges, owners, x, edge_attr, y = (np.array(table) for table in tables)
    except ValueError:
        return None
    nodes, graphs = range(1, len(owners) + 1), range(1, len(y) + 1)
    if edges.shape != (len(edge_attr), 2) or owners.shape != (len(x), 1) or set(owners.flat) != set(graphs):
        return None
    if not set(edges.flat) <= set(nodes) or any(owners[int(a) - 1] != owners[int(b) - 1] for a, b in edges):
        return None
    samples = []
    for graph in graphs:
        own, sums = [node for node in nodes if owners[node - 1] == graph], {}
        for (a, b), row in zip(edges, edge_attr.astype(np.float32)):
            if a in own and a != b:
                sums[own.index(a), own.index(b)] = sums.get((own.index(a), own.index(b)), 0) + row
        ends = sorted(sums)
        x_rows = x[np.array(own) - 1].astype(np.float32)
        samples.append([x_rows.tolist(), list(map(list, ends)), [sums[edge].tolist() for edge in ends]])
    return samples


@pytest.mark.filterwarnings("ignore:overflow")
def test_tu_files_are_read_as_by_hand(tmp_path):
    rng, accepted = random.Random(2), 0
    sound = {
        "A": b"2, 1\n1, 2\n3, 4\n3, 4\n",
        "graph_indicator": b"1\n1\n2\n2\n",
        "node_attributes": b"0.125\n1.5\n-2.25\n1000\n",
        "edge_attributes": b"0.5, 10.25\n2000, 3.5\n4.75, 5e3\n6.125, 7.0\n",
        "graph_attributes": b"1.5\n-1.5\n",
    }
    for _ in range(ROUNDS):
        victim = rng.choice(list(sound))
        other_number = sound[victim].replace(b"2", rng.choice([b"2.5", b"2.0", b"0", b"3", b"5", b"-2"]), 1)
        files = sound | {victim: damaged(sound[victim], rng) if rng.random() < 0.8 else other_number}
        for part, content in files.items():
            (tmp_path / f"F_{part}.txt").write_bytes(content)
        graphs, expected = outcome(read_tu, tmp_path), plain_tu(files)
        if expected:
            found = [[each["x"].tolist(), each["edge_index"].T.tolist(), each["edge_attr"].tolist()] for each in graphs]
            assert repr(found) == repr(expected)  # NaN equals NaN this way
            accepted += 1
        elif graphs:  # only with what the reference does not know: other separators, or other counts of graphs
            assert victim.startswith("graph") or re.search(rb"[^\d\s,.e-]|\d[ \t]+[\d.-]", files[victim])
            assert all(set(each["edge_index"].flat) <= set(range(len(each["x"]))) for each in graphs)
    assert_mixed(accepted)


@pytest.mark.filterwarnings("ignore")
def test_numpy_files_are_read_as_numpy_reads_them(tmp_path):
    rng, path, accepted = random.Random(3), tmp_path / "a", [0, 0]
    columns = {"x": np.asfortranarray(np.arange(60.0).reshape(3, 20)), "name": np.array(["a", "b", "c"])}
    expected = exactly([{"x": x, "name": str(name)} for x, name in zip(*columns.values())])
    for _ in range(ROUNDS):
        rng.choice([np.savez, np.savez_compressed])(archive := io.BytesIO(), **columns)
        content = bytearray(archive.getvalue())
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        path.write_bytes(rng.choice([content, damaged(archive.getvalue(), rng)]))
        if (samples := outcome(read_npz, path)) is not None:
            assert exactly(samples) == expected
            accepted[0] += 1
        np.save(array := io.BytesIO(), columns["x"])
        path.write_bytes(content := damaged(array.getvalue(), rng))
        samples = outcome(read_npy, path)
        if samples is not None:
            assert exactly(samples) == exactly([row.astype(row.dtype.newbyteorder("=")) for row in np.load(path)])
            accepted[1] += 1
        else:
            assert len(content) != len(array.getvalue()) or content[:128] != array.getvalue()[:128]
    assert_mixed(accepted[0])
    assert_mixed(accepted[1])


def test_any_container_gives_samples_or_a_refusal():
    rng = random.Random(4)
    leaves = [None, 0, "a", Graph, np.arange(3), np.array(1), np.zeros((2, 2)), np.array([None, {}]), ()]
    keys = ["x", "edge_index", "_num_nodes", "_global_store", "P1", 3, ("a", "b", "c")]

    def read(container, sink, _progress):
        add_container(container, sink)

    accepted = 0
    for _ in range(10 * ROUNDS):
        data, slices = ({key: tree(rng, leaves, keys, 2) for key in rng.sample(keys, 2)} for _ in range(2))
        kind = rng.choice([Graph, HeteroGraph])
        parts = tuple(data.values())
        container = rng.choice([data, parts, (kind(data), slices), (data, slices, kind), (data, None, kind)])
        samples = outcome(read, container)
        if samples is not None and container is parts and all(type(part) is np.ndarray and part.ndim for part in parts):
            assert [len(samples)] * 2 == list(map(len, parts))
        assert len(samples or []) < 10
        accepted += bool(samples)
    assert_mixed(accepted, 10 * ROUNDS)
