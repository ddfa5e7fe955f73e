"""ASE's .traj files. Its reader for the old ones, which are pickles, is never used."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...progress import Progress
from ..extras import library
from ..samples import Sink
from .structure import add_structures, reading, sample_of


def is_trajectory(head: bytes) -> bool:
    return head.startswith((b"- of UlmASE-Trajectory", b"AFFormatASE-Trajectory"))


def read_trajectory(path: Path, sink: Sink, progress: Progress) -> None:
    add_structures(sink, _samples(path, progress))


def _samples(path: Path, progress: Progress) -> Iterator[Any]:
    trajectory, size = library("ase.io.trajectory", "ase"), path.stat().st_size
    with path.open("rb") as file:
        with reading("its header"):
            frames = trajectory.TrajectoryReader(file)
        for at in range(count := len(frames)):
            with reading(f"frame {at}"):
                sample = sample_of(frames[at])
            progress.read(size * (at + 1) // count - size * at // count)
            yield sample
