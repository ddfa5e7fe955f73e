"""Gives a forked child its own copy of each live batch, as it has of any other tensor.

A ring is shared memory, so either process would see what the other writes. The parent copies what is lent just before
the fork, and the child puts those copies at the same addresses. The parent's mapping, which CUDA may have pinned, is
left alone.
"""

import itertools
import os
import threading
import weakref
from typing import NamedTuple

import numpy as np

from graphfeed_common import interrupts
from graphfeed_common.mapping import Mapping

from .loans import Ledger, Loan, Span

ledgers: "weakref.WeakKeyDictionary[Mapping, Ledger]" = weakref.WeakKeyDictionary()  # of the rings that are mapped
_numbers = itertools.count()
_forking = threading.local()


class _Copy(NamedTuple):
    loan: Loan  # kept so that its id stays its own
    contents: list[tuple[Span, np.ndarray]]  # with the span, so that its slot cannot pass to another batch meanwhile


def _rings() -> list[tuple[Mapping, Ledger]]:
    return [(ring, ledgers[ring]) for ring in filter(None, [reference() for reference in ledgers.keyrefs()])]


def _copy(ring: Mapping, ledger: Ledger, loan: Loan) -> _Copy:
    return _Copy(loan, [(span, ring.array()[span.start : span.stop].copy()) for span in ledger.spans(loan)])


@interrupts.finalizer
def _before_fork() -> None:
    _forking.number, _forking.copies = next(_numbers), {}
    for ring, ledger in _rings():
        ledger.forks.add(_forking.number)
        for loan in ledger.loans.copy().values():
            _forking.copies[id(loan)] = _copy(ring, ledger, loan)


@interrupts.finalizer
def _in_parent() -> None:
    number, copied = vars(_forking).pop("number", -1), set(vars(_forking).get("copies", ()))
    for _, ledger in _rings():
        if copied.issuperset(map(id, ledger.loans.copy().values())):
            ledger.forks.discard(number)
        else:  # another thread took a batch during the fork, and the child has to read that from the ring
            ledger.forks.add(number)
    vars(_forking).clear()


@interrupts.finalizer
def _in_child() -> None:
    copies = vars(_forking).pop("copies", {})
    for ring, ledger in _rings():
        lent = [copies.get(id(loan)) or _copy(ring, ledger, loan) for loan in ledger.loans.values()]
        ring.replace_with_zeros(0, ring.size, writable=True)
        for copy in lent:
            for span, content in copy.contents:
                ring.array()[span.start : span.stop] = content
    ledgers.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
