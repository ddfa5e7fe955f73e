import contextlib
import os
import sys

# `python -m` puts the working directory first, where a project's select.py would pass for Python's own.
with contextlib.suppress(FileNotFoundError):
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]

from .cli import main

main()
