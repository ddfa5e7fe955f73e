"""Keeps a Ctrl-C from being lost or late.

Python raises KeyboardInterrupt only in the main thread, and only between two of its instructions. So a signal that
comes just before a wait, or that another thread takes, lies unseen until that wait ends. And where Python cannot pass
an exception on, as in a finalizer, it prints it and goes on.
"""

import _thread
import contextlib
import functools
import importlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec

P = ParamSpec("P")
LONGEST_WAIT = 0.25  # seconds; a longer wait is cut into such pieces
_RETURN_SECONDS = 0.05


def finalizer(function: Callable[P, object]) -> Callable[P, None]:
    """For `__del__`, a weak reference's callback or a fork's hook: a Ctrl-C during it comes again after it."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            function(*arguments, **keywords)
        except KeyboardInterrupt:
            with contextlib.suppress(RuntimeError):  # the process is ending anyway
                _thread.start_new_thread(_interrupt_soon, ())

    return guarded


def start(thread: threading.Thread) -> None:
    """From another thread: `Thread.start` waits on a `Condition`, whose lock a Ctrl-C can leave in the wrong state."""
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def start_and_tell() -> None:
        try:
            thread.start()
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    _thread.start_new_thread(start_and_tell, ())
    if failure := outcome.get():
        raise failure


def import_whole(name: str) -> Any:
    """On another thread: a compiled package whose import was cut short may fail or abort at each later use."""

    def load() -> None:
        with contextlib.suppress(Exception):  # our own import below raises it
            importlib.import_module(name)

    start(loader := threading.Thread(target=load, name="graphfeed-import"))
    loader.join()
    return importlib.import_module(name)


def _interrupt_soon() -> None:
    time.sleep(_RETURN_SECONDS)
    _thread.interrupt_main()
