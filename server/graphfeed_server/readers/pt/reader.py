"""Files made of pickles: both formats of torch.save, and plain pickles, one after another."""

import io
import pickle
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError

from ...progress import Progress
from ..layouts import Objects, add_container, samples_of_part
from ..samples import CHUNK_SAMPLES, EnoughSamples, Sink, damaged
from .file_image import FileImage
from .pickle_scan import PickleScanner
from .stand_ins import LEGACY_MAGIC
from .storages import Storages
from .unpickle import unpickle, visit_storages
from .zip_directory import Records, read_directory

ZIP_MAGIC = b"PK\3\4"
_CHUNK_BYTES = 4 << 20
_SAVED = Objects(are_as_saved=True)


def is_torch_file(head: bytes) -> bool:
    return head.startswith(ZIP_MAGIC) or LEGACY_MAGIC in head[:32]


def is_pickle(head: bytes) -> bool:
    return is_torch_file(head) or head.startswith(pickle.PROTO)


def read_pickles(path: Path, sink: Sink, progress: Progress) -> None:
    with io.FileIO(path) as file:
        image = FileImage(file, progress)
        image.read_to(32)
        head = image.view[:32].tobytes()
        if not is_torch_file(head):
            _read_plain(image, sink)
            return
        storages = Storages(image)
        try:
            (_read_zip if head.startswith(ZIP_MAGIC) else _read_legacy)(storages, sink)
        except EnoughSamples:
            storages.deliver(check_rest=False)
            raise
        storages.deliver(check_rest=True)


def _read_zip(storages: Storages, sink: Sink) -> None:
    scanner = PickleScanner(storages.image.bytes, storages.image)
    scanner.scan(*storages.index(read_directory(storages.image)))
    _add_object(scanner, storages, sink)


def _add_object(scanner: PickleScanner, storages: Storages, sink: Sink) -> None:
    if scanner.is_long_list_of_containers:
        unpickle(scanner, sink=sink, storages=storages)
    else:
        add_container(unpickle(scanner, storages=storages), sink, _SAVED)


def _read_legacy(storages: Storages, sink: Sink) -> None:
    scanner = PickleScanner(storages.image.bytes, storages.image)
    start, records = _legacy_layout(scanner, storages.image)
    storages.index(records)
    scanner.scan(start, storages.image.size)
    _add_object(scanner, storages, sink)


def _legacy_layout(scanner: PickleScanner, image: FileImage) -> tuple[int, Records]:
    """Five pickles (magic, version, machine, the object, its storages' keys), then each storage after its count.

    Returns where the object starts, and the storages.
    """
    named, sizes = array("q"), array("q")

    def note_storage(description: tuple[Any, ...]) -> tuple[Any, ...]:
        _, dtype, key, _device, count, view = description
        if view is not None:
            raise LoadError("it was saved by a torch older than 0.4.\nLoad it with torch, and save it again.")
        named.append(int(key))
        sizes.append(count * DTYPES[dtype].itemsize)
        return description

    end, starts = 0, []
    parts: list[Any] = []
    for part in range(5):
        starts.append(end)
        end = scanner.scan(end, image.size)
        if part == 3:  # the object may need its tensors' values, so it is built once we know where they are
            visit_storages(scanner, note_storage)
        parts.append(None if part == 3 else unpickle(scanner, release=False))
    try:
        if not parts[2]["little_endian"]:
            raise LoadError("it was saved on a big-endian machine.\nLoad it with torch here, and save it again.")
        keys = np.fromiter(map(int, parts.pop()), np.int64)
        rising, first = np.unique(np.frombuffer(named, np.int64), return_index=True)
        if (rising[found := rising.searchsorted(keys)] != keys).any():
            raise KeyError
        lengths = np.frombuffer(sizes, np.int64)[first[found]]
    except (TypeError, ValueError, KeyError, OverflowError, IndexError):
        raise damaged("its list of storages is broken") from None
    if (lengths < 0).any() or end + lengths.sum(dtype=np.float64) + 8 * len(lengths) != image.size:
        raise damaged("its size is not that of its tensors")
    positions = end + np.cumsum(lengths + 8) - lengths
    return starts[3], Records(keys, positions, lengths, None, zipped=False, end=image.size)


def _read_plain(image: FileImage, sink: Sink) -> None:
    scanner = PickleScanner(image.bytes, image)
    singles: list[Any] = []
    end = flushed = 0
    while end < image.size:
        start, end = end, scanner.scan(end, image.size)
        if scanner.is_long_list_of_containers:
            sink.add(singles)
            singles = []
            unpickle(scanner, sink=sink)
        elif start == 0 and end == image.size:
            add_container(unpickle(scanner), sink, _SAVED)
        else:
            singles += samples_of_part(unpickle(scanner))
        if len(singles) >= CHUNK_SAMPLES or end - flushed > _CHUNK_BYTES or end == image.size:
            sink.add(singles)
            singles, flushed = [], end
