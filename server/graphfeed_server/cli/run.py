"""`run`: a lease on a server, for as long as a command runs."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from typing import Any

from graphfeed_common.address import Address
from graphfeed_common.launched import named_address, stem_at, variables_with
from graphfeed_common.lease import Lease, lease_key
from graphfeed_common.load_request import LoadRequest
from graphfeed_common.offers import Offer, find_lender

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_STALL_SECONDS = 3600


def run_command(request: LoadRequest, address: Address | None, flags: list[str], command: list[str]) -> int:
    """Returns what a shell would: the command's code, or 128 plus the signal that ended it."""
    if not shutil.which(command[0]):  # before hours of loading
        print(
            f"{command[0]}: there is no such command, or it cannot be run. Check what follows --.",
            file=sys.stderr,
        )
        return 127
    with contextlib.closing(_lease(request, address, flags)) as lease:
        child: subprocess.Popen[bytes] | None = None
        early: list[int] = []

        def pass_on(number: int, _frame: Any) -> None:
            if child is None:
                early.append(number)
            elif number not in _FROM_THE_KEYBOARD or not _is_in_the_foreground():
                child.send_signal(number)

        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, pass_on)
        environment = os.environ | variables_with(lease.address, lease.stem)
        # The command inherits the lease, so it keeps its server even if this process is killed.
        os.set_inheritable(lease.descriptors[0], True)
        try:
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}. Check what follows --.", file=sys.stderr)
            return 126
        for waiting in early:
            child.send_signal(waiting)
        code = child.wait()
    return code if code >= 0 else 128 - code


def _lease(request: LoadRequest, address: Address | None, flags: list[str]) -> Lease:
    """At the address that is given, unless that belongs to another server."""
    is_inherited = address == named_address()
    offer = address and Offer.at(address)
    if address and offer and os.path.basename(offer.lease).startswith(lease_key(request, address, flags)):
        is_free = offer.is_fresh()
    else:  # an enclosing `run` or `launch` keeps its address, also while it starts its server again
        is_free = address is not None and not offer and not (is_inherited and stem_at(address))
    if is_free or not address:
        return Lease(request, _STALL_SECONDS, address, flags)
    if is_inherited:
        return Lease(request, _STALL_SECONDS, None, flags)
    if not flags and find_lender(request, [address], of_any_job=True):
        return Lease(request, _STALL_SECONDS, lender=address)
    return Lease(request, _STALL_SECONDS, address, flags)  # whose server says that the address is taken


def _is_in_the_foreground() -> bool:
    """Then the terminal has sent its Ctrl-C to the command too, and a second would cut short its clean-up."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
