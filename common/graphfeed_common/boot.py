"""A script, `python boot.py MODULE ...`: as `python -m MODULE ...`, with no working directory on the import path."""

import os
import sys

_EVERY_CORE = range(8192)  # the kernel keeps those that the cpuset allows

if __name__ == "__main__":
    if os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]

    import contextlib
    import runpy
    import signal

    # Before any thread starts. A launcher binds a rank to one core, and this process may work for all ranks.
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, _EVERY_CORE)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
