"""A schema as JSON. Every key is part of a pack's format: see docs/reference/formats.md."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..narrow import flat_from_json, flat_to_json
from ..store import Ref
from ..store_json import Json, key_from_json, key_to_json, refs_from_json
from .schema import Count, Field, Group


def node_to_json(node: Group | Field, save: Callable[[np.ndarray], Any]) -> Json:
    if isinstance(node, Group):
        return {
            "name": node.name,
            "kind": node.kind,
            "names": node.names,
            "nodes": node.nodes,
            "node_sets": node.node_sets,
            "edges": node.edges,
            "counted": node.counted,
            "children": [[key_to_json(key), node_to_json(child, save)] for key, child in node.children.items()],
        }
    index = {
        "offsets": node.nodes,
        "counted": node.counted,
        "numbers": node.numbers,
        "transposed": node.is_transposed,
        "hashed_as": node.hashed_dtype,
    }
    return {
        "name": node.name,
        "join": node.join,
        "axis": node.axis,
        "dtype": node.dtype,
        "shape": node.shape,
        "data": flat_to_json(node.data, save),
        "start": node.start,
        "dims": node.dims,
        "index": index if node.join == "index" else None,
        "padding": node.padding,
        "filled_with": node.fill,
        "categories": node.categories,
        "sparse": node.sparse,
        "traits": [trait for trait, attribute in _TRAITS.items() if getattr(node, attribute)],
        "reason": node.reason,
        "hash": node.fingerprint,
    }


_TRAITS = {
    "given_rule": "has_given_rule",
    "given_dtype": "has_given_dtype",
    "from_python": "from_python",
    "rows_tie": "rows_tie",
    "position": "is_position",
}


def node_from_json(found: Json, find: Callable[[Any], np.ndarray]) -> Group | Field:
    if "children" in found:
        return Group(
            name=found["name"],
            kind=found["kind"],
            children={key_from_json(key): node_from_json(child, find) for key, child in found["children"]},
            nodes=found["nodes"] and Ref(*found["nodes"]),
            node_sets={name: Ref(*pair) for name, pair in found["node_sets"].items()},
            edges=refs_from_json(found["edges"]),
            names=tuple(found["names"]),
            counted=_counts(found),
        )
    field = Field(
        name=found["name"],
        join=found["join"],
        dtype=found["dtype"],
        shape=tuple(found["shape"]),
        data=flat_from_json(found["data"], find),
        start=Ref(*found["start"]),
        dims=refs_from_json(found["dims"]),
        axis=found["axis"],
        padding=found["padding"],
        categories=found["categories"],
        sparse=found["sparse"] and tuple(found["sparse"]),
        reason=found["reason"],
        fingerprint=found["hash"],
        fill=found.get("filled_with"),
    )
    for trait in found["traits"]:
        setattr(field, _TRAITS[trait], True)
    if index := found["index"]:
        field.nodes, field.numbers = refs_from_json(index["offsets"]), index["numbers"]
        field.is_transposed, field.hashed_dtype = index["transposed"], index["hashed_as"]
        field.counted = _counts(index)
    return field


def _counts(found: Json) -> tuple[Count, ...]:
    return tuple(Count(*each) for each in found.get("counted", ()))
