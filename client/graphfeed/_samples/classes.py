"""Builds the containers that were saved: PyG's graphs, and the user's own classes."""

import contextlib
import dataclasses
import functools
import importlib
import sys
import warnings
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from graphfeed_common import stored_values
from graphfeed_common.pyg_names import BATCH_NOTES, NODE_COUNTS
from graphfeed_common.sample_types import DEFAULTDICTS, OWN_ATTRIBUTES, SUBCLASS_ANSWERS
from graphfeed_protos.errors import GraphFeedError

from .._integrations.pyg_internals import check_graphs

Maker = Callable[[Any], Any]  # takes a fresh dict or list, and may keep it
_ALWAYS_IMPORTED = ("collections", "torch_geometric")
_BESIDE_ATTRIBUTES = frozenset([SUBCLASS_ANSWERS, OWN_ATTRIBUTES, NODE_COUNTS, *BATCH_NOTES])


class TypeStore(dict[Any, Any]):
    """The attributes of one node or edge type, on their way into a `HeteroData`."""


@functools.cache
def maker_of(kind: str, saved_class: str, names: tuple[str, ...], trusts: bool) -> Maker:
    """`kind` is as in a store, or "type" for one of a HeteroData's."""
    if saved_class in DEFAULTDICTS:
        return functools.partial(defaultdict, DEFAULTDICTS[saved_class])
    found: Any = find_class(saved_class, trusts) if saved_class else None
    if kind in ("data", "hetero"):
        return _graph_maker(kind, saved_class, found)
    if names:
        is_same = found and issubclass(found, tuple) and getattr(found, "_fields", None) == names[1:]
        return functools.partial(tuple.__new__, found if is_same else _named_tuple(*names))
    if found and dataclasses.is_dataclass(found):
        return functools.partial(_dataclass, found)
    if found and issubclass(found, Mapping):
        return functools.partial(_mapping, found)
    if saved_class:
        _warn_of(saved_class, "dict", "Fields are read as sample[name].")
    makers: dict[str, Maker] = {"dict": dict, "ordered": OrderedDict, "type": TypeStore, "tuple": tuple, "list": list}
    return makers[kind]


def find_class(name: str, trusts: bool) -> Any:
    """Importing runs code, and a pack may name any module. So unless the source is trusted, it must be imported."""
    module_name, _, path = name.partition(":")
    if trusts or module_name.partition(".")[0] in _ALWAYS_IMPORTED:
        with contextlib.suppress(ImportError):
            importlib.import_module(module_name)
    found = functools.reduce(
        lambda owner, part: getattr(owner, part, None), path.split("."), sys.modules.get(module_name)
    )
    return found if isinstance(found, type) else None


def _warn_of(saved_class: str, stand_in: str, consequence: str) -> None:
    warnings.warn(
        f"graphfeed: these samples were saved as {saved_class}, which this process has not imported, so each comes as "
        f"a {stand_in}. {consequence} To get that class, import its module before you read a sample.",
        stacklevel=2,
    )


def _graph_maker(kind: str, saved_class: str, found: Any) -> Maker:
    try:
        from torch_geometric.data import Data, HeteroData, TemporalData
    except ImportError:
        raise GraphFeedError(
            "These samples are PyG graphs, and PyG is not installed. Install torch_geometric."
        ) from None
    check_graphs()
    bases = (HeteroData,) if kind == "hetero" else (Data, TemporalData)
    base = next((each for each in bases if found and issubclass(found, each)), None)
    if saved_class and not base:
        _warn_of(saved_class, bases[0].__name__, "PyG's loader will not know that class's own way of batching.")
    cls, base = (found, base) if base else (bases[0], bases[0])
    if kind == "hetero":
        return functools.partial(_hetero_graph, cls, base)
    # As unpickling does, and several times as fast as the constructor.
    model = base()
    own, of_store, store_class, new = (
        dict(model.__dict__),
        dict(model._store.__dict__),
        type(model._store),
        object.__new__,
    )

    def make(attributes: dict[str, Any]) -> Any:
        graph, store = new(cls), new(store_class)
        store.__dict__.update(of_store, _mapping=attributes, _parent=weakref.ref(graph))
        graph.__dict__.update(own, _store=store)
        if not _BESIDE_ATTRIBUTES.isdisjoint(attributes):
            _move_private(attributes, store, graph)
        return graph

    return make


def _hetero_graph(cls: Any, base: Any, attributes: dict[Any, Any]) -> Any:
    graph = object.__new__(cls)
    base.__init__(graph)
    types = {key: attributes.pop(key) for key, value in list(attributes.items()) if type(value) is TypeStore}
    stores = [graph.get_edge_store(*key) if isinstance(key, tuple) else graph.get_node_store(key) for key in types]
    for store, own in zip([graph._global_store, *stores], [attributes, *types.values()]):
        if not _BESIDE_ATTRIBUTES.isdisjoint(own):
            _move_private(own, store, graph)
        store._mapping.update(own)
    return graph


def _move_private(attributes: dict[Any, Any], store: Any, graph: Any) -> None:
    """Out of a store's attributes, to where PyG keeps them."""
    attributes.pop(SUBCLASS_ANSWERS, None)
    private = attributes.pop(OWN_ATTRIBUTES, {})
    graph.__dict__.update(private.pop(OWN_ATTRIBUTES, {}))
    if BATCH_NOTES[0] in attributes:
        object.__setattr__(graph, "__class__", _batch_class(graph.__class__))
    notes = {key: attributes.pop(key, None) for key in (NODE_COUNTS, *BATCH_NOTES)}
    store.__dict__.update(private, **{key: note for key, note in notes.items() if note is not None})


@functools.cache
def _batch_class(graph_class: type) -> type:
    from torch_geometric.data import Batch

    return type(Batch(_base_cls=graph_class))


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    """Without its __init__, which has run once already."""
    instance, own = object.__new__(cls), fields.pop(OWN_ATTRIBUTES, {})
    for name, value in (fields | own).items():
        object.__setattr__(instance, name, value)
    return instance


def _mapping(cls: Any, items: dict[Any, Any]) -> Any:
    if not hasattr(cls, "__setitem__"):
        return cls(items)
    mapping, own = cls(), items.pop(OWN_ATTRIBUTES, {})
    for key, value in items.items():
        mapping[key] = value
    for name, value in own.items():
        object.__setattr__(mapping, name, value)
    return mapping


@functools.cache
def _named_tuple(name: str, *fields: str) -> Any:
    """Stands in for a class that only the server has imported, and can cross to another process."""

    def reduce(self: tuple[Any, ...]) -> Any:
        return _rebuild_named_tuple, ((name, *fields), tuple(self))

    return type(name, (stored_values.named_tuple(name, *fields),), {"__slots__": (), "__reduce__": reduce})


def _rebuild_named_tuple(names: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return tuple.__new__(_named_tuple(*names), items)
