"""What a source holds, in the structure in which it was saved: what `graphfeed.load` returns.

Its outline is a tree of dicts, tuples, lists and `Graph`s. A leaf is a `Collection`, an array or `SparseTensor` that
belongs to no collection, a `SavedClass`, or a small value. Such an array rests as it was saved, and contiguous.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPE_NAMES

from . import stored_values
from .ids import Ids
from .sample_types import SparseTensor, TensorArray
from .store import Store, container_of, kind_of, saved_class_of
from .store_json import Json, Save, key_from_json, key_to_json, store_from_json, store_to_json


@dataclass(eq=False)
class Collection:
    """A list of samples, or with `ids`, a dict of them."""

    store: Store
    ids: Ids | None = None


@dataclass(frozen=True)
class SavedClass:
    """A class that was saved as a value, as at the end of PyG's `(data, slices, class)`."""

    name: str  # module:qualified name


def leaves_of(outline: Any) -> Iterator[Any]:
    """Always in the same order, so that both sides can name a collection by its number."""
    if kind_of(type(outline)):
        for item in outline.values() if isinstance(outline, dict) else outline:
            yield from leaves_of(item)
    else:
        yield outline


def collections_of(outline: Any) -> list[Collection]:
    return [leaf for leaf in leaves_of(outline) if isinstance(leaf, Collection)]


def outline_to_json(outline: Any, save: Save) -> Json:
    """Every key here is part of the pack format."""
    if isinstance(outline, Collection):
        ids = outline.ids
        arrays = None if ids is None else [save(each) for each in (ids.data, ids.bounds, ids.hashes, ids.positions)]
        return {"store": store_to_json(outline.store, save), "ids": arrays}
    if isinstance(outline, SavedClass):
        return {"class": outline.name}
    if isinstance(outline, SparseTensor):
        return {
            "sparse": outline.layout,
            "shape": outline.shape,
            "arrays": [save(outline.indices), save(outline.values)],
        }
    if is_view(outline):
        return {"array": save(outline), "tensor": isinstance(outline, TensorArray)}
    has_more = any(
        isinstance(leaf, Collection | SavedClass | SparseTensor) or is_view(leaf) for leaf in leaves_of(outline)
    )
    if not has_more and not saved_class_of(type(outline)):
        return {"value": save(np.frombuffer(stored_values.Encoder().encode(outline), np.uint8))}
    is_mapping = isinstance(outline, dict)
    return {
        "kind": kind_of(type(outline)),
        "saved_class": saved_class_of(type(outline)),
        "names": [type(outline).__name__, *outline._fields] if hasattr(outline, "_fields") else [],
        "keys": [key_to_json(key) for key in outline] if is_mapping else None,
        "items": [outline_to_json(item, save) for item in (outline.values() if is_mapping else outline)],
    }


def outline_from_json(found: Json, arrays: Sequence[np.ndarray]) -> Any:
    if "store" in found:
        ids = found["ids"] and Ids(*(arrays[number] for number in found["ids"]))
        return Collection(store_from_json(found["store"], arrays), ids)
    if "class" in found:
        return SavedClass(found["class"])
    if "sparse" in found:
        indices, values = (arrays[number] for number in found["arrays"])
        return SparseTensor(found["sparse"], indices, values, tuple(found["shape"]))
    if "array" in found:
        return arrays[found["array"]].view(TensorArray if found["tensor"] else np.ndarray)
    if "value" in found:
        return stored_values.decode(arrays[found["value"]].data, 1)[0]
    items = [outline_from_json(item, arrays) for item in found["items"]]
    keys = [key_from_json(key) for key in found["keys"] or ()]
    return container_of(found["kind"], found["saved_class"], tuple(found["names"]), keys, items)


def is_view(leaf: Any) -> bool:
    """Whether a client maps it, and does not get a copy."""
    return isinstance(leaf, np.ndarray) and leaf.dtype in DTYPE_NAMES
