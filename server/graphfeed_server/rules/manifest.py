"""A dataset's rules as JSON, in a pack's manifest. Every key is part of the format: see docs/reference/formats.md."""

from collections.abc import Sequence

import numpy as np

from graphfeed_common.store import Ref
from graphfeed_common.store_json import (
    Json,
    Save,
    key_from_json,
    key_to_json,
    refs_from_json,
    store_from_json,
    store_to_json,
)
from graphfeed_protos.dtypes import DTYPE_NAMES

from .schema import Dataset, Field, Group
from .static_rows import mark_rows


def dataset_to_json(dataset: Dataset, save: Save) -> Json:
    batches = {
        "table": save(dataset.table),
        "positions": dataset.positions,
        "source_samples": dataset.source_samples,
        "warnings": dataset.warnings,
        "drops": dataset.drops,
        "root": _node_to_json(dataset.root, save),
    }
    return {"batches": batches, "store": dataset.store and store_to_json(dataset.store, save)}


def dataset_from_json(name: str, version: int, content: Json, arrays: Sequence[np.ndarray]) -> Dataset:
    batches = content if version == 1 else content["batches"]
    root = _node_from_json(_upgraded(batches["root"], arrays) if version == 1 else batches["root"], arrays)
    table, positions = arrays[batches["table"]], Ref(*batches["positions"])
    dataset = Dataset(name, root, table, positions, batches["source_samples"], batches["warnings"], batches["drops"])
    if version == 1:
        mark_rows(dataset, {})
    elif content["store"]:
        dataset.store = store_from_json(content["store"], arrays)
    return dataset


def _node_to_json(node: Group | Field, save: Save) -> Json:
    if isinstance(node, Group):
        return {
            "name": node.name,
            "kind": node.kind,
            "names": node.names,
            "nodes": node.nodes,
            "node_sets": node.node_sets,
            "edges": node.edges,
            "children": [[key_to_json(key), _node_to_json(child, save)] for key, child in node.children.items()],
        }
    index = {
        "offsets": node.nodes,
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
        "data": save(node.data),
        "start": node.start,
        "dims": node.dims,
        "index": index if node.join == "index" else None,
        "padding": node.padding,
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


def _node_from_json(found: Json, arrays: Sequence[np.ndarray]) -> Group | Field:
    if "children" in found:
        return Group(
            name=found["name"],
            kind=found["kind"],
            children={key_from_json(key): _node_from_json(child, arrays) for key, child in found["children"]},
            nodes=found["nodes"] and Ref(*found["nodes"]),
            node_sets={name: Ref(*pair) for name, pair in found["node_sets"].items()},
            edges=refs_from_json(found["edges"]),
            names=tuple(found["names"]),
        )
    field = Field(
        name=found["name"],
        join=found["join"],
        dtype=found["dtype"],
        shape=tuple(found["shape"]),
        data=arrays[found["data"]],
        start=Ref(*found["start"]),
        dims=refs_from_json(found["dims"]),
        axis=found["axis"],
        padding=found["padding"],
        categories=found["categories"],
        sparse=found["sparse"] and tuple(found["sparse"]),
        reason=found["reason"],
        fingerprint=found["hash"],
    )
    for trait in found["traits"]:
        setattr(field, _TRAITS[trait], True)
    if index := found["index"]:
        field.nodes, field.numbers = refs_from_json(index["offsets"]), index["numbers"]
        field.is_transposed, field.hashed_dtype = index["transposed"], index["hashed_as"]
    return field


def _upgraded(found: Json, arrays: Sequence[np.ndarray]) -> Json:
    """From version 1, which holds each field as batches do, and no store."""
    if "children" in found:
        return found | {"children": [[key, _upgraded(child, arrays)] for key, child in found["children"]]}
    hashed_as = DTYPE_NAMES[arrays[found["data"]].dtype]
    index = {"offsets": found["nodes"], "numbers": "nodes", "transposed": False, "hashed_as": hashed_as}
    return found | {
        "index": index if found["join"] == "index" else None,
        "padding": found["fill"],
        "traits": [trait for trait, key in (("given_rule", "chosen"), ("from_python", "from_python")) if found[key]],
        "reason": "the pack says so",
        "hash": found["fingerprint"],
    }
