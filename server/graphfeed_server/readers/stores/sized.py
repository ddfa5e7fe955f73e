"""Hands on samples that may be large, a few megabytes at a time."""

from collections.abc import Iterable
from typing import Any

from ..samples import CHUNK_SAMPLES, Sink

CHUNK_BYTES = 4 << 20
Sized = tuple[Any, int]  # a sample, and about how many bytes it takes


def add_sized(sink: Sink, samples: Iterable[Sized]) -> None:
    chunk, total = [], 0
    for sample, size in samples:
        chunk.append(sample)
        if (total := total + size) > CHUNK_BYTES or len(chunk) == CHUNK_SAMPLES:
            sink.add(chunk)
            chunk, total = [], 0
    if chunk:
        sink.add(chunk)
