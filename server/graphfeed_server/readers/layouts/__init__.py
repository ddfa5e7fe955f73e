"""Decides where the samples are in a source's top-level object: a list, columns, a dict of ids, or named parts."""

from .sorting import LiveSamples
from .top_level import Layout, Objects, StartOver, add_container, add_parts, samples_of_part
from .whole_source import WholeSource

__all__ = [
    "Layout",
    "LiveSamples",
    "Objects",
    "StartOver",
    "WholeSource",
    "add_container",
    "add_parts",
    "samples_of_part",
]
