"""A hash of a dataset's values, their order and its rules; not of its path, or of how it rests in memory.

Saved states hold fingerprints, so what goes into one must never change. A field's values are hashed as batches hold
them, but an index before its offsets, and in the narrowest unsigned type.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from graphfeed_common.narrow import Coded, Flat, widened
from graphfeed_protos.dtypes import DTYPES

from ..native import address_of, compiled, copy_bytes
from ..progress import Progress
from ..store.shared_data import distinct_parts, in_groups
from .schema import Dataset, Field, Group, walk

_BLOCK = 1 << 17  # elements of a large sample that are converted at a time


def add_fingerprints(dataset: Dataset, progress: Progress) -> None:
    for field in dataset.fields:
        field.fingerprint = field.fingerprint or _hash_values(dataset, field, progress)
    outline = [
        [node.name, node.kind] if isinstance(node, Group) else [node.name, field_fingerprint(node)]
        for node in walk(dataset.root)
    ]
    positions = xxhash.xxh3_64_hexdigest(dataset.values(dataset.positions).data)
    dataset.fingerprint = _hash_json([sorted(outline), positions, dataset.source_samples])


def field_fingerprint(field: Field) -> str:
    return _hash_json(
        [field.rule, field.join, field.dtype, field.axis, field.padding, field.categories, field.fingerprint]
    )


def _hash_values(dataset: Dataset, field: Field, progress: Progress) -> str:
    starts, sizes = dataset.values(field.start), dataset.sizes(field)
    first, which = distinct_parts(starts, sizes)
    hashes = []
    for block in _hashes(field, starts[first], sizes[first]):
        hashes.append(block)
        progress.tick()
    digest = xxhash.xxh3_128(np.concatenate(hashes)[which].data)
    for ref in (*field.dims, *field.nodes):
        digest.update(dataset.values(ref).data)
    return digest.hexdigest()


def _hashes(field: Field, starts: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    rows = field.shape[0] or 1 if field.is_transposed else 1
    dtype = field.data.dtype if field.join == "list" else DTYPES[field.hashed_dtype or field.dtype]
    for block, begins, lengths in in_groups(field.data, starts, sizes):
        if isinstance(block, Coded) or lengths[0] > _BLOCK:
            yield _hash_large(block, int(begins[0]), int(lengths[0]), rows, dtype)
            continue
        if block.dtype != dtype or rows > 1:
            gathered = np.empty(lengths.sum(), block.dtype)
            _gather(address_of(gathered), address_of(block), block.itemsize, begins, lengths, rows)
            with np.errstate(all="ignore"):
                block, begins = widened(gathered, dtype), np.cumsum(lengths) - lengths
        bounds = ((begins * dtype.itemsize).tolist(), ((begins + lengths) * dtype.itemsize).tolist())
        parts = map(block.view(np.uint8).data.__getitem__, map(slice, *bounds))
        yield np.fromiter(map(xxhash.xxh3_64_intdigest, parts), np.uint64, len(lengths))


def _hash_large(data: Flat, start: int, size: int, rows: int, dtype: np.dtype) -> np.ndarray:
    digest, end = xxhash.xxh3_64(), start + size
    for row in range(rows):
        for at in range(start, end, _BLOCK * rows):
            with np.errstate(all="ignore"):
                digest.update(widened(data[at : min(at + _BLOCK * rows, end)][row::rows], dtype).tobytes())
    return np.array([digest.intdigest()], np.uint64)


@compiled
def _gather(out: int, data: int, itemsize: int, starts: np.ndarray, sizes: np.ndarray, rows: int) -> None:
    """End to end. With several `rows`, each sample rests as [E, rows] and comes out as [rows, E]."""
    for sample in range(len(starts)):
        source = data + starts[sample] * itemsize
        if rows == 1:
            copy_bytes(out, source, sizes[sample] * itemsize)
        else:
            length = sizes[sample] // rows
            for row in range(rows):
                for at in range(length):
                    copy_bytes(out + (row * length + at) * itemsize, source + (at * rows + row) * itemsize, itemsize)
        out += sizes[sample] * itemsize


def _hash_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
