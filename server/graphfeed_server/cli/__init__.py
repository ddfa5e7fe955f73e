"""The `data-server` command. `commands.py` parses its arguments, and each command has a module."""

from .commands import main

__all__ = ["main"]
