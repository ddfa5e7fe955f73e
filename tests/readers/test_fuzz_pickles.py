"""Damaged torch files and pickles give a store or a LoadError. GRAPHFEED_FUZZ_ROUNDS lengthens the run."""

import io
import os
import pickle
import pickletools
import random
import zipfile

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset

from graphfeed_protos.errors import LoadError
from support.loads import saved
from support.servers import load

ROUNDS = int(os.environ.get("GRAPHFEED_FUZZ_ROUNDS", "500"))
SPLINTERS = [b"N", b")", b"]", b"}", b"K\0", b"K\7", b"J\xff\xff\xff\xff", b"\x8a\x09" + b"\x7f" * 9, b"G" + b"?" * 8]


def containers():
    def graph(n):
        return {"x": torch.arange(2.0 * n).view(2, n).T, "edge_index": torch.tensor([[0, 1, 0], [1, 0, 0]]), "y": n}

    graphs = [Data(**graph(n), num_nodes=n) for n in (2, 3)]
    return [
        [graph(2), graph(3)] * 5,
        InMemoryDataset.collate(graphs),
        {"a": HeteroData({"n": {"x": torch.ones(2, 1)}, ("n", "to", "n"): {"edge_index": graph(2)["edge_index"]}})},
        {"x": torch.ones(2, 2), "label": np.arange(2), "name": np.array(["a", "b"])},
        [(torch.eye(2).to_sparse(), [1, 2], np.float32(1), {"t": torch.ones(1).half()})] * 2,
    ]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 2)):
        start = rng.randrange(len(content))
        width, patch = rng.choice([(1, rng.randbytes(1)), (1, bytes([content[start] ^ 1])), (4, b"\xff" * 4), (2, b"")])
        content[start : start + width] = patch
    return bytes(content)


def with_other_values(content, rng):
    """Swaps whole opcodes, so that most results are still pickles, and get past the scan."""
    operations = list(pickletools.genops(content))
    values = [at for at, (opcode, _, _) in enumerate(operations) if opcode.stack_after and not opcode.stack_before]
    at, other = rng.choice(values), rng.choice(values)
    patch = rng.choice([*SPLINTERS, *[content[operations[other][2] : operations[other + 1][2]]] * 4])
    return content[: operations[at][2]] + patch + content[operations[at + 1][2] :]


def outcome(path, content, **options):
    path.write_bytes(content)
    try:
        return load(path, **options)[0].fingerprint
    except LoadError as error:
        assert str(path) in str(error) and "\n" in str(error)
        return None


def test_a_damaged_zip_never_gives_other_values(tmp_path):
    rng, path = random.Random(0), tmp_path / "a.pt"
    contents = [saved(container).read_bytes() for container in containers()]
    fingerprints = {content: outcome(path, content) for content in contents}
    assert all(fingerprints.values())
    for content in rng.choices(contents, k=ROUNDS):
        assert outcome(path, damaged(content, rng)) in (None, fingerprints[content])


def test_a_damaged_pickle_in_a_sound_zip(tmp_path):
    rng, archives = random.Random(1), [zipfile.ZipFile(saved(container)) for container in containers()]
    loaded = 0
    for archive in rng.choices(archives, k=2 * ROUNDS):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                change = rng.choice([damaged, with_other_values, with_other_values])
                copy.writestr(name, change(archive.read(name), rng) if name.endswith(".pkl") else archive.read(name))
        loaded += bool(outcome(tmp_path / "a.pt", content.getvalue(), skip_bad=rng.random() < 0.5))
    for archive in archives:
        archive.close()
    assert 0 < loaded < 2 * ROUNDS


@pytest.mark.parametrize("kind", ["old format", "plain"])
def test_files_without_checksums(tmp_path, kind):
    rng = random.Random(2)
    contents = [
        pickle.dumps(each, protocol)
        if kind == "plain"
        else saved(each, _use_new_zipfile_serialization=False).read_bytes()
        for each, protocol in zip(containers(), [0, 2, 3, 5, 4])
    ]
    loaded = 0
    for content in rng.choices(contents, k=ROUNDS):
        change = rng.choice([damaged, with_other_values]) if kind == "plain" else damaged
        loaded += bool(outcome(tmp_path / "a.pt", change(content, rng), skip_bad=rng.random() < 0.5))
    assert 0 < loaded < ROUNDS
