"""Runs a reader on its own, and compares what it gives."""

import numpy as np

from graphfeed_server.progress import Progress
from graphfeed_server.readers.samples import Graph


class Collector:
    many_files = False

    def __init__(self):
        self.samples = []
        self.chunk_lengths = []
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)

    def add(self, samples):
        self.samples += samples
        self.chunk_lengths.append(len(samples))


def collect(reader, path):
    sink = Collector()
    reader(path, sink, Progress())
    return sink.samples


def exactly(value):
    """A form that compares equal only for the same structure, dtypes, shapes and bits."""
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, (np.ndarray, np.generic)):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        items = {key: exactly(inner) for key, inner in value.items()}
        return (type(value), items) if isinstance(value, Graph) else items
    if isinstance(value, (list, tuple)):
        return type(value)(map(exactly, value))
    return value
