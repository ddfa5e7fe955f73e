import argparse
import os
import platform
import sys
import time
import warnings
from pathlib import Path

import torch

from . import corners, formats, loading, scale, throughput, training
from .workloads import FOLDER

SECTIONS = ("throughput", "loading", "formats", "scale", "gil", "planning", "corners", "training", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=f"Its files are kept in {FOLDER}.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--chart", metavar="PATH", help="draw the throughput chart there")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    runs = {
        "throughput": lambda: throughput.run(arguments.chart),
        "loading": loading.run,
        "formats": formats.run,
        "scale": scale.run_sizes,
        "gil": scale.run_gil,
        "planning": scale.run_planning,
        "corners": corners.run,
        "training": training.run_end_to_end,
        "gpu": training.run_gpu,
    }
    torch.set_num_threads(1)  # as torchrun sets it
    warnings.filterwarnings("ignore", "The given (NumPy array|buffer) is not writable")
    FOLDER.mkdir(parents=True, exist_ok=True)
    models = [
        line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    ]
    processor = models[0] if models else platform.machine()
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    print(f"{len(os.sched_getaffinity(0))} cores of {processor}; {versions}")
    for section in arguments.sections or SECTIONS:
        started = time.monotonic()
        runs[section]()
        print(f"({section} took {time.monotonic() - started:.0f} s)", file=sys.stderr, flush=True)


main()
