"""Folders as OGB and PyG leave them."""

from ..format import Format

FORMATS: tuple[Format, ...] = ()
