"""Damaged torch files and pickles give the dataset that torch or pickle finds in them, or a LoadError.

GRAPHFEED_FUZZ_ROUNDS lengthens the run.
"""

import faulthandler
import io
import multiprocessing
import os
import pickle
import pickletools
import random
import zipfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from graphfeed_protos.errors import LoadError
from support.effort import tries
from support.loads import live, saved
from support.servers import load

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = int(os.environ.get("GRAPHFEED_FUZZ_ROUNDS", tries(400)))
SPLINTERS = [b"N", b")", b"]", b"}", b"K\0", b"K\7", b"J\xff\xff\xff\xff", b"\x8a\x09" + b"\x7f" * 9, b"G" + b"?" * 8]


def containers():
    def graph(n):
        x = torch.arange(3.0 * n).view(3, n)[1:].T  # with an offset and strides
        return {"x": x, "edge_index": torch.tensor([[0, 1, 0], [1, 0, 0]]), "y": n}

    graphs = [Data(**graph(n), num_nodes=n) for n in (2, 3)]
    return [
        [graph(2), graph(3)] * 5,
        InMemoryDataset.collate(graphs),
        Batch.from_data_list(graphs),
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


def with_another_last_value(content, rng):
    """The old format ends with the tensors' bytes."""
    at = len(content) - rng.randint(1, 8)
    return content[:at] + rng.randbytes(1) + content[at + 1 :]


def outcome(path, content, **options):
    path.write_bytes(content)
    try:
        return load(path, **options)[0].fingerprint
    except LoadError as error:
        assert str(path) in str(error) and "\n" in str(error)
        return None


class Library:
    """Reads in a process of its own, because numpy and torch crash on some damage."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), faulthandler.disable)

    def agrees(self, path, content, read, **options):
        """False if either refuses it. The library runs only on what we have found to name no code."""
        if not (ours := outcome(path, content, **options)):
            return False
        try:
            theirs = self.pool.submit(fingerprint_by, read, content, options).result()
        except BrokenProcessPool:
            self.pool.shutdown()
            self.__init__()
            return False
        except Exception:  # we overlook damage to what we do not use, such as a tensor's hooks
            return False
        assert ours == theirs
        return True


@pytest.fixture
def library():
    load(saved(containers()[0]))  # so that the child inherits the compiled code
    yield (library := Library())
    library.pool.shutdown()


def fingerprint_by(read, content, options):
    with torch.sparse.check_sparse_tensor_invariants():
        return load(live(read(content)), **options)[0].fingerprint


def torch_loads(content):
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)


def test_a_damaged_zip_never_gives_other_values(tmp_path, library):
    rng, path = random.Random(0), tmp_path / "a.pt"
    contents = [saved(container).read_bytes() for container in containers()]
    fingerprints = {content: outcome(path, content) for content in contents}
    assert all(fingerprints.values())
    assert all(library.agrees(path, content, torch_loads) for content in contents)
    accepted = 0
    for content in rng.choices(contents, k=ROUNDS):
        found = outcome(path, damaged(content, rng))
        assert found in (None, fingerprints[content])
        accepted += bool(found)  # the damage was to padding, or to what nobody reads
    assert 0.05 * ROUNDS < accepted < 0.95 * ROUNDS


@pytest.mark.slow
def test_a_damaged_pickle_in_a_sound_zip(tmp_path, library):
    rng, archives = random.Random(1), [zipfile.ZipFile(saved(container)) for container in containers()]
    loaded = 0
    for archive in rng.choices(archives, k=2 * ROUNDS):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                change = rng.choice([damaged, with_other_values, with_other_values])
                copy.writestr(name, change(archive.read(name), rng) if name.endswith(".pkl") else archive.read(name))
        loaded += library.agrees(tmp_path / "a.pt", content.getvalue(), torch_loads, skip_bad=rng.random() < 0.5)
    for archive in archives:
        archive.close()
    assert 0.1 * ROUNDS < loaded < 1.9 * ROUNDS


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["old format", "plain"])
def test_files_without_checksums(tmp_path, library, kind):
    rng = random.Random(2)
    contents = [
        pickle.dumps(each, protocol)
        if kind == "plain"
        else saved(each, _use_new_zipfile_serialization=False).read_bytes()
        for each, protocol in zip(containers(), [0, 2, 4, 3, 5, 4])
    ]
    loaded, read = 0, pickle.loads if kind == "plain" else torch_loads
    for content in rng.choices(contents, k=ROUNDS):
        change = rng.choice([damaged, with_other_values if kind == "plain" else with_another_last_value])
        loaded += library.agrees(tmp_path / "a.pt", change(content, rng), read, skip_bad=rng.random() < 0.5)
    assert 0.03 * ROUNDS < loaded < 0.95 * ROUNDS
