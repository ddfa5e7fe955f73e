"""A source into a pack, and back: its stores, and beside them the rules, so that they need not be found again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_common.contents import Collection, outline_from_json, outline_to_json
from graphfeed_common.narrow import Coded, Flat, array_behind, part_of
from graphfeed_common.store_json import Json, Save

from ..progress import Progress
from ..store.pack import damaged_pack, read_arrays, write_arrays
from .manifest import dataset_from_json, dataset_to_json
from .old_packs import store_over
from .schema import Dataset


@dataclass
class Packed:
    datasets: dict[str, Dataset]  # by part, or under "" for the whole; none after --samples-only
    outline: Any  # what `graphfeed.load` returns; None stands for the datasets' samples
    options: list[str]  # the load options that it was packed with
    has_saved_samples: bool = True  # or else only what batches need


def write_pack(packed: Packed, folder: Path, progress: Progress) -> None:
    def describe(save: Save) -> Json:
        tables = [save(dataset.table) for dataset in packed.datasets.values()]
        parts = {part: dataset_to_json(dataset, save) for part, dataset in packed.datasets.items()}
        content = parts.get("") or {"parts": list(parts.items()), "tables": tables}
        if packed.outline is not None and not _is_plain_list(packed):
            content["outline"] = outline_to_json(packed.outline, save)
        return content | {"options": packed.options}

    write_arrays(folder, describe, progress)


def read_pack(folder: Path, progress: Progress, *, mapped: bool, limit: int | None) -> Packed:
    """Each dataset is named as its part. With no `limit` every byte is checked, even mapped."""
    version, content, arrays = read_arrays(folder, progress, mapped=mapped, checked=not limit)
    parts = content.get("parts", [("", content)])
    datasets = {part: dataset_from_json(part, version, found, arrays) for part, found in parts}
    has_saved_samples = all(dataset.store for dataset in datasets.values())
    for dataset in datasets.values():
        dataset.mapped = mapped
        for field in dataset.fields:  # the kernel trusts these numbers with raw pointers
            starts, sizes = dataset.values(field.start), dataset.sizes(field)
            if (((starts < 0) | (starts + sizes > _capacity(field.data))) & (sizes != 0)).any():
                raise damaged_pack(f"field {field.name} points past its data")
        if limit and limit < dataset.source_samples:
            _keep_first(dataset, limit)
        elif not limit:
            dataset.store = dataset.store or store_over(dataset)
    samples = {part: Collection(dataset.store) for part, dataset in datasets.items() if dataset.store}
    outline = outline_from_json(content["outline"], arrays) if "outline" in content else samples.get("", samples)
    return Packed(datasets, outline, content["options"], has_saved_samples)


def _capacity(data: Flat) -> int:
    return (
        8 * len(data.codes) - data.skip
        if isinstance(data, Coded) and data.is_bits
        else data.nbytes // array_behind(data).itemsize
    )


def _is_plain_list(packed: Packed) -> bool:
    return "" in packed.datasets and isinstance(packed.outline, Collection) and packed.outline.ids is None


def _keep_first(dataset: Dataset, limit: int) -> None:
    """As if the source had ended after `limit` samples, or after the first that was kept."""
    positions = dataset.values(dataset.positions)
    dataset.source_samples = max(limit, int(positions[0]) + 1)
    dataset.table = dataset.table[: np.searchsorted(positions, dataset.source_samples)]
    dataset.drops, dataset.store = [], None
    for field in dataset.fields:
        sizes = dataset.sizes(field)
        field.data = part_of(field.data, 0, int((dataset.values(field.start) + sizes)[sizes > 0].max(initial=0)))
        field.fingerprint = ""
