"""Slow work on a thread of its own, so that it holds up no other client."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")
HEARTBEAT_SECONDS = 0.2


def start(work: Callable[[], T]) -> "futures.Future[T]":
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="graphfeed-work").start()
    return future


def finished(value: T) -> "futures.Future[T]":
    future: futures.Future[T] = futures.Future()
    future.set_result(value)
    return future


def wait(future: "futures.Future[T]", heartbeat: Callable[[], None]) -> T:
    while not future.done() and not futures.wait([future], HEARTBEAT_SECONDS).done:
        heartbeat()
    return future.result()
