"""What --workers, --cache and --keep save, on a preprocess that keeps a core busy."""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from . import report
from .server import DATA_SERVER, Server
from .workloads import FOLDER, MOLECULES

_ROUNDS, _COUNT = 3, 10_000
_FEATURES = """
def featurise(graph):
    graph["work"] = sum(number * number for number in range(40_000))
    return graph
"""
_RERUN = """
import sys, time, graphfeed
from graphfeed import RemoteGraphDataset
started = time.perf_counter()
graphfeed.launch(sys.argv[1], preprocess=sys.argv[2], cache=sys.argv[3], keep="5m")
next(iter(RemoteGraphDataset(batch_size=128, shuffle=True, device="cpu")))
print(time.perf_counter() - started, graphfeed.launch(sys.argv[1], preprocess=sys.argv[2]).address)
"""


def run() -> None:
    path, seconds = MOLECULES.times(_COUNT).file(), defaultdict(list)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        Path(folder, "features.py").write_text(_FEATURES)
        function, pack = f"{folder}/features.py:featurise", f"{folder}/pack"
        source = [path, "--preprocess", function]
        _command("pack", *source, pack, "--workers=2", "--cache", folder)
        starts = {
            "`--workers 1`": [*source, "--workers=1"],
            "`--workers 2`": [*source, "--workers=2"],
            "A pack": [pack],
            "`--cache`, a rerun": [*source, "--cache", folder],
        }
        for _ in range(_ROUNDS):
            for label, arguments in starts.items():
                with Server(*arguments) as server:
                    seconds[label].append(server.ready_seconds)
        rerun = [sys.executable, "-c", _RERUN, path, function, folder]
        answers = [subprocess.check_output(rerun, stderr=subprocess.DEVNULL).split() for _ in range(_ROUNDS + 1)]
        _command("stop", "--address", answers[0][1].decode())
    one, two, packed, cached = seconds.values()
    kept = statistics.median(float(each[0]) for each in answers[1:])
    later = statistics.median(each - other for each, other in zip(cached, packed))
    verdicts = [
        "",
        f"{report.ratio(one, two, 1.7, '{:.2f}x')} sooner",
        "",
        f"{report.at_most(later, 0.5, '{:+.2f} s')}",
    ]
    rows = [[label, f"{statistics.median(each):.1f} s", text] for (label, each), text in zip(seconds.items(), verdicts)]
    rows.append(["`--keep`, from the imports to the first batch", report.at_most(kept, 0.5, "{:.2f} s"), ""])
    report.table(
        f"Starting sooner, on {_COUNT:,} molecules (target)", ["Start", "Ready after", "Beside the row above"], rows
    )


def _command(*arguments: object) -> None:
    subprocess.run([*DATA_SERVER, *map(str, arguments)], check=True, capture_output=True)
