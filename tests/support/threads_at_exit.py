"""Runs a script, and says which of gloo's threads are still there as the interpreter ends. Those can abort the exit.

python -m support.threads_at_exit SCRIPT ARGUMENT...
"""

import atexit
import runpy
import sys
from pathlib import Path


def report():
    names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    print(f"gloo threads at exit: {sum('gloo' in name for name in names)}", flush=True)


if __name__ == "__main__":
    atexit.register(report)  # the first, so it runs after the script's own
    sys.argv.pop(0)
    sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
