"""One gRPC call, on threads of its own.

The trainer's thread never runs gRPC's Python code, and takes no lock that it shares with these threads. A Ctrl-C can
strike just after `threading.Condition` has taken its lock, and leave it taken; closing the call would then wait for
ever. A `SimpleQueue` is written in C, so nothing can strike inside it.
"""

import atexit
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from graphfeed_common import grpc_client, interrupts, ring_client
from graphfeed_common.address import Address
from graphfeed_common.deadline import Deadline

HEARTBEAT = object()  # in place of an item: the server is alive
_ITEMS_AHEAD = 2
_CLOSING_SECONDS = 1.0
_open: set["_Threads"] = set()
_inherited: list["_Threads"] = []  # even freeing what a parent's gRPC made can hang a forked child


class Call:
    """`read` gets a new channel, and gives the items. The call ends with `close`, or with this object."""

    def __init__(self, address: Address, read: Callable[[Any], Iterable[Any]]) -> None:
        self._threads = threads = _Threads(address, read)
        threads.user = weakref.ref(self, threads.stop.put)
        interrupts.start(threads.keeper)
        _open.add(threads)

    def next(self, timeout: float) -> Any:
        threads = self._threads
        threads.deadline = deadline = Deadline(timeout)
        while True:
            try:
                item = threads.items.get(timeout=min(deadline.remaining, interrupts.LONGEST_WAIT))
                break
            except queue.Empty:
                if not deadline.remaining:
                    raise ring_client.explain(threads.address, TimeoutError()) from None
        threads.room.put(None)
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """It does not wait."""
        self._threads.close()


class _Threads:
    """One keeps the channel. The other reads, because gRPC cannot bound the wait for one message."""

    user: "weakref.ref[Call]"

    def __init__(self, address: Address, read: Callable[[Any], Iterable[Any]]) -> None:
        self.address, self.deadline = address, Deadline(0)
        self.items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.room: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.stop: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.is_closed = False
        self.keeper = threading.Thread(target=self._keep_channel, args=(read,), daemon=True, name="graphfeed-grpc")

    def close(self) -> None:
        self.stop.put(None)
        self.is_closed = True

    def _keep_channel(self, read: Callable[[Any], Iterable[Any]]) -> None:
        reader = threading.Thread(target=self._read, args=(read,), daemon=True, name="graphfeed-grpc")
        try:
            with grpc_client.connect(self.address) as self._channel:
                reader.start()
                self.stop.get()
                self.is_closed = True
                self.room.put(None)
            reader.join()
        except Exception as error:  # such as a lack of threads
            self.items.put(error)
            self.stop.get()
        finally:
            self._channel = None
            _open.discard(self)

    def _read(self, read: Callable[[Any], Iterable[Any]]) -> None:
        ahead = 0
        try:
            for item in read(self._channel):
                self.deadline.note_heartbeat()
                if item is not HEARTBEAT:
                    self.items.put(item)
                    if (ahead := ahead + 1) > _ITEMS_AHEAD:
                        self.room.get()
                if self.is_closed:
                    break
            self.items.put(ring_client.explain(self.address, ConnectionResetError()))
        except grpc_client.grpc.RpcError as error:
            self.items.put(grpc_client.explain(self.address, error))
        except Exception as error:
            self.items.put(ring_client.explain(self.address, ConnectionResetError()) if self.is_closed else error)


@interrupts.finalizer
def _wait_for_closed_calls() -> None:
    deadline = Deadline(_CLOSING_SECONDS)
    for threads in list(_open):
        if threads.is_closed:
            threads.keeper.join(deadline.remaining)


def _close_all() -> None:
    """Python would otherwise stop these threads wherever they are, perhaps with one of gRPC's locks."""
    for threads in list(_open):
        threads.close()
    _wait_for_closed_calls()


def _forget_parents_calls() -> None:
    _inherited.extend(_open)
    _open.clear()


atexit.register(_close_all)
os.register_at_fork(before=_wait_for_closed_calls, after_in_child=_forget_parents_calls)
