"""Runs a reader in a fork. HDF5 and LMDB believe their files, so one changed byte can crash or hang them."""

import contextlib
import faulthandler
import gc
import mmap
import os
import pickle
import resource
import signal
import time
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NoReturn, cast

import numpy as np

from graphfeed_common.deaths import cause_of

from ..progress import Progress
from .format import Reader
from .layouts import Layout, add_parts
from .samples import Sink, TensorArray, damaged

PATIENCE_SECONDS = 4.0  # of CPU time within one call of the library, so a slow disk does not count
_SLOWEST_BYTES_PER_SECOND = 5e6
_PLACE_BYTES = 256
_LEARNT = ("sample_keys", "files_read", "row_counts", "is_single")  # of a Layout, which lasts from file to file
_OWN = SimpleNamespace(place=bytearray(_PLACE_BYTES), seconds=0.0)  # in the fork


def read_apart(read: Reader, path: Path, sink: Sink, progress: Progress, part: str | None = None) -> None:
    for samples in chunks_from(read, path, sink, progress, part):
        sink.add(samples)


def chunks_from(read: Reader, path: Path, sink: Sink, progress: Progress, part: str | None = None) -> Iterator[Any]:
    """What `read` adds to its sink."""
    layout, parts, kept = Layout.of(sink), [], KEPT_FORK.get(None)
    request = read, path, part, sink.many_files, {name: getattr(layout, name) for name in _LEARNT}
    with contextlib.nullcontext(kept) if kept else contextlib.closing(Fork()) as fork:
        for kind, value, bytes_read in fork.replies(request):
            progress.read(bytes_read)
            if kind == "add":
                yield value
            elif kind == "warn":
                sink.warn(value)
            elif kind == "parts":
                parts = value
            elif kind == "end":
                vars(layout).update(value[0])
                if value[1]:
                    raise value[1]
    if parts:
        add_parts({name: partial(read_apart, read, path, progress=progress, part=name) for name in parts}, sink)


def note_place(place: str) -> None:
    """For the message, should the library not return."""
    _OWN.place[:] = place.encode(errors="replace")[-_PLACE_BYTES:].ljust(_PLACE_BYTES)


def allow_time_for(count: int) -> None:
    """Before a call that reads so many bytes."""
    if (seconds := count // _SLOWEST_BYTES_PER_SECOND) != _OWN.seconds:
        _OWN.seconds = seconds
        _put_off_the_end()


class Fork:
    """It is made when it is first needed."""

    def __init__(self) -> None:
        self._pid = 0

    def replies(self, request: tuple[Any, ...]) -> Iterator[tuple[str, Any, int]]:
        if not self._pid:
            self._start()
        reply = "", None, 0
        try:
            self._place[:] = b" " * _PLACE_BYTES
            pickle.dump(request, self._requests)
            while reply[0] != "end":
                yield (reply := pickle.load(self._replies))
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            place, code = self._place[:].decode(errors="replace").strip(), self.close()
            if code == -signal.SIGKILL:
                raise MemoryError from None
            what = "does not return" if code == -signal.SIGPROF else cause_of(code, None)
            raise damaged(f"its library {what}{f' at {place}' * bool(place)}") from None
        finally:
            if reply[0] != "end":
                self.close()

    def close(self) -> int | None:
        """Its exit code."""
        pid, self._pid = self._pid, 0
        if not pid:
            return None
        self._requests.close()
        self._replies.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return None

    def _start(self) -> None:
        self._place, (theirs_in, ours_out), (ours_in, theirs_out) = mmap.mmap(-1, _PLACE_BYTES), os.pipe(), os.pipe()
        self._requests, self._replies = open(ours_out, "wb", buffering=0), open(ours_in, "rb")  # noqa: SIM115
        with open(theirs_in, "rb") as requests, open(theirs_out, "wb") as replies:
            if not (pid := os.fork()):
                self._serve(requests, replies)
        self._pid = pid

    def _serve(self, requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
        try:
            self._requests.close()
            self._replies.close()
            gc.freeze()  # the parent's garbage is not ours to finalise
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
            # Python's handler runs only between two calls, and SIGPROF ends us unless that has put it off.
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.signal(signal.SIGVTALRM, _put_off_the_end)
            signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE_SECONDS / 20, PATIENCE_SECONDS / 20)
            _OWN.place = self._place
            while True:
                _Relay(replies).run(*pickle.load(requests))
        finally:
            os._exit(1)


KEPT_FORK: ContextVar[Fork] = ContextVar("KEPT_FORK")  # for all the files of a source


def _put_off_the_end(*_: Any) -> None:
    signal.setitimer(signal.ITIMER_PROF, PATIENCE_SECONDS + _OWN.seconds)


class _Relay(Progress):
    """In the fork, it passes on all that a reader does."""

    def __init__(self, replies: IO[bytes]) -> None:
        super().__init__()
        self._replies, self._sent_at = replies, time.monotonic()

    def run(self, read: Reader, path: Path, part: str | None, many_files: bool, learnt: dict[str, Any]) -> None:
        sink = SimpleNamespace(many_files=many_files, add=partial(self._send, "add"), warn=partial(self._send, "warn"))
        layout, error = Layout(cast(Sink, sink), **learnt), None
        layout.on_parts = lambda readers: self._send("parts", list(readers)) if part is None else readers[part](layout)
        _put_off_the_end()
        try:
            read(path, layout, self)
        except Exception as caught:
            error = caught
        self._send("end", ({name: getattr(layout, name) for name in _LEARNT}, error))

    def tick(self) -> None:
        if time.monotonic() - self._sent_at > 0.5:
            self._send("tick", None)

    def _send(self, kind: str, value: Any) -> None:
        _Pickler(self._replies, 5).dump((kind, value, self.bytes_read))
        self._replies.flush()
        self.bytes_read, self._sent_at = 0, time.monotonic()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """numpy would copy a subclass's bytes twice on each side."""
        if type(value) is TensorArray and value.flags.c_contiguous and value.flags.writeable:
            return TensorArray, (
                value.shape,
                value.dtype.str,
                pickle.PickleBuffer(value.reshape(-1).view(np.uint8).data),
            )
        return NotImplemented
