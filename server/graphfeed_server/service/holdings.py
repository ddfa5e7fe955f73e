"""All that a server holds, in memory that it can hand to clients."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphfeed_common.contents import Collection
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import DataChangedError, LoadError

from ..load import HeldSource
from ..progress import Progress
from ..rules.schema import Dataset
from ..store.mapped_files import file_of
from ..store.sealed import SealedMemory
from .contents import Contents
from .digests import Digests


class Holdings:
    def __init__(self, datasets: list[Dataset], held: Sequence[HeldSource], progress: Progress) -> None:
        """Moves the stores into sealed memory. The datasets get the new arrays, and `held` is of no use afterwards."""
        progress.enter("sharing")
        digests = Digests(progress)
        self.datasets = {dataset.name: dataset for dataset in datasets}
        self._sources = {each.source.name: Contents(each.outline, digests) for each in held if each.outline is not None}
        self._of_datasets = {each.name: Contents(Collection(each.store), digests) for each in datasets if each.store}
        self._all = [*self._sources.values(), *self._of_datasets.values()]
        self._move(datasets, progress)
        self._statuses = [_status_of(dataset) for dataset in datasets]
        self._statuses = self._statuses or [contents.status(name) for name, contents in self._sources.items()]

    def of_dataset(self, name: str) -> Contents:
        return self._of_datasets[name]

    def of_source(self, names: list[str], fingerprint: str) -> Contents | None:
        """Any with that fingerprint, or else the first of these sources."""
        named = [self._sources[name] for name in names if name in self._sources]
        same = (each for each in [*named, *self._sources.values()] if fingerprint and each.fingerprint == fingerprint)
        return next(same, named[0] if named else None)

    def with_fingerprint(self, fingerprint: str, outline_hash: int | None = None) -> Contents:
        for contents in sorted(self._all, key=lambda each: not each.has_fingerprint):  # a new one takes time
            if outline_hash in (None, contents.outline_hash) and contents.fingerprint == fingerprint:
                return contents
        raise DataChangedError(
            "The server came back with other data than these samples were loaded from. "
            "Restart it with the same files and options, or load them again."
        )

    def statuses(self) -> list[pb.DatasetStatus]:
        """Of the datasets, or with --samples-only, of the sources."""
        return self._statuses

    def _move(self, datasets: list[Dataset], progress: Progress) -> None:
        # Those outside the stores lie side by side, so that a client's copy-on-write mapping of them is short.
        arrays = [contents.arrays[number] for contents in self._all for number in contents.outside_stores]
        arrays += [array for contents in self._all for array in contents.arrays]

        def note(array: np.ndarray) -> np.ndarray:
            arrays.append(array if array.flags.c_contiguous else array.copy())
            return arrays[-1]

        _replace_arrays(datasets, note, set())
        try:
            memory = SealedMemory(array for array in arrays if not file_of(array))
        except OSError as error:  # batches need none of this
            for contents in self._all:
                contents.memory = error
            return
        try:
            successors = memory.fill(progress)
        except OSError as error:
            raise LoadError(f"The data could not be moved to shared memory: {error.strerror}.\nFree some.") from None
        _replace_arrays(
            [datasets, [each.arrays for each in self._all]], lambda old: successors.get(id(old), old), set()
        )
        for contents in self._all:
            contents.memory = memory


def _status_of(dataset: Dataset) -> pb.DatasetStatus:
    return pb.DatasetStatus(
        name=dataset.name,
        num_samples=len(dataset),
        bytes=dataset.nbytes,
        dropped=dataset.source_samples - len(dataset),
        mapped=dataset.mapped,
        fingerprint=dataset.fingerprint,
    )


def _replace_arrays(value: Any, replace: Callable[[np.ndarray], np.ndarray], seen: set[int]) -> Any:
    """In place, and in any container or attribute: one that was missed would be left with garbage."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray):
        return replace(value)
    if isinstance(value, tuple):
        replaced = [_replace_arrays(item, replace, seen) for item in value]
        return value if all(map(operator.is_, value, replaced)) else tuple.__new__(type(value), replaced)
    items: Any = value if isinstance(value, dict | list) else getattr(value, "__dict__", None)
    if isinstance(items, dict | list) and id(items) not in seen:
        seen.add(id(items))
        for key in list(items) if isinstance(items, dict) else range(len(items)):
            items[key] = _replace_arrays(items[key], replace, seen)
    return value
