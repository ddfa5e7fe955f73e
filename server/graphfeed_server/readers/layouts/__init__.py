"""Decides where the samples are in a source's top-level object: a list, columns, a dict of ids, or joined graphs."""

from .top_level import Layout, StartOver, add_container, samples_of_part

__all__ = ["Layout", "StartOver", "add_container", "samples_of_part"]
