"""`graphfeed.load`: what `torch.load` would return, from the node's one copy."""

import dataclasses
import os
import pickle
import warnings
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphfeed_common.contents import Collection, collections_of
from graphfeed_common.launched import launched_addresses
from graphfeed_common.load_request import LoadRequest, is_python
from graphfeed_protos.errors import UsageError, choices

from ._request import request_for
from ._samples.opened import Opened
from ._samples.origin import SourceOrigin, mapped
from ._samples.revive import revive
from ._samples.sequence import Samples
from ._samples.servers import Wanted
from ._samples.shelf import Shelf
from ._samples.small_files import glob_instead_of, is_in_a_lookup
from ._samples.table import SampleTable
from ._samples.views import outline_with_views

_TRANSPORTS = ("auto", "shm", "grpc")
_pointed_to: set[str] = set()
_latest_in_a_lookup: deque[Opened] = deque(maxlen=1)  # or its server would start and stop for every sample


def load(
    source: Any,
    map_location: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    timeout: float = 600.0,
    transport: str = "auto",
    **launch_options: Any,
) -> Any:
    """Returns what `torch.load` would, but every process on this node shares one copy of it.

    >>> graphs = graphfeed.load("train.pt", map_location="cpu")
    >>> graphs[0]["x"].dtype
    torch.float32

    A list of samples comes as `Samples`, and a dict of id to sample as a `SampleTable`. Tensors outside those are
    copy-on-write views. It uses a server that holds this source under the same options, or else launches one,
    which leaves with its last user.

    Args:
        source: A path, a glob, "FILE.py:NAME", or an importable function or class.
        map_location: Only the CPU.
        weights_only: False lets a pickle run its own code, as `trust=True` does.
        mmap: Leaves a pack on disk. For any other file it changes nothing.
        timeout, launch_options: As for `launch`.
        transport: "auto", "shm" or "grpc".
    """
    _require_cpu(map_location)
    if transport not in _TRANSPORTS:
        raise UsageError(f"There is no transport {transport!r}. {choices(str(transport), _TRANSPORTS)}")
    if weights_only is not None and launch_options.setdefault("trust", not weights_only) == bool(weights_only):
        raise UsageError("weights_only and trust contradict each other. Pass only one of them.")
    wanted = Wanted(_request(source, bool(mmap), launch_options), transport, timeout)
    if glob := glob_instead_of(Path(wanted.location)):
        return _load_here(wanted.request, glob)
    opened = wanted.find(launched_addresses()) or wanted.launch()
    origin = SourceOrigin.of(wanted, opened)
    if is_in_a_lookup():
        _latest_in_a_lookup.append(opened)
    outline = outline_with_views(opened := mapped.setdefault(origin, opened))
    numbers = {id(collection): number for number, collection in enumerate(collections_of(outline))}

    def finish(leaf: Any) -> Any:
        return _collection(origin, opened, numbers[id(leaf)]) if isinstance(leaf, Collection) else leaf

    return revive(outline, origin.trusts, finish)


def _request(source: Any, mmap: bool, options: dict[str, Any]) -> LoadRequest:
    if hasattr(source, "read"):  # torch.load takes an open file too
        if not isinstance(name := getattr(source, "name", None), str) or not os.path.isfile(name) or source.tell():
            raise UsageError("graphfeed.load cannot share a stream or a buffer. Save it to a file, and pass the path.")
        source = name
    if isinstance(source, Mapping | list | tuple):
        raise UsageError("graphfeed.load takes one source. Call it for each, or name many files with a glob.")
    request = request_for(source, **options)
    (parsed,) = request.sources
    # A worker may need it again after a change of folder.
    is_module = is_python(parsed.location) and not parsed.location.rpartition(":")[0].lower().endswith(".py")
    location = parsed.location if is_module else os.path.join(os.getcwd(), parsed.location)
    is_pack = bool(request.cache) or Path(location, "manifest.json").is_file()
    return dataclasses.replace(
        request, sources=(dataclasses.replace(parsed, location=location),), mmap=mmap and is_pack
    )


def _collection(origin: SourceOrigin, opened: Opened, number: int) -> Samples | SampleTable:
    collection = opened.collections[number]
    count, skipped = collection.store.count, collection.store.skipped
    shelf = Shelf(origin, number, count)
    if len(skipped):
        warnings.warn(
            f"graphfeed, {origin.location}: left out {len(skipped):,} bad samples of {count:,}. "
            f"The first was at position {skipped[0]}; without skip_bad, the error says why.",
            stacklevel=2,
        )
    if collection.ids is not None:
        return SampleTable(shelf)
    return Samples([shelf], np.delete(np.arange(count), skipped) if len(skipped) else range(count))


def _load_here(request: LoadRequest, glob: str) -> Any:
    """One of many small files: nothing is saved by sharing it."""
    path = request.sources[0].location
    advice = (
        f"this process loads many small files, and graphfeed starts no server for each. Load them once with a glob, "
        f"graphfeed.load({glob!r}), and look them up by position: they come in natural order."
    )
    is_plain = not (request.preprocess or request.drop or request.rename or request.skip_bad)
    if not is_plain or not path.lower().endswith((".pt", ".pth")):
        raise UsageError(f"{path}: {advice}")
    try:
        loaded = torch.load(path, "cpu", weights_only=not request.trust)
    except pickle.UnpicklingError as error:
        raise UsageError(f"{path}: {advice}") from error
    if glob not in _pointed_to:
        _pointed_to.add(glob)
        warnings.warn(f"graphfeed: {advice} Until then, torch.load reads each one.", stacklevel=3)
    return loaded


def _require_cpu(map_location: Any) -> None:
    try:
        if callable(map_location):  # as in `lambda storage, location: storage`
            moved = map_location(torch.empty(1).untyped_storage(), "cpu")
            targets = [] if moved is None else [moved.device]
        else:
            targets = list(map_location.values()) if isinstance(map_location, Mapping) else [map_location or "cpu"]
        is_cpu = map_location != 0 and all(torch.device(target).type == "cpu" for target in targets)
    except (RuntimeError, TypeError, AssertionError):  # the last is torch's, where it has no CUDA
        is_cpu = False
    if not is_cpu:
        raise UsageError(
            f"map_location is {map_location!r}, but the one copy is in the CPU's memory. "
            'Pass map_location="cpu", and move each batch to its device.'
        )
