"""--workers: forked processes that each do one task at a time, and whose results come back in order."""

import contextlib
import fcntl
import io
import mmap
import os
import pickle
import signal
import stat
import sys
import time
from collections import deque, namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, cast

import numpy as np

from graphfeed_common.deaths import OomWatch, cause_of
from graphfeed_common.sample_types import Graph, saved_class_of, standing_for
from graphfeed_protos.errors import GraphFeedError, LoadError

from ...watch_inputs import complete_records

_NO_WAY_BACK = "a sample cannot pass between the server and a worker"
_WAY_OUT = "Leave out the object that cannot be pickled, or leave out --workers."
_AHEAD = 4  # finished tasks for each worker, that may wait behind a slow one


@dataclass
class Task:
    about: Any  # for whoever gave it
    result: Any = None
    error: BaseException | None = None
    is_done: bool = False
    worker: int = 0
    seconds: float = 0
    size: int = 0  # of its result, in bytes


class WorkerDied(Exception):
    def __init__(self, cause: str, mark: int) -> None:
        self.cause, self.mark = cause, mark


class Workers:
    def __init__(self, count: int, work: Callable[[Any], Any]) -> None:
        self.count, self._work = count, work
        self.last_worker = self._own = 0  # that was given a task; and in a worker, its own number
        self._marks = np.frombuffer(mmap.mmap(-1, 8 * count), np.int64)
        self._pids: dict[int, int] = {}
        self._pipes: list[Connection] = []
        self._busy: dict[int, Task] = {}
        self._tasks: deque[Task] = deque()
        self._oom = OomWatch("self")

    def start(self) -> None:
        """They inherit all that this process has now."""
        try:
            for worker in range(self.count):
                self._own = worker
                self._fork()
        except BaseException:
            self.close()
            raise

    def mark(self, number: int) -> None:
        """In a worker: what it is at, in case it dies."""
        self._marks[self._own] = number

    def give(self, payload: Any, about: Any, *, not_to: int = -1) -> Iterator[Task]:
        """Yields the tasks that are done by then."""
        while True:
            self._collect(0)
            idle = [each for each in range(self.count) if each not in self._busy and each != not_to]
            if idle and len(self._tasks) < (_AHEAD + 1) * self.count:
                break
            if self._tasks and self._tasks[0].is_done:
                yield self._tasks.popleft()
            else:
                self._collect(None)
        self._tasks.append(task := Task(about, worker=idle[0]))
        self._busy[task.worker], self._marks[task.worker] = task, -1
        with contextlib.suppress(OSError):  # its end shows when it is asked
            self._pipes[task.worker].send_bytes(dumps(payload))
        self.last_worker = task.worker
        while self._tasks and self._tasks[0].is_done:
            yield self._tasks.popleft()

    def rest(self) -> Iterator[Task]:
        while self._tasks:
            while not self._tasks[0].is_done:
                self._collect(None)
            yield self._tasks.popleft()

    def close(self) -> None:
        """An idle worker leaves by itself, and so flushes what it has printed."""
        for worker in self._busy.keys() & self._pids.keys():
            os.kill(self._pids[worker], signal.SIGKILL)
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                pipe.send_bytes(b"")
            pipe.close()
        while self._pids:
            self._reap(next(iter(self._pids)))
        self._tasks.clear()

    def _collect(self, timeout: float | None) -> None:
        for pipe in wait([self._pipes[worker] for worker in self._busy], timeout):
            task = self._busy.pop(worker := self._pipes.index(cast(Connection, pipe)))
            task.is_done = True
            try:
                data = self._pipes[worker].recv_bytes()
            except (EOFError, OSError):
                task.error = WorkerDied(cause_of(self._reap(worker), self._oom), int(self._marks[worker]))
                continue
            task.size = len(data)
            task.result, task.error, task.seconds = pickle.loads(data)

    def _reap(self, worker: int) -> int | None:
        with contextlib.suppress(KeyError, ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self._pids.pop(worker), 0)[1])
        return None

    def _fork(self) -> None:
        ours, theirs = Pipe()
        self._pipes.append(ours)
        _flush()
        with theirs:
            if not (pid := os.fork()):
                self._serve(theirs)
        self._pids[self._own] = pid

    def _serve(self, pipe: Connection) -> NoReturn:
        try:
            for inherited in self._pipes:
                inherited.close()
            _settle_in()
            while data := pipe.recv_bytes():
                started = time.monotonic()
                try:
                    reply = dumps((self._work(pickle.loads(data)), None, time.monotonic() - started))
                except (GraphFeedError, MemoryError) as error:
                    reply = dumps((None, error, 0))
                except Exception as error:
                    reply = dumps((None, LoadError(f"{_NO_WAY_BACK} ({error}).\n{_WAY_OUT}"), 0))
                _flush()
                pipe.send_bytes(reply)
            complete_records()
            os._exit(0)
        finally:
            os._exit(1)


def _settle_in() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its threads have not come along, and it would wait for them
    # A fork shares each open file's position, so one worker's seek would move another's read.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            is_read = descriptor > 2 and flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_APPEND
            if is_read and stat.S_ISREG(os.fstat(descriptor).st_mode):
                own = os.open(f"/proc/self/fd/{descriptor}", flags & os.O_ACCMODE)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def dumps(value: Any) -> bytes:
    _Pickler(file := io.BytesIO(), 4).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """For classes that no module has, and for tensors, which torch pickles slowly and with their whole storage."""
        if isinstance(value, type):
            if getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value:
                return NotImplemented
            if issubclass(value, tuple) and hasattr(value, "_fields"):
                return _named_tuple, (value.__name__, value._fields, saved_class_of(value))
            if "saved_class" in vars(value):
                return standing_for, (value.__base__, saved_class_of(value))
        elif isinstance(value, Graph):  # without the object that it was made from
            return type(value), (), None, None, iter(value.items())
        elif (torch := sys.modules.get("torch")) and type(value) is torch.Tensor and value.layout == torch.strided:
            from graphfeed_common.tensors import to_array, to_tensor

            with contextlib.suppress(TypeError, RuntimeError):
                return to_tensor, (to_array(value),)
        return NotImplemented


@cache
def _named_tuple(name: str, fields: tuple[str, ...], saved_class: str) -> type:
    kind = cast(Any, namedtuple)(name, fields)
    kind.saved_class = saved_class
    return kind
