"""A load's progress: a bar on a terminal, and otherwise a plain line now and then."""

import sys
import time
from typing import Any

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.text import printable

_LINE_SECONDS = 10


def progress_text(progress: pb.LoadProgress) -> str:
    share = f"{min(progress.bytes_read / progress.bytes_total, 1):.0%} read, " if progress.bytes_total else ""
    return f"{_activity(progress)}: {share}{progress.samples:,} samples"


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
            self._bar = tqdm(total=progress.bytes_total or None, unit="B", unit_scale=True, leave=False)
        self._bar.n = min(progress.bytes_read, progress.bytes_total)
        self._bar.set_description(_activity(progress), refresh=False)
        self._bar.set_postfix_str(f"{progress.samples:,} samples")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
