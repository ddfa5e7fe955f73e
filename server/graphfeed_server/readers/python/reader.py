"""Sources that run code: a user's `Dataset`, sequence, iterable or factory, and pickles under --trust."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError

from ...progress import Progress
from ..layouts import add_container
from ..pt.reader import is_torch_file, samples_of_part
from ..samples import BadSample, Sink, SparseTensor
from .objects import Snapshots, private_copy
from .preprocess import apply, preprocessed, unwrapped
from .user_code import USER_ERRORS, describe, find

_PROBES = 8
_RANDOM = (
    "its __getitem__ gives different samples for the same index, and the server holds one draw of each. "
    "Move random augmentation to the client's transform=."
)


def read_python(spec: str, sink: Sink) -> None:
    _LiveReader(sink).read_python(spec)


def read_trusted_pickles(path: Path, sink: Sink, progress: Progress) -> None:
    _LiveReader(sink).read_trusted(path, progress)


class _LiveReader:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._functions = unwrapped(sink)

    def read_python(self, spec: str) -> None:
        source = find(spec)
        is_iterable = hasattr(source, "__getitem__") or hasattr(source, "__iter__")
        if inspect.isclass(source) or (callable(source) and not is_iterable):
            source = _run(source, "calling it")
        self._add_source(source)

    def read_trusted(self, path: Path, progress: Progress) -> None:
        size = path.stat().st_size
        sys.path += [
            str(path.absolute().parent),
            os.getcwd(),
        ]  # where the file's own classes are likely to be
        with path.open("rb") as file:
            if is_torch_file(file.peek(32)):
                import torch

                self._add_source(_run(lambda: torch.load(file, "cpu", weights_only=False), "loading it"))
            else:
                parts = (pickle.load(file) for _ in iter(lambda: file.tell() < size, False))
                first = _run(lambda: next(parts), "loading it")
                if file.tell() == size:
                    self._add_source(first)
                else:
                    self._add_samples(chain.from_iterable(map(samples_of_part, chain([first], parts))))
        progress.read(size)

    def _add_source(self, source: Any) -> None:
        ancestors = {ancestor.__name__ for ancestor in type(source).__mro__}
        if collated := _run(lambda: _collated_graphs(source), "splitting it"):
            self._add_samples(collated)
        elif isinstance(source, Mapping | tuple) or "BaseData" in ancestors:
            container = _run(lambda: Snapshots(self._sink).convert(source), "reading it")
            add_container(container, preprocessed(self._sink, self._functions))
        elif isinstance(source, str | bytes) or ancestors & {"DataFrame", "DataLoader"}:
            raise _not_samples(source)
        elif hasattr(source, "__getitem__") and hasattr(source, "__len__") and "IterableDataset" not in ancestors:
            self._add_samples(self._indexed(source))
        elif hasattr(source, "__iter__"):
            self._add_samples(_run(lambda: iter(source), "iterating over it"))
        else:
            raise _not_samples(source)

    def _add_samples(self, samples: Iterator[Any]) -> None:
        snapshots, end = Snapshots(self._sink), object()
        functions = self._functions and [private_copy, *self._functions]  # samples may share their tensors
        for position in count():
            sample = _run(lambda: next(samples, end), f"asking for sample {position}")
            if sample is end:
                break
            snapshots.add(apply(functions, sample))
        snapshots.flush()

    def _indexed(self, source: Any) -> Iterator[Any]:
        length = len(source)
        probed = set() if isinstance(source, list) else set(np.linspace(0, length - 1, _PROBES, dtype=int).tolist())
        is_random = False
        for index in range(length):
            sample = _get(source, index)
            digest = self._digest(sample) if index in probed else None
            yield sample
            if digest is not None:  # only now, because asking again may change the first answer
                is_random |= self._digest(_get(source, index)) != digest
        if is_random:
            self._sink.warn(_RANDOM)

    def _digest(self, sample: Any) -> int:
        try:
            return _hash(Snapshots(self._sink).convert(sample))
        except (TypeError, ValueError, RuntimeError):
            return 0


def _run(action: Callable[[], Any], doing: str) -> Any:
    try:
        return action()
    except (MemoryError, LoadError):
        raise
    except USER_ERRORS as error:
        raise LoadError(f"{doing} raised {describe(error)}.\nFix that, and start again.") from error


def _not_samples(source: Any) -> LoadError:
    return LoadError(
        f"it gives a {type(source).__name__}, which does not hold samples one by one.\n"
        "Name a Dataset, a sequence or an iterable of samples, or a function that returns one."
    )


def _get(source: Any, index: int) -> Any:
    try:
        return source[index]
    except MemoryError:
        raise
    except USER_ERRORS as error:
        return BadSample(f"__getitem__ raised {describe(error)}.")


def _hash(value: Any) -> int:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hash((value.shape, value.tobytes()))
    if isinstance(value, SparseTensor):
        return _hash([value.indices, value.values])
    if isinstance(value, dict | list | tuple):
        return hash(tuple(map(_hash, value.values() if isinstance(value, dict) else value)))
    return hash(repr(value)) if isinstance(value, int | float | str | bytes | np.generic) else 0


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
