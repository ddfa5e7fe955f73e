"""This tree beside an earlier commit. Each round measures both, and they take turns to go first."""

import contextlib
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil

from . import formats, report
from .server import peak_memory
from .sides import ROOT, Side
from .workloads import ALL_WORKLOADS, FOLDER, MOLECULES, MOLECULES_128

ROUNDS = 4
_RATES_IN_A_ROUND = 2
_WARM_UP, _SAMPLES, _PAIRS = 300, 40_000, 10_000


@dataclass(frozen=True)
class Row:
    source: Callable[[int], object]  # of so many samples, unless it is a workload
    is_packed: bool = False  # by each side for itself
    flags: tuple[str, ...] = ()
    options: dict[str, object] = field(default_factory=dict)  # of the dataset
    samples: int = _SAMPLES


def _file(name: str) -> Callable[..., str]:
    return partial(formats.source, name)


_SMALL = {"batch_size": MOLECULES_128.batch_size}
BATCH_ROWS = {
    **{
        name: Row(lambda _, of=each: of.file(), options={"batch_size": each.batch_size})
        for name, each in ALL_WORKLOADS.items()
    },
    "molecules-2M": Row(lambda _: MOLECULES.times(2_000_000).file(), options={"batch_size": MOLECULES.batch_size}),
    "tokens": Row(_file("tokens.pt"), flags=("--rule", "labels=pad:-100"), options=_SMALL),
    "edges-in-rows": Row(_file("edges_in_rows.pt"), options={"batch_size": MOLECULES.batch_size}),
    "grpc": Row(_file("dicts.pt"), options=_SMALL | {"transport": "grpc"}),
    "mmap": Row(_file("dicts.pt"), is_packed=True, flags=("--mmap",), options=_SMALL),
}
# The rate to reach beside a commit. Every other row of batches must be no slower.
TARGETS = {"1378f15": {"molecules": 1.2, "ogb": 1.3}}
LOAD_ROWS = {
    "pt": Row(_file("dicts.pt")),
    "pyg": Row(_file("data.pt")),
    "in-memory": Row(_file("collated.pt")),
    "jsonl-ints": Row(_file("lines.jsonl")),
    "jsonl-floats": Row(_file("floats.jsonl")),
    "json-array": Row(_file("array.json")),
    "npz": Row(_file("columns.npz"), samples=10 * _SAMPLES),
    "tu": Row(_file("tu")),
    "python": Row(_file("pairs.py"), samples=_PAIRS),
    "pack": Row(_file("dicts.pt"), is_packed=True),
}
ROWS = (*BATCH_ROWS, *LOAD_ROWS)
# The large row takes minutes and 6 GB of disk, so it runs only when it is named.
GROUPS = {"batches": tuple(row for row in BATCH_ROWS if row != "molecules-2M"), "loads": tuple(LOAD_ROWS)}


def run(commit: str, chosen: Sequence[str], rounds: int) -> None:
    names = [row for name in chosen or GROUPS for row in GROUPS.get(name, [name])]
    sides = (Side.of_commit(commit), Side("this tree", ROOT))
    print(f"Each cell has {sides[0].name}, then this tree, then their ratio in a round: its median, least and most.")
    with tempfile.TemporaryDirectory(dir=FOLDER) as packs:
        comparison = _Comparison(sides, rounds, Path(packs))
        if rows := [name for name in names if name in BATCH_ROWS]:
            report.table("Batches per second (more is better; target)", ["Row", "Rate"], comparison.batches(rows))
        if rows := [name for name in names if name in LOAD_ROWS]:
            header = ["Row", "Ready after, s", "Peak, MB", "Serving RSS, MB", "Store, MB"]
            report.table("Loads (less is better)", header, [comparison.load(name) for name in rows])


class _Comparison:
    def __init__(self, sides: tuple[Side, Side], rounds: int, packs: Path) -> None:
        self._sides, self._rounds, self._packs = sides, rounds, packs

    def batches(self, names: list[str]) -> list[list[str]]:
        with contextlib.ExitStack() as stack:
            trainers = {side: stack.enter_context(side.trainer()) for side in self._sides}
            return [[name, self._rates(name, trainers)] for name in names]

    def load(self, name: str) -> list[str]:
        print(f"({name})", file=sys.stderr, flush=True)
        row, found = LOAD_ROWS[name], defaultdict(list)
        for side in self._sides:
            with side.serving(*self._arguments(side, row, _WARM_UP)):  # numba compiles what this format needs
                pass
        arguments = {side: self._arguments(side, row, row.samples) for side in self._sides}
        for side in self._turns(self._rounds):
            with side.serving(*arguments[side]) as server:
                status = json.loads(side.command("status", "--json", "--address", server.address, "--wait", 60))
                store = sum(int(dataset["bytes"]) for dataset in status["datasets"])
                sizes = peak_memory(server.pid), psutil.Process(server.pid).memory_info().rss, store
                found[side].append([server.ready_seconds, *(size / 1e6 for size in sizes)])
        columns = zip(*(zip(*found[side]) for side in self._sides))
        return [name, *(_cell(*pair, form) for pair, form in zip(columns, (".2f", ",.0f", ",.0f", ",.1f")))]

    def _rates(self, name: str, trainers: dict[Side, Callable[..., float]]) -> str:
        print(f"({name})", file=sys.stderr, flush=True)
        row, rates = BATCH_ROWS[name], defaultdict(list)
        arguments = {side: self._arguments(side, row, row.samples) for side in self._sides}
        # New servers now and then, because where a store happens to lie in memory moves its speed.
        for done in range(0, self._rounds, 2):
            with contextlib.ExitStack() as stack:
                order = self._sides[:: -1 if done % 4 else 1]
                servers = {side: stack.enter_context(side.serving(*arguments[side])) for side in order}
                for side in self._turns(min(2, self._rounds - done) * _RATES_IN_A_ROUND):
                    rates[side].append(trainers[side](address=servers[side].address, **row.options))
        earlier, ours = self._sides
        target = TARGETS.get(earlier.name[:7], {}).get(name, 1.0)
        return _cell(rates[earlier], rates[ours], ",.0f", target)

    def _turns(self, rounds: int) -> Iterator[Side]:
        for number in range(rounds):
            yield from self._sides[:: -1 if number % 2 else 1]

    def _arguments(self, side: Side, row: Row, samples: int) -> list[object]:
        source = row.source(samples)
        if row.is_packed:
            pack = self._packs / f"{self._sides.index(side)}_{Path(str(source)).stem}_{samples}"
            if not pack.exists():
                side.command("pack", source, pack)
            source = pack
        return [source, *row.flags]


def _cell(earlier: Sequence[float], ours: Sequence[float], form: str, target: float | None = None) -> str:
    values = " → ".join(format(statistics.median(each), form) for each in (earlier, ours))
    return f"{values}, {report.ratio(ours, earlier, target, '{:.2f}x')}"
