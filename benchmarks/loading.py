"""Time to ready, and memory, beside torch.load."""

import contextlib
import statistics
from collections import defaultdict
from pathlib import Path

from . import report
from .probes import probe
from .server import Server, pack_of, peak_memory, proportional_memory
from .workloads import MOLECULES

_MB = "{:,.0f} MB"
_THEIRS = "`torch.load`"
_ROUNDS = 3  # few, because torch.load takes a minute


def run() -> None:
    path, tensor_bytes = MOLECULES.file(), MOLECULES.flat().nbytes
    pack = pack_of(path)
    with Server(path):  # numba compiles once, on the first start after an install
        pass
    starts = {"`.pt`": ([path], 15), "pack": ([pack], 20), "pack, `--mmap`": ([pack, "--mmap"], 20)}
    seconds, memory = defaultdict(list), {}
    for _ in range(_ROUNDS):
        with probe("torch_load", path) as loader:
            theirs = loader.answer()
            seconds[_THEIRS].append(theirs["seconds"])
            memory[_THEIRS] = _memory_cells(loader.pid)
        for label, (arguments, _target) in starts.items():
            with Server(*arguments) as server:
                seconds[label].append(server.ready_seconds)
                memory[label] = _memory_cells(server.process.pid)
    sooner = {label: report.ratio(seconds[_THEIRS], seconds[label], target) for label, (_, target) in starts.items()}
    rows = [
        [label, f"{statistics.median(each):.1f} s", sooner.get(label, ""), *memory[label]]
        for label, each in seconds.items()
    ]
    title = f"Loading {MOLECULES.count:,} molecules, {report.megabytes(tensor_bytes)} of tensors (target)"
    report.table(title, ["Source", "Ready after", "Sooner", "PSS", "Peak"], rows)
    _ranks(path, theirs["added"])


def _memory_cells(pid: int) -> list[str]:
    return [report.megabytes(size(pid)) for size in (proportional_memory, peak_memory)]


def _ranks(path: Path, copy_bytes: int) -> None:
    rows = []
    with Server(path) as server:
        for world_size in (1, 2, 4, 8):
            with contextlib.ExitStack() as stack:
                ranks = [stack.enter_context(probe("rank", server.address, n, world_size)) for n in range(world_size)]
                added = [each.answer()["added"] for each in ranks]
                in_ranks = sum(proportional_memory(each.pid) for each in ranks)
                total = in_ranks + proportional_memory(server.process.pid)
            copies = in_ranks - sum(added) + world_size * copy_bytes
            cells = [report.megabytes(total), report.megabytes(copies), f"{copies / total:.1f}x"]
            rows.append([world_size, *cells, report.at_most(max(added) / 1e6, 64, _MB)])
    header = ["Ranks", "Server and ranks", "A copy per rank (computed)", "Less by", "A rank adds to `import torch`"]
    report.table("Total memory, PSS (target)", header, rows)
