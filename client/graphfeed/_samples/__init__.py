"""Samples from the one copy, one at a time: what `graphfeed.load` and `RemoteGraphDataset.samples` return."""

from .sequence import Samples, samples_of_dataset
from .table import SampleTable

__all__ = ["SampleTable", "Samples", "samples_of_dataset"]
