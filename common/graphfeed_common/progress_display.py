"""A load's progress: a bar on a terminal, and otherwise a plain line now and then."""

import sys
import time
from typing import Any

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.text import printable

_LINE_SECONDS = 10
_UNITS = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))


def progress_text(progress: pb.LoadProgress) -> str:
    share = f"{_share(progress):.0%} read, " if progress.bytes_total or progress.samples_total else ""
    return f"{_activity(progress)}: {share}{_pace(progress)}"


def duration_text(seconds: float) -> str:
    unit, size = next(each for each in _UNITS if seconds >= 2 * each[1] or each[1] == 1)
    return f"{seconds / size:.0f} {unit}"


def _share(progress: pb.LoadProgress) -> float:
    if progress.samples_total:
        return min(progress.samples / progress.samples_total, 1)
    return min(progress.bytes_read / progress.bytes_total, 1) if progress.bytes_total else 0


def _pace(progress: pb.LoadProgress) -> str:
    text, seconds, share = f"{progress.samples:,} samples", progress.seconds, _share(progress)
    if seconds < 1 or not progress.samples:
        return text
    rate = progress.samples / seconds
    left = f", about {duration_text(seconds * (1 - share) / share)} left" if 0 < share < 1 else ""
    return f"{text}, {rate:,.{0 if rate >= 10 else 1}f} a second{left}"


def _activity(progress: pb.LoadProgress) -> str:
    return printable(f"{progress.stage} {progress.dataset}")


class ProgressDisplay:
    def __init__(self) -> None:
        self._bar: Any = None
        self._dataset = ""
        self._last_line = time.monotonic()

    def show(self, progress: pb.LoadProgress) -> None:
        if not progress.dataset:
            return
        if not sys.stderr.isatty():
            if time.monotonic() - self._last_line >= _LINE_SECONDS:
                self._last_line = time.monotonic()
                print(f"graphfeed: {progress_text(progress)}", file=sys.stderr, flush=True)
            return
        if self._bar is None or progress.dataset != self._dataset:
            from tqdm import tqdm

            self.close()
            self._dataset = progress.dataset
            self._bar = tqdm(total=1, bar_format="{desc} {percentage:3.0f}%|{bar}|{postfix}", leave=False)
        self._bar.n = _share(progress)
        self._bar.set_description(_activity(progress), refresh=False)
        self._bar.set_postfix_str(_pace(progress))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
