"""Data that can be read once, front to back, and never again."""

import gzip
import json
import os
import pickle
import re
import runpy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from support.graphs import random_graphs
from support.servers import ROOT, data_server, load, torchrun

EXAMPLE = ROOT / "examples" / "slow_disk"


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    x = np.random.default_rng(0).random((200, 2000))
    samples = [{"x": torch.tensor(row)} for row in x]
    torch.save(samples, folder / "zip.pt")
    torch.save(samples, folder / "old.pt", _use_new_zipfile_serialization=False)
    torch.save({"x": torch.tensor(x)}, folder / "columns.pt")
    (folder / "plain.pkl").write_bytes(pickle.dumps(samples[:99]) + pickle.dumps(samples[99:]))
    np.savez(folder / "columns.npz", x=x)
    lines = "\n".join(json.dumps({"x": row}) for row in x.tolist()).encode()
    (folder / "lines.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    return folder


@pytest.mark.skipif(not Path("/proc/thread-self/io").exists(), reason="this kernel does not count a thread's reads")
@pytest.mark.parametrize("name", ["zip.pt", "old.pt", "columns.pt", "plain.pkl", "columns.npz", "lines.jsonl.gz"])
def test_a_load_reads_its_file_once(files, name):
    load(files / name)  # which also reads modules and compiled code
    before = bytes_read()
    load(files / name)
    assert 0.99 < (bytes_read() - before) / (files / name).stat().st_size < 1.1


def test_a_pt_file_is_read_front_to_back_after_its_directory(tmp_path, monkeypatch):
    torch.save(random_graphs(500, most_nodes=3000), path := tmp_path / "a.pt")  # many blocks
    reads, preadv = [], os.preadv

    def recorded(descriptor, buffers, offset):
        reads.append((offset, offset + (count := preadv(descriptor, buffers, offset))))
        return count

    monkeypatch.setattr(os, "preadv", recorded)
    load(path)
    head, _, directory, *body = reads
    assert len(body) > 1 and head[0] == 0
    assert all(earlier[1] == later[0] for earlier, later in pairwise([head, *body, directory]))


@pytest.mark.slow
def test_ranks_train_from_a_mapped_pack_once_the_source_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLE / "make_data.py"), run_name="__main__")
    data_server("pack", "graphs.pt", "local.pack")
    os.remove("graphs.pt")
    printed = data_server("run", "local.pack", "--mmap", "--", *torchrun(EXAMPLE / "train.py")).stdout
    assert float(re.search(r"epoch 1: 2000 graphs, accuracy (\S+)", printed)[1]) > 0.9
