import argparse
import os
import platform
import sys
import time
import warnings
from pathlib import Path

import torch

from . import (
    against,
    corners,
    formats,
    loading,
    own_code,
    peer_memory,
    readers,
    sampling,
    scale,
    sizes,
    sooner,
    throughput,
    training,
)
from .workloads import FOLDER

SECTIONS = (
    "throughput",
    "own-code",
    "loading",
    "sizes",
    "peer-memory",
    "formats",
    "readers",
    "sooner",
    "sampling",
    "scale",
    "gil",
    "planning",
    "corners",
    "training",
    "gpu",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=f"Its files are kept in {FOLDER}.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--chart", metavar="PATH", help="draw the throughput chart there")
    rows = (*against.GROUPS, *against.ROWS)
    parser.add_argument(
        "--against", metavar="COMMIT", help=f"compare with that commit. A SECTION is then one of {', '.join(rows)}"
    )
    parser.add_argument(
        "--rounds", type=int, default=against.ROUNDS, metavar="N", help="of --against; by default %(default)s"
    )
    arguments = parser.parse_intermixed_args()
    known = rows if arguments.against else SECTIONS
    if unknown := set(arguments.sections) - set(known):
        parser.error(f"there is no section {unknown.pop()}. Choose from: {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    runs = {
        "throughput": lambda: throughput.run(arguments.chart),
        "own-code": own_code.run,
        "loading": loading.run,
        "sizes": sizes.run,
        "peer-memory": peer_memory.run,
        "formats": formats.run,
        "readers": readers.run,
        "sooner": sooner.run,
        "sampling": sampling.run,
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
    sections = arguments.sections or SECTIONS
    if arguments.against:
        runs["against"] = lambda: against.run(arguments.against, arguments.sections, arguments.rounds)
        sections = ["against"]
    for section in sections:
        started = time.monotonic()
        runs[section]()
        print(f"({section} took {time.monotonic() - started:.0f} s)", file=sys.stderr, flush=True)


main()
