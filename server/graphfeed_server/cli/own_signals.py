"""Signal handlers that a source's forked workers do not inherit.

Python drops a signal that reaches a new fork before its first instruction, if it has a handler for it. A
`multiprocessing.Pool` ends its workers with SIGTERM, and would then wait for ever for one that started late.
"""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

_handlers: dict[int, Callable[[int, Any], Any]] = {}
_forking = threading.local()


def handle(number: int, handler: Callable[[int, Any], Any]) -> None:
    _handlers[number] = handler
    signal.signal(number, handler)


def _hold_back() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _handlers)


def _let_through() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _give_up_handlers() -> None:
    for number, handler in _handlers.items():
        if signal.getsignal(number) is handler:
            signal.signal(number, signal.SIG_DFL)
    _let_through()


os.register_at_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_give_up_handlers)
