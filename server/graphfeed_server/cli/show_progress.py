"""Runs a load with its progress on stderr."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from graphfeed_common.progress_display import ProgressDisplay

from ..progress import Progress


@contextlib.contextmanager
def showing(progress: Progress) -> Iterator[None]:
    """What a user's source prints goes to stderr too, so that stdout stays ours."""
    done = threading.Event()

    def show() -> None:
        with contextlib.closing(ProgressDisplay()) as display:
            while not done.wait(0.1):
                display.show(progress.message())

    thread = threading.Thread(target=show, daemon=True, name="graphfeed-progress")
    thread.start()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        done.set()
        thread.join()
