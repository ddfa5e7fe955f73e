"""For the tests of graphfeed.load: a user's Dataset, and what the kernel says about who holds what."""

import os
import sys
import textwrap
from pathlib import Path

import psutil
import torch
from torch.utils.data import Dataset

from .servers import ROOT, run


class Doubled(Dataset):
    """It changes its samples in place, as augmentation does, and tells which memory its process reads."""

    def __init__(self, graphs):
        self.graphs = graphs

    def __len__(self):
        return len(self.graphs)

    def __getitem__(self, index):
        graph = self.graphs[index]
        graph["x"] *= 2
        return graph, stores_mapped()


class Rows(Dataset):
    def __init__(self, tensor):
        self.tensor = tensor

    def __len__(self):
        return len(self.tensor)

    def __getitem__(self, index):
        return self.tensor[index].clone(), file_behind(self.tensor)


def _mappings(pid="self"):
    """Each one's addresses, inode and name."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split()
        yield range(*(int(end, 16) for end in span.split("-"))), int(inode), " ".join(name)


def stores_mapped(pid="self"):
    return sorted({inode for _, inode, name in _mappings(pid) if "memfd:graphfeed-store" in name})


def file_behind(tensor: torch.Tensor):
    return next(inode for span, inode, _ in _mappings() if tensor.data_ptr() in span)


def servers_of(path):
    """The running ones that were asked to load it."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if "serve" in (words := process.info["cmdline"] or []) and str(path) in " ".join(words)
    ]


def script(text, *arguments):
    """The words of a command that runs it as a notebook would: from no file."""
    start = f"import sys; sys.path.append({os.fspath(ROOT / 'tests')!r})\nimport torch, graphfeed\n"
    return [sys.executable, "-c", start + textwrap.dedent(text), *map(str, arguments)]


def output_of(text, *arguments, **options):
    return run(*script(text, *arguments), **options).stdout.strip()
