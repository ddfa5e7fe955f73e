"""Each reader of another library's format, beside that library handing every sample to Python."""

import gc
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import readers_downloads, readers_materials, readers_tables, report
from .server import Server, peak_memory
from .workloads import FOLDER

CASES = readers_tables.CASES | readers_materials.CASES | readers_downloads.CASES
_COUNT, _FEW = int(os.environ.get("BENCH_SAMPLES", 100_000)), 30


def _source(name: str, write: Callable[[Path, int], Any], count: int) -> Path:
    """Written once."""
    folder = FOLDER / "readers" / f"{''.join(filter(str.isalnum, name))}_{count}"
    if not (note := folder / "source").exists():
        print(f"(writing {folder})", file=sys.stderr, flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        note.write_text(str(write(folder / "data", count)))
    return Path(note.read_text())


def _load(source: Path) -> tuple[float, int, int]:
    with Server(source) as server:
        return server.ready_seconds, peak_memory(server.process.pid), server.store_bytes()


def run() -> None:
    rows = []
    for name, (write, read) in CASES.items():
        few, tenth, whole = (_source(name, write, count) for count in (_FEW, _COUNT // 10, _COUNT))
        read(few), _load(few)  # imports, and numba's first compilation
        start, tenths = _load(few)[0], _load(tenth)[0]
        gc.freeze()  # or each collection would walk all that this process has imported, at the library's cost
        started = time.perf_counter()
        read(whole)
        theirs, (ours, peak, store) = time.perf_counter() - started, _load(whole)
        share = 1 / 3 if name.lower() == "parquet" else 1.3
        ratio = report.at_most((ours - start) / theirs, share, "{:.2f}x")
        most = report.at_most(peak / 1e6, 1.3 * store / 1e6 + 400, "{:,.0f} MB")
        rows.append([name, f"{theirs:.1f} s", f"{ours:.1f} s", f"{start:.1f} s", ratio, f"{ours / tenths:.1f}x", most])
    header = ["Format", "Its library", "Ready after", "Our start-up", "Ratio without that", "x a tenth's time", "Peak"]
    report.table(f"Reading {_COUNT:,} samples (target)", header, rows)
