"""`serve`: takes the address first, so that clients can watch the load, and gives it back whatever happens."""

import contextlib
import ctypes
import functools
import logging
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass, field
from typing import Any, NoReturn

from graphfeed_common import lease, memory_file
from graphfeed_common.address import Address
from graphfeed_common.load_request import LoadRequest
from graphfeed_protos.errors import GraphFeedError

from .. import memory
from ..load import Loader
from ..progress import Progress
from ..service import sockets
from ..service.core import Core, log
from ..service.grpc_server import GrpcServer
from ..service.holdings import Holdings
from ..service.identities import Identities
from ..service.ring_server import serve_ring_socket
from ..service.streams import Limits
from ..store.mapped_files import raise_descriptor_limit, verify_all
from .inspect import summary
from .show_progress import showing
from .watch_inputs import ignore_users_bytecode, recording

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_TRAINER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)  # a scheduler may send these to every process of a job
_SET_PARENT_DEATH_SIGNAL = 1
_LAST_WORDS_SECONDS = 0.5  # for waiting clients to hear why the load failed


@dataclass
class Serving:
    request: LoadRequest
    address: Address
    limits: Limits
    socket_mode: int
    metrics: str | None
    lease_stem: str | None
    _owned: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _pid: int = field(default_factory=os.getpid)
    _leaving: threading.RLock = field(default_factory=threading.RLock)

    def run(self) -> NoReturn:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s graphfeed: %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        raise_descriptor_limit()
        os.register_at_fork(after_in_child=functools.partial(_become_helper, threading.get_ident()))
        try:
            self._stop_on_signals()
            self._owned.enter_context(sockets.own_address(self.address))
            self._serve()
        except GraphFeedError as error:
            print(error, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            self._exit(1)

    def _stop_on_signals(self) -> None:
        """The handler exits by itself: an exception could be swallowed by the user's code that it interrupts."""

        def stop(_number: int, _frame: Any) -> NoReturn:
            for each in _STOP_SIGNALS:
                signal.signal(each, signal.SIG_IGN)
            self._exit(0)

        for number in _STOP_SIGNALS:
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, stop)
        for number in _TRAINER_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _exit(self, code: int, *, is_abandoned: bool = False) -> NoReturn:
        """From any thread. A normal exit would free the store under threads that are still collating from it."""
        if os.getpid() != self._pid:  # a source's forked worker must leave our sockets alone
            os._exit(1)
        try:
            self._leaving.acquire()
            self._owned.close()
            if self.lease_stem and is_abandoned:
                lease.remove_files(self.lease_stem)
            if not code:
                log.info("stopped")
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)

    def _serve(self) -> NoReturn:
        progress = Progress()
        core = Core(self.limits, progress)
        if self.metrics:
            from ..service.metrics import serve_metrics

            serve_metrics(core, self.metrics)
        with sockets.socket_mode(self.socket_mode):
            listener = sockets.listen(self.address.ring_path)
            grpc_server = GrpcServer(core, self.address)
        threading.Thread(target=serve_ring_socket, args=(core, listener), daemon=True, name="graphfeed-accept").start()
        if self.lease_stem:
            lease.sign(self.lease_stem)
            threading.Thread(target=self._leave_with_last_user, args=(self.lease_stem,), daemon=True).start()
        started = time.monotonic()
        try:
            # A leased server's starter shows the progress, and then our log.
            with contextlib.redirect_stdout(sys.stderr) if self.lease_stem else showing(progress):
                holdings = self._load(core, progress)
            self._stop_on_signals()  # a source may have set its own handlers
            _log_summary(holdings)
            if holdings.datasets:
                core.warm_up(next(iter(holdings.datasets.values())))
            memory.give_back()
            log.info("ready at %s after %.1f s", self.address, time.monotonic() - started)
            grpc_server.report_ready()
            core.serve(holdings)
        except GraphFeedError as error:
            core.failure = str(error)
            if not self.lease_stem:  # a leased server stays until each of its users has read the reason
                time.sleep(_LAST_WORDS_SECONDS if core.is_awaited else 0)
                raise
        while True:
            time.sleep(0.5)  # not for ever: a signal that reaches another thread does not wake this one

    def _load(self, core: Core, progress: Progress) -> Holdings:
        request, record = self.request, ""
        if request.runs_code or request.trust:
            ignore_users_bytecode()
            record = self._inputs_record()
        core.identities = Identities(request, record)
        loader = Loader(request, progress)
        with recording(record) if record else contextlib.nullcontext():
            datasets = loader.load()
        for held in loader.held:
            for note in held.notes:
                log.info("%s: %s", held.source.name, note)
        holdings = Holdings(datasets, loader.held, progress)
        verify_all()
        return holdings

    def _inputs_record(self) -> str:
        """A lease's users read it themselves. Any other server keeps it in memory, and so needs no folder."""
        if self.lease_stem:
            return lease.inputs_file(self.lease_stem)
        with contextlib.suppress(OSError):
            return f"/proc/self/fd/{self._owned.enter_context(memory_file.create('graphfeed-inputs', 0)).fileno()}"
        return ""

    def _leave_with_last_user(self, stem: str) -> None:
        lease.wait_for_last_user(stem)
        self._exit(0, is_abandoned=True)


def _log_summary(holdings: Holdings) -> None:
    for dataset in holdings.datasets.values():
        log.info("\n".join(summary(dataset)))
    for source in () if holdings.datasets else holdings.statuses():
        samples = f"{source.num_samples:,} samples, " if source.num_samples else ""
        place = "mapped from disk" if source.mapped else "of RAM"
        log.info(f"{source.name}: {samples}{memory.size_text(source.bytes)} {place}, for graphfeed.load")


def _become_helper(main_thread: int) -> None:
    """A source's forked worker holds our lock and sockets, so it must not outlive us, even after kill -9."""
    if threading.get_ident() == main_thread:  # the kernel ties it to the thread that forked
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
