"""Puts back a server's sockets and locks when a cleaner of the temporary folder has deleted them."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from graphfeed_common.lease import CLEANER_SECONDS

from .core import log
from .sockets import OwnedAddress
from .tenancy import Tenancy

_LOOK_SECONDS = 0.2


def keep_up(
    address: OwnedAddress, tenancy: Tenancy | None, staying: AbstractContextManager[object], lose: Callable[[], None]
) -> None:
    """Until another server has taken our place. `staying` holds off the exit."""
    complaint = ""
    while not (address.is_lost or (tenancy and tenancy.is_lost)):
        time.sleep(_LOOK_SECONDS)
        try:
            if address.is_whole() and (not tenancy or tenancy.is_whole()):
                continue
            time.sleep(CLEANER_SECONDS)
            with staying:
                if tenancy:
                    tenancy.mend()
                if not address.is_whole() and (not tenancy or tenancy.holds_lock()):
                    address.mend()
                    if not address.is_lost:
                        log.info("put back its sockets and their lock, of which some had been deleted")
        except Exception as error:  # the cleaner is still at work, or the disk is full
            if complaint != (complaint := str(error)):
                log.warning("cannot put back its sockets for now: %s", error)
    log.warning("its sockets were deleted, and another server has taken the address")
    lose()
