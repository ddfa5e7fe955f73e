"""Short ways to load samples, and to get their batches or the reason for a refusal."""

import sys
import tempfile
import types
import uuid
from pathlib import Path

import pytest
import torch

from graphfeed import GraphFeedError

from .graphs import assert_same
from .servers import load, load_with_loader, serve_here

GAINED = ("sample_index", "sample_mask", "batch_size")


def saved(samples, name="data.pt", **options):
    path = Path(tempfile.mkdtemp(), name)
    torch.save(samples, path, **options)
    return path


def written(content, name):
    path = Path(tempfile.mkdtemp(), name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def live(source):
    """A `module:NAME` source that gives this very object."""
    module = types.ModuleType(f"live_{uuid.uuid4().hex}")
    module.data = source
    sys.modules[module.__name__] = module
    return f"{module.__name__}:data"


def stored(location, **options):
    """The store of a source that is one collection."""
    return load_with_loader(location, samples_only=True, **options)[1].held[0].outline.store


def batches(source, size=10**6, client=None, **options):
    with serve_here(source, **options) as served:
        dataset = served.dataset(None, size, **client or {})
        try:
            return list(dataset)
        finally:
            dataset.close()


def whole(source, client=None, **options):
    """All the samples in one batch."""
    (batch,) = batches(source, client=client, **options)
    return batch


def own(batch):
    """Without the keys that mark samples."""
    return {key: value for key, value in batch.items() if key not in GAINED}


def assert_holds(batch, /, **expected):
    assert_same({key: batch[key] for key in expected}, expected)


def refusal(*sources, **options):
    with pytest.raises(GraphFeedError) as caught:
        load(*sources, **options)
    return str(caught.value)


def assert_says(message, *parts):
    assert [part for part in parts if str(part) not in message] == [], message
