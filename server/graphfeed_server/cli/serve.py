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

from graphfeed_common import memory_file
from graphfeed_common.address import Address
from graphfeed_common.load_request import LoadRequest
from graphfeed_common.offers import Offer
from graphfeed_common.scheduler import job_tag
from graphfeed_common.source_key import key_of
from graphfeed_common.stems import Stem
from graphfeed_protos.errors import DataChangedError, GraphFeedError

from .. import memory
from ..load import Loader
from ..progress import Progress
from ..readers.python.project_folders import add_project_folders
from ..service import sockets
from ..service.core import Core, log
from ..service.grpc_server import GrpcServer
from ..service.holdings import Holdings
from ..service.identities import Identities
from ..service.ring_server import RingServer
from ..service.streams import Limits
from ..service.tenancy import Tenancy
from ..service.upkeep import keep_up
from ..store.mapped_files import raise_descriptor_limit, verify_all
from ..watch_inputs import ignore_users_bytecode, recording
from . import own_signals
from .inspect import summary
from .show_progress import showing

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
    _tenancy: Tenancy | None = None

    @property
    def _runs_code(self) -> bool:
        return self.request.runs_code or self.request.trust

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
            self._serve(self._owned.enter_context(contextlib.closing(sockets.OwnedAddress(self.address))))
        except GraphFeedError as error:
            print(error, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            self._exit(1)

    def _stop_on_signals(self) -> None:
        """The handler exits by itself: an exception could be swallowed by the user's code that it interrupts."""

        def stop(number: int, _frame: Any) -> NoReturn:
            for each in _STOP_SIGNALS:
                signal.signal(each, signal.SIG_IGN)
            self._exit(128 + number if self.lease_stem else 0)  # a lease's users say why it has ended

        for number in _STOP_SIGNALS:
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                own_signals.handle(number, stop)
        for number in _TRAINER_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _exit(self, code: int, *, is_abandoned: bool = False) -> NoReturn:
        """From any thread. A normal exit would free the store under threads that are still collating from it."""
        if os.getpid() != self._pid:  # a source's forked worker must leave our sockets alone
            os._exit(1)
        try:
            self._leaving.acquire()
            self._owned.close()
            if self._tenancy and is_abandoned:
                self._tenancy.leave()
            if not code:
                log.info("stopped")
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)

    def _listen(self, core: Core, owned: sockets.OwnedAddress) -> GrpcServer:
        def bind(server: RingServer | GrpcServer) -> None:
            with sockets.socket_mode(self.socket_mode):
                server.listen()

        grpc_server = GrpcServer(core, self.address)
        owned.bind(self.address.ring_path, functools.partial(bind, RingServer(core, self.address.ring_path)))
        owned.bind(self.address.path, functools.partial(bind, grpc_server))
        upkeep = (owned, self._tenancy, self._leaving, self._lose_address)
        threading.Thread(target=keep_up, args=upkeep, daemon=True, name="graphfeed-upkeep").start()
        return grpc_server

    def _serve(self, owned: sockets.OwnedAddress) -> NoReturn:
        progress = Progress()
        core = Core(self.limits, progress)
        if self.metrics:
            from ..service.metrics import serve_metrics

            serve_metrics(core, self.metrics)
        tenancy = self._tenancy = Tenancy(Stem(self.lease_stem)) if self.lease_stem else None
        if self._runs_code:
            add_project_folders()
        record = self._inputs_record() if self._runs_code else None
        owned.offer(self._offer(record).text())
        grpc_server = self._listen(core, owned)
        if tenancy:
            leave = self._leave_with_last_user
            threading.Thread(target=leave, args=(tenancy, core), daemon=True, name="graphfeed-users").start()
        started = time.monotonic()
        try:
            # A leased server's starter shows the progress, and then our log.
            with contextlib.redirect_stdout(sys.stderr) if self.lease_stem else showing(progress):
                holdings = self._load(core, progress, "" if record is None else f"/proc/self/fd/{record}")
            self._stop_on_signals()  # a source may have set its own handlers
            _log_summary(holdings)
            if holdings.datasets:
                core.warm_up(next(iter(holdings.datasets.values())))
            memory.give_back()
            if tenancy:
                tenancy.accept({each.name: each.fingerprint for each in holdings.statuses()})
            log.info("ready at %s after %.1f s", self.address, time.monotonic() - started)
            grpc_server.report_ready()
            core.serve(holdings)
        except GraphFeedError as error:
            if tenancy and (tenancy.is_restart or isinstance(error, DataChangedError)):
                raise  # its users decide whether to try again
            core.failure = str(error)
            if not self.lease_stem:  # a leased server stays until each of its users has read the reason
                time.sleep(_LAST_WORDS_SECONDS if core.is_awaited else 0)
                raise
        while True:
            time.sleep(0.5)  # not for ever: a signal that reaches another thread does not wake this one

    def _load(self, core: Core, progress: Progress, record: str) -> Holdings:
        request = self.request
        if self._runs_code:
            ignore_users_bytecode()
        core.identities = Identities(request, record)
        loader = Loader(request, progress, record=record)
        with recording(record) if record else contextlib.nullcontext():
            datasets = loader.load()
        for held in loader.held:
            for note in held.notes:
                log.info("%s: %s", held.source.name, note)
        holdings = Holdings(datasets, loader.held, progress)
        verify_all()
        return holdings

    def _inputs_record(self) -> int | None:
        """A lease's users read it themselves. Any other server keeps it in memory, and so needs no folder."""
        if self._tenancy:
            return self._tenancy.record
        with contextlib.suppress(OSError):
            return self._owned.enter_context(memory_file.create("graphfeed-inputs", 0)).fileno()
        return None

    def _offer(self, record: int | None) -> Offer:
        place = None if record is None else (record, os.fstat(record).st_ino)
        key = key_of(self.request, []) if place or not self._runs_code else ""
        return Offer(key, job_tag(), os.getpid(), os.urandom(8).hex(), self.lease_stem or "", place)

    def _leave_with_last_user(self, tenancy: Tenancy, core: Core) -> None:
        tenancy.wait_for_last_user()
        while not tenancy.stays_unused(lambda: not core.failure):
            tenancy.wait_for_last_user()
        self._exit(0, is_abandoned=True)

    def _lose_address(self) -> None:
        """A lease's users go on with the other server. Those of `serve` may need this one's data, and are connected."""
        if self._tenancy:
            self._exit(0)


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
