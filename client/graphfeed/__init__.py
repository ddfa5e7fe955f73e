"""One copy of a graph dataset in RAM, and collated batches for every rank."""

from graphfeed_protos.errors import GraphFeedError

from . import _old_pickles  # noqa: F401
from ._dataset import RemoteGraphDataset
from ._info import DatasetInfo, FieldInfo, Stats
from ._launch import LaunchedServer, launch
from ._options import Budget

__all__ = [
    "Budget",
    "DatasetInfo",
    "FieldInfo",
    "GraphFeedError",
    "LaunchedServer",
    "RemoteGraphDataset",
    "Stats",
    "launch",
]
