"""Says why a fork cannot use CUDA, where it was one of our batches that started CUDA in the parent.

Many forks never use CUDA, such as a loader's workers. So nothing is said until one fails: in the child, where torch
refuses to start CUDA again, or in the parent, where a launcher looks first and refuses to fork.
"""

import os
import re
import sys
from typing import Any

import torch

from graphfeed_protos.errors import UsageError

from .._integrations.callers import callers

_REFUSAL = re.compile(  # torch's, Lightning's and accelerate's
    "re-initialize CUDA in forked|can't create new processes if CUDA is already|CUDA has been initialized before"
)
_OURS = "graphfeed started CUDA"
_explanation = ""
_is_forked = False


def note_use() -> None:
    """Just before we use CUDA."""
    global _explanation
    if _explanation or torch.cuda.is_initialized():
        return
    _explanation = (
        f"{_OURS} before the fork, to put a batch on the GPU for {_users_line()}, "
        'and a forked process cannot use it again. Look at that batch on the CPU, through options(device="cpu"), or '
        "start the processes with spawn. In a notebook, restart the kernel first."
    )
    _explain_uncaught_errors()


def check_process() -> None:
    if _is_forked:
        raise UsageError(_explanation)


def _users_line() -> str:
    for module, frame in callers():  # a list of them would hold this frame, and so the batch, until a collection
        if module.partition(".")[0] not in ("graphfeed", "torch"):
            return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
    return "a loader"


def _explain_uncaught_errors() -> None:
    earlier_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        earlier_hook(kind, error, traceback)
        _explain(error)

    sys.excepthook = hook
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():  # it calls no excepthook
        shell.events.register("post_run_cell", lambda result: _explain(result and result.error_in_exec))


def _explain(error: BaseException | None) -> None:
    if _REFUSAL.search(message := str(error)) and _OURS not in message:
        print(_explanation, file=sys.stderr, flush=True)


def _in_child() -> None:
    """multiprocessing calls no excepthook in its children, so there the reason has to be in torch's own error."""
    global _is_forked
    if not _explanation or _is_forked:
        return
    _is_forked = True
    start_cuda = getattr(torch.cuda, "_lazy_init", None)  # without it, torch's error is only left as it is

    def start_or_explain() -> None:
        try:
            start_cuda()  # type: ignore[misc]
        except RuntimeError as error:
            raise RuntimeError(f"{error}\n{_explanation}") from None

    if start_cuda:
        torch.cuda._lazy_init = start_or_explain


os.register_at_fork(after_in_child=_in_child)
