"""A dataset's rules as JSON, in a pack's manifest. Every key is part of the format: see docs/reference/formats.md."""

from collections.abc import Sequence

import numpy as np

from graphfeed_common.batches.schema_json import node_from_json, node_to_json
from graphfeed_common.store import Ref
from graphfeed_common.store_json import Json, Save, store_from_json, store_to_json
from graphfeed_protos.dtypes import DTYPE_NAMES

from .schema import Dataset
from .static_rows import mark_rows


def dataset_to_json(dataset: Dataset, save: Save) -> Json:
    batches = {
        "table": save(dataset.table),
        "positions": dataset.positions,
        "source_samples": dataset.source_samples,
        "warnings": dataset.warnings,
        "drops": dataset.drops,
        "root": node_to_json(dataset.root, save),
    }
    return {"batches": batches, "store": dataset.store and store_to_json(dataset.store, save)}


def dataset_from_json(name: str, version: int, content: Json, arrays: Sequence[np.ndarray]) -> Dataset:
    batches = content if version == 1 else content["batches"]
    root = node_from_json(_upgraded(batches["root"], arrays) if version == 1 else batches["root"], arrays.__getitem__)
    table, positions = arrays[batches["table"]], Ref(*batches["positions"])
    dataset = Dataset(name, root, table, positions, batches["source_samples"], batches["warnings"], batches["drops"])
    if version == 1:
        mark_rows(dataset, {})
    elif content["store"]:
        dataset.store = store_from_json(content["store"], arrays)
    return dataset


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
