"""Loaders and trainers tell a dataset nothing about what they do with it, so we look at who is calling.

This happens once for each pass, and never for each batch.
"""

import sys
from collections.abc import Iterator
from types import FrameType

from graphfeed_common.assumptions import LOADER_FRAMES


def callers() -> Iterator[tuple[str, FrameType]]:
    """Each frame of the stack with its module's name, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield str(frame.f_globals.get("__name__")), frame
        frame = frame.f_back


def is_loader_calling() -> bool:
    LOADER_FRAMES.warn_without_names()
    return any(module.startswith("torch.utils.data") for module, _ in callers())
