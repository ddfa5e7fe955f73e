"""A source's outline, from the server's load in this process."""

import sys

from graphfeed_common.contents import Collection, SavedClass
from graphfeed_common.load_request import LoadRequest, Source, split_lists
from graphfeed_common.store import container_of, kind_of
from graphfeed_server.load import Loader
from graphfeed_server.progress import Progress

from .exact import exactly


def loaded(*sources, **options):
    """The loader, after its load."""
    options = {name: split_lists([value]) if isinstance(value, str) else value for name, value in options.items()}
    loader = Loader(LoadRequest(tuple(Source.parse(str(source)) for source in sources), **options), Progress())
    argv, path = sys.argv, list(sys.path)
    try:
        loader.datasets = {dataset.name: dataset for dataset in loader.load()}
    finally:
        sys.argv, sys.path[:] = argv, path
    return loader


def outline(source, **options):
    return loaded(source, **{"samples_only": True} | options).held[0].outline


def expanded(value):
    """With each collection as the list or dict that it stands for."""
    if isinstance(value, Collection):
        samples = list(map(value.store.sample, range(value.store.count)))
        return samples if value.ids is None else dict(zip(value.ids, samples, strict=True))
    if isinstance(value, SavedClass):
        module, name = value.name.split(":")
        return getattr(sys.modules[module], name)
    if not (kind := kind_of(type(value))):
        return value
    names = (type(value).__name__, *value._fields) if hasattr(value, "_fields") else ()
    items = value.values() if isinstance(value, dict) else value
    return container_of(kind, "", names, value, list(map(expanded, items)))


def sketch(value):
    """Its structure, with "list" or "table" for each collection, and "." for anything else."""
    if isinstance(value, Collection):
        return "list" if value.ids is None else "table"
    if isinstance(value, dict):
        items = {key: sketch(item) for key, item in value.items()}
        return items if set(map(repr, items.values())) - {"'.'"} else "."
    items = list(map(sketch, value)) if isinstance(value, list | tuple) else []
    return items if any(item != "." for item in items) else "."


def assert_gives(found, expected):
    assert exactly(expanded(found)) == exactly(expected)
