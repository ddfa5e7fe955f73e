"""A hash of a dataset's values, their order and its rules; not of its path, or of how it lies in memory.

Saved states hold fingerprints, so what goes into one must never change.
"""

import json
from typing import Any

import numpy as np
import xxhash

from ..progress import Progress
from ..store.shared_data import distinct_runs
from .schema import Dataset, Field, Group, walk

_BLOCK = 1 << 14


def add_fingerprints(store: Dataset, progress: Progress) -> None:
    for field in store.fields:
        field.fingerprint = field.fingerprint or _hash_values(store, field, progress)
    outline = [
        [node.name, node.kind] if isinstance(node, Group) else [node.name, field_fingerprint(node)]
        for node in walk(store.root)
    ]
    positions = xxhash.xxh3_64_hexdigest(store.values(store.positions).data)
    store.fingerprint = _hash_json([sorted(outline), positions, store.source_samples])


def field_fingerprint(field: Field) -> str:
    return _hash_json(
        [field.rule, field.join, field.dtype, field.axis, field.fill, field.categories, field.fingerprint]
    )


def _hash_values(store: Dataset, field: Field, progress: Progress) -> str:
    starts, sizes = store.values(field.start), store.sizes(field)
    first, which = distinct_runs(starts, sizes)
    view = field.data.view(np.uint8).data
    hashes = np.empty(len(first), np.uint64)
    for block in range(0, len(first), _BLOCK):
        chosen = first[block : block + _BLOCK]
        begins, ends = (
            starts[chosen] * field.data.itemsize,
            (starts[chosen] + sizes[chosen]) * field.data.itemsize,
        )
        runs = map(view.__getitem__, map(slice, begins.tolist(), ends.tolist()))
        hashes[block : block + _BLOCK] = np.fromiter(map(xxhash.xxh3_64_intdigest, runs), np.uint64, len(chosen))
        progress.tick()
    digest = xxhash.xxh3_128(hashes[which].data)
    for ref in (*field.dims, *field.nodes):
        digest.update(store.values(ref).data)
    return digest.hexdigest()


def _hash_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
