"""Keeps a loader's forked worker from copying its parent's Python objects.

A batch of fresh samples lives long enough to set off Python's full garbage collections, which a list's samples never
do. Each writes to every object that the worker inherited, torch's own included, and so copies about 45 MB of pages.
"""

import gc

from .._integrations.callers import is_loader_calling


def spare_inherited_objects() -> None:
    """For the child of a fork. Only in a worker: a trainer must still be able to free a cycle that holds its model."""
    if is_loader_calling():
        gc.freeze()
