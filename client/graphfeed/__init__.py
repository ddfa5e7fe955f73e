"""One copy of a graph dataset in RAM, and collated batches for every rank."""

from graphfeed_protos.errors import GraphFeedError

from . import _old_pickles  # noqa: F401
from ._dataset import RemoteGraphDataset
from ._info import DatasetInfo, FieldInfo, Stats
from ._launch import LaunchedServer, launch
from ._load import load
from ._options import Budget
from ._samples import Samples, SampleTable

__all__ = [
    "Budget",
    "DatasetInfo",
    "FieldInfo",
    "GraphFeedError",
    "LaunchedServer",
    "RemoteGraphDataset",
    "SampleTable",
    "Samples",
    "Stats",
    "launch",
    "load",
]
