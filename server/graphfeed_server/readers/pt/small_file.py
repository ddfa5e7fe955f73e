"""A .pt file of one small graph, read at once. To set up for streaming takes several times as long as the rest."""

from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError

from ...progress import Progress
from ..samples import Graph
from .unpickle import loads
from .zip_directory import PICKLE, small_records

_SIZES = range(100, 256 << 10)


def small_graph(path: Path, progress: Progress) -> Graph | None:
    """None for any other file, and for a damaged one, which the streaming reader has the words for."""
    if path.stat().st_size not in _SIZES or not (records := small_records(data := path.read_bytes())):
        return None

    def storage(description: tuple[Any, ...]) -> np.ndarray:
        return np.frombuffer(records[int(description[2])], DTYPES[description[1]])

    try:
        graph = loads(records[PICKLE], storage)
    except LoadError:
        return None
    if not isinstance(graph, Graph):
        return None
    progress.read(len(data))
    return graph
