"""A dataset into a pack, and back: its store, and beside it the rules, so that they need not be found again."""

from pathlib import Path

import numpy as np

from ..progress import Progress
from ..store.pack import damaged_pack, read_arrays, write_arrays
from .manifest import dataset_from_json, dataset_to_json
from .schema import Dataset


def write_pack(dataset: Dataset, folder: Path, options: list[str], progress: Progress) -> None:
    write_arrays(folder, lambda save: dataset_to_json(dataset, save) | {"options": options}, progress)


def read_pack(
    name: str, folder: Path, progress: Progress, *, mapped: bool, limit: int | None
) -> tuple[Dataset, list[str]]:
    """With the load options that it was packed with. With no `limit` every byte is checked, even mapped."""
    version, content, arrays = read_arrays(folder, progress, mapped=mapped, checked=not limit)
    dataset = dataset_from_json(name, version, content, arrays)
    dataset.mapped = mapped
    for field in dataset.fields:  # the kernel trusts these numbers with raw pointers
        starts, sizes = dataset.values(field.start), dataset.sizes(field)
        if (((starts < 0) | (starts + sizes > len(field.data))) & (sizes != 0)).any():
            raise damaged_pack(f"field {field.name} points past its data")
    if limit and limit < dataset.source_samples:
        _keep_first(dataset, limit)
    return dataset, content["options"]


def _keep_first(dataset: Dataset, limit: int) -> None:
    """As if the source had ended after `limit` samples, or after the first that was kept."""
    positions = dataset.values(dataset.positions)
    dataset.source_samples = max(limit, int(positions[0]) + 1)
    dataset.table = dataset.table[: np.searchsorted(positions, dataset.source_samples)]
    dataset.drops, dataset.store = [], None
    for field in dataset.fields:
        sizes = dataset.sizes(field)
        field.data = field.data[: (dataset.values(field.start) + sizes)[sizes > 0].max(initial=0)]
        field.fingerprint = ""
