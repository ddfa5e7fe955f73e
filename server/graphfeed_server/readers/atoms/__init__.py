"""Structures, through ASE."""

from ..format import Format

FORMATS: tuple[Format, ...] = ()
