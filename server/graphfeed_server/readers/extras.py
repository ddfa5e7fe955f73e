"""The libraries that only some formats need."""

import importlib
from types import ModuleType

from graphfeed_protos.errors import LoadError


def library(module: str, extra: str) -> ModuleType:
    """Imported only now, so that every other source starts without it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LoadError(
            f"reading it needs {module.partition('.')[0]}, which cannot be imported ({error}).\n"
            f"Run: pip install 'graphfeed[{extra}]'"
        ) from None
