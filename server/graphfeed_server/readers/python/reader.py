"""Sources that run code: a user's `Dataset`, sequence, iterable or factory, and pickles under --trust."""

import contextlib
import copy
import dataclasses
import inspect
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, cast

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..layouts import Layout, LiveSamples, Objects, add_container, samples_of_part
from ..layouts.pyg_joined import warn_of_later_attributes
from ..pt import is_torch_file
from ..samples import Sink, keeps_as_saved
from .objects import Outermost, Snapshots, hash_of, private_copy
from .preprocess import Preprocessed
from .siblings import enter_folder
from .user_code import add_likely_homes, find, folder_of, run, sample_from

_PROBES = 8
_PYTHON_2 = "latin1"  # in which its strings, and the bytes of its arrays, come through unchanged
_RANDOM = (
    "its __getitem__ gives different samples for the same index, and the server holds one draw of each. "
    "Move random augmentation to the client's sample_transform=."
)


def read_python(spec: str, sink: Sink, arguments: dict[str, Any]) -> None:
    source = find(spec)
    is_iterable = hasattr(source, "__getitem__") or hasattr(source, "__iter__")
    if inspect.isclass(source) or (callable(source) and not is_iterable):
        source = run(partial(source, **arguments), "calling it")
    elif arguments:
        raise LoadError("--arg is for a function or a class, and this is neither.\nName the one that builds it.")
    _add_top(source, sink, folder_of(spec))


def read_trusted_pickles(path: Path, sink: Sink, progress: Progress) -> None:
    size = path.stat().st_size
    add_likely_homes(path)
    with path.open("rb") as file:
        load = _torch_load if (is_torch := is_torch_file(file.peek(32))) else partial(pickle.load, encoding=_PYTHON_2)
        first = run(lambda: load(file), "loading it")
        if is_torch or file.tell() == size:
            _add_top(first, sink)
        else:
            rest = (load(file) for _ in iter(lambda: file.tell() < size, False))
            _ObjectReader(sink).add_samples(chain.from_iterable(map(samples_of_part, chain([first], rest))))
    progress.read(size)


def trusted_loads(data: bytes) -> Any:
    """The pickle of a numpy array of objects."""
    array = run(lambda: pickle.loads(data, encoding=_PYTHON_2), "loading it")
    if isinstance(array, np.ndarray) and array.dtype == object:
        for at in np.ndindex(array.shape):
            array[at] = run(partial(_converted, array[at]), "reading it")
    return array


def _add_top(source: Any, sink: Sink, folder: str = "") -> None:
    add_container(source, sink, _LiveObjects(source, folder, Layout.of(sink).preprocesses))


class _LiveObjects(Objects):
    def __init__(self, top: Any, folder: str, preprocesses: bool) -> None:
        super().__init__(are_as_saved=True)
        self._top, self._folder, self._preprocesses = top, folder, preprocesses
        self._mappings: dict[int, tuple[Any, Any]] = {}  # one of the user's may read its values anew each time

    def look(self, value: Any) -> Any:
        if type(value) is dict or isinstance(value, list | tuple | type | LiveSamples):
            return value
        if id(value) in self._mappings:
            return self._mappings[id(value)][1]
        looked = sample_from(Outermost(cast(Sink, None)).convert, value, "reading it")
        if isinstance(value, Mapping) and not isinstance(value, dict):
            self._mappings[id(value)] = value, looked
        is_dataclass_of_samples = (
            dataclasses.is_dataclass(value) and hasattr(value, "__getitem__") and hasattr(value, "__len__")
        )
        return (
            LiveSamples(value)
            if (looked is value or is_dataclass_of_samples) and self._gives_samples(value)
            else looked
        )

    def convert(self, value: Any, name: str) -> Any:
        return run(lambda: _converted(value), f"reading {name or 'it'}")

    def add_dataset(self, container: Any, layout: Layout) -> None:
        _ObjectReader(layout, self._folder).add_source(self._mappings.get(id(container), [container])[-1])

    def add_samples(self, samples: Any, layout: Layout) -> None:
        reader = _ObjectReader(layout, self._folder)
        reader.add_source(samples.source) if isinstance(samples, LiveSamples) else reader.add_samples(iter(samples))

    def _gives_samples(self, value: Any) -> bool:
        if isinstance(value, str | bytes | bytearray | set | frozenset | np.ndarray | np.generic):
            return value is self._top and isinstance(value, set | frozenset)
        if value is self._top or _is_dataset(value) or isinstance(value, Sequence | Iterator):
            return True
        # What --preprocess turns into a sample may have items too, such as a molecule's atoms.
        is_indexed = hasattr(value, "__getitem__") and hasattr(value, "__len__") and not hasattr(value, "shape")
        return is_indexed and not self._preprocesses


def _is_dataset(value: Any) -> bool:
    return any(ancestor.__name__ == "Dataset" for ancestor in type(value).__mro__)


class _ObjectReader:
    def __init__(self, sink: Sink, folder: str = "") -> None:
        self._layout, self._folder = Layout.of(sink), folder
        self._preprocessed = cast(Preprocessed, self._layout.inner)

    def add_source(self, source: Any) -> None:
        self._layout.found_at, self._layout.was_one_sample = None, False
        ancestors = {ancestor.__name__ for ancestor in type(source).__mro__}
        if collated := run(lambda: _collated_graphs(source), "splitting it"):
            self.add_samples(collated)
        elif _is_batch(source) and not keeps_as_saved() and self._layout.splits_batch(source, alone=True):
            self.add_samples(iter(self._graphs_of(source)))
        elif isinstance(source, Mapping | tuple) or "BaseData" in ancestors:
            Objects().add_dataset(run(lambda: _converted(source), "reading it"), self._layout)
        elif isinstance(source, str | bytes) or ancestors & {"DataFrame", "DataLoader"}:
            raise _not_samples(source)
        elif hasattr(source, "__getitem__") and hasattr(source, "__len__") and "IterableDataset" not in ancestors:
            self._layout.found_at = ()
            self._add_indexed(source)
        elif hasattr(source, "__iter__"):
            self._layout.found_at = ()
            self.add_samples(run(lambda: iter(source), "iterating over it"))
        else:
            raise _not_samples(source)

    def add_samples(self, samples: Iterator[Any]) -> None:
        preprocessed, end = self._preprocessed, object()
        snapshots = Snapshots(preprocessed.inner)
        for position in count():
            self._enter_folder()
            sample = run(lambda: next(samples, end), f"asking for sample {position}")
            if sample is end:
                break
            for each in self._samples_in(sample):
                if preprocessed.workers and preprocessed.steps:
                    preprocessed.add_to_workers(sample_from(private_copy, each, "copying it for --preprocess"))
                else:
                    snapshots.add(preprocessed.apply(each, copy_first=True))  # samples may share their tensors
        snapshots.flush()

    def _add_indexed(self, source: Any) -> None:
        preprocessed, length = self._preprocessed, len(source)
        probed = set() if isinstance(source, list) else set(np.linspace(0, length - 1, _PROBES, dtype=int).tolist())
        preprocessed.progress.samples_total = 0 if self._layout.many_files else length

        def asked(index: int, warn: Callable[[str], None]) -> Iterator[Any]:
            sample = sample_from(source.__getitem__, index, "__getitem__")
            digest = _digest(sample) if index in probed else None
            yield sample
            # Only now, because asking again may change the first answer.
            if digest is not None and _digest(sample_from(source.__getitem__, index, "__getitem__")) != digest:
                warn(_RANDOM)

        def made(index: int, warn: Callable[[str], None]) -> Iterator[Any]:
            self._enter_folder()
            self._layout.warn = cast(Any, warn)  # the worker's own copy
            for sample in asked(index, warn):
                for each in self._samples_in(sample):
                    yield preprocessed.apply(each, copy_first=True, warn=warn)
                self._enter_folder()

        if not preprocessed.workers or (type(source) is list and (not preprocessed.steps or self._layout.many_files)):
            return self.add_samples(sample for index in range(length) for sample in asked(index, self._layout.warn))
        with contextlib.closing(preprocessed.spread(made, 0)) as spread:
            for index in range(length):
                spread.add(index)
            spread.finish()

    def _enter_folder(self) -> None:
        if self._folder and self._preprocessed.steps:
            enter_folder(self._folder)

    def _samples_in(self, item: Any) -> list[Any]:
        splits = _is_batch(item) and not keeps_as_saved() and self._layout.splits_batch(item, alone=False)
        return self._graphs_of(item) if splits else [item]

    def _graphs_of(self, batch: Any) -> list[Any]:
        warn_of_later_attributes(batch, batch._slice_dict, self._layout.warn)
        return run(lambda: _split_batch(batch), "splitting a Batch")


def _converted(value: Any) -> Any:
    return Snapshots(cast(Sink, None)).convert(value)  # only `add` uses the sink


def _not_samples(source: Any) -> LoadError:
    return LoadError(
        f"it gives a {type(source).__name__}, which does not hold samples one by one.\n"
        "Name a Dataset, a sequence or an iterable of samples, or a function that returns one."
    )


def _digest(sample: Any) -> int:
    return hash_of(sample_from(_converted, sample, "reading it"))


def _torch_load(file: Any) -> Any:
    import torch

    try:
        return torch.load(file, "cpu", weights_only=False)
    except UnicodeDecodeError:  # torch takes the strings of Python 2 for UTF-8, which an array's bytes are not
        file.seek(0)
        return torch.load(file, "cpu", weights_only=False, encoding=_PYTHON_2)


def _is_batch(value: Any) -> bool:
    pyg = sys.modules.get("torch_geometric.data")
    return bool(pyg and pyg.Batch in type(value).__mro__ and hasattr(value, "_slice_dict"))


def _split_batch(batch: Any) -> list[Any]:
    batch = copy.copy(batch)
    batch._slice_dict = defaultdict(dict, batch._slice_dict)  # PyG leaves out a node type that has only a count
    graphs = batch.to_data_list()
    joined = {store._key: store for store in batch.stores}
    for store in sys.modules["torch_geometric.data"].Batch.from_data_list(graphs).stores:
        for key, value in store.items():  # PyG would cut an attribute that has since grown by its old slices
            if getattr(value, "shape", None) != getattr(joined[store._key].get(key, value), "shape", None):
                raise LoadError(
                    f"field {printable(key)}: its slices do not match its values.\nSave a list of the graphs."
                )
    return graphs


def _collated_graphs(source: Any) -> Iterator[Any] | None:
    """A live `(data, slices, ...)` is split by PyG itself, which knows a subclass's own dimensions."""
    pyg = sys.modules.get("torch_geometric.data")
    if not pyg or type(source) is not tuple or len(source) < 2 or not isinstance(source[1], dict | None):
        return None
    data, slices, kind = source[0], source[1], source[-1]
    if inspect.isclass(kind) and hasattr(kind, "from_dict"):
        data = kind.from_dict(data)
    if not isinstance(data, pyg.Data | pyg.HeteroData):
        return None
    dataset = pyg.InMemoryDataset()
    dataset._data, dataset.slices = data, slices
    return map(dataset.get, range(dataset.len()))
