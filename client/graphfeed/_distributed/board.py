"""A notice board for the ranks of one attempt at a job, on the process group's key-value store.

A collective would hang where only some ranks iterate. Here each rank posts, and looks, by itself. It uses only the
store's `add`, `set` and `get`, because `compare_set` crashes the process before torch 2.4.

Each method raises RuntimeError once the store has ended, as it does with rank 0.
"""

import os
import time
import uuid
from itertools import count

import torch.distributed as dist

from graphfeed_common.assumptions import GROUP_STORE

from .ranks import from_process_group

_THIS_RUN = uuid.uuid4().hex  # a pid alone comes again in a restarted container


def have_store() -> bool:
    """The MPI backend meets without one."""
    return (from_process_group() or (0, 1))[1] > 1 and dist.get_backend() != "mpi"


class Board:
    """Short-lived: it holds the store, and later ranks may have moved on to a new attempt's board."""

    def __init__(self) -> None:
        GROUP_STORE.require_names()
        self._store = dist.distributed_c10d._get_default_store()
        self._attempt = next(filter(self._take_seat, count()))

    def post(self, topic: str, text: str) -> None:
        self._store.set(self._key(topic), text)
        self._store.add(self._key(f"{topic}/posts"), 1)

    def read(self, topic: str) -> str | None:
        is_posted = self._store.add(self._key(f"{topic}/posts"), 0)  # `get` would wait
        return self._store.get(self._key(topic)).decode() if is_posted else None

    def post_if_first(self, topic: str, text: str) -> str:
        """Returns what the first has posted."""
        if self._store.add(self._key(f"{topic}/claims"), 1) == 1:
            self.post(topic, text)
        return self._store.get(self._key(topic)).decode()

    def meet(self, topic: str, seconds: float) -> None:
        """On this rank's first visit, waits so long for all the others."""
        if self._store.add(self._key(f"{topic}/rank{dist.get_rank()}"), 1) > 1:
            return
        key, deadline = self._key(f"{topic}/arrived"), time.monotonic() + seconds
        arrived = self._store.add(key, 1)
        while arrived < dist.get_world_size() and time.monotonic() < deadline:
            time.sleep(0.005)
            arrived = self._store.add(key, 0)

    def _key(self, topic: str) -> str:
        return f"graphfeed/{self._attempt}/{topic}"

    def _take_seat(self, attempt: int) -> bool:
        """An elastic job may keep its store across restarts, and each node counts only its own restarts.

        So a process that finds another in its rank's seat opens the next attempt's board, and the rest follow.
        """
        add, seat = self._store.add, f"graphfeed/{attempt}/seat{dist.get_rank()}"
        if add(f"graphfeed/{attempt}/closed", 0):
            return False
        if add(f"{seat}/{_THIS_RUN}/{os.getpid()}", 1) == 1 and add(seat, 1) > 1:
            add(f"graphfeed/{attempt}/closed", 1)
            return False
        return True
