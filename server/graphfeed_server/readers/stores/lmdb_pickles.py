"""LMDB whose values are pickled samples."""

import pickle
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError

from ...memory import OutOfMemoryError
from ...progress import Progress
from ..chunks import Sized
from ..pt import NeedsTrustError
from ..pt.pickle_scan import PickleScanner
from ..pt.unpickle import unpickle
from ..python.objects import Snapshots
from ..python.user_code import add_likely_homes, sample_from
from ..samples import BadSample, Sink
from .lmdb_file import sample_values
from .lmdb_folders import add_shards, holds_shards, is_environment

_SUFFIX = ".lmdb"
_SCANNED_AT_ONCE = 1 << 18


def is_lmdb_folder(folder: Path) -> bool:
    return is_environment(folder) or holds_shards(folder, _SUFFIX)


def read_lmdb(path: Path, sink: Sink, progress: Progress, *, trusts: bool = False) -> None:
    if trusts:
        add_likely_homes(path)
    add_shards(path, _SUFFIX, partial(_samples_in, progress=progress, trusts=trusts), sink)


def _samples_in(path: Path, sink: Sink, *, progress: Progress, trusts: bool) -> Iterator[Sized]:
    """Under --trust too, only what needs it goes to the real unpickler: that cannot read PyG 1's graphs."""
    for keys, values in _runs(sample_values(path, sink, progress)):
        scanner = PickleScanner(np.frombuffer(bytearray().join(values), np.uint8))
        for key, value, (start, end) in zip(keys, values, pairwise(accumulate(map(len, values), initial=0))):
            try:
                if scanner.scan(start, end) != end:
                    raise LoadError("more bytes follow its pickle.")
                sample = unpickle(scanner)
            except NeedsTrustError as error:
                if not trusts:
                    raise NeedsTrustError(f"key {key}: {error}") from None
                sample = _trusted(value, sink)
            except OutOfMemoryError:
                raise
            except LoadError as error:
                why = str(error).partition("\n")[0].removeprefix("the file is damaged or cut off: ")
                sample = BadSample(
                    f"the value under the key {key} in {path.name} cannot be read: {why}\n"
                    "If the values are not pickles, read them in a FILE.py:NAME source."
                )
            yield sample, len(value)


def _runs(entries: Iterator[tuple[str, bytes]]) -> Iterator[tuple[list[str], list[bytes]]]:
    """A scanner takes longer to set up than a small pickle to read, so a run of them shares one."""
    keys, values, size = [], [], 0
    for key, value in entries:
        keys.append(key)
        values.append(value)
        if (size := size + len(value)) > _SCANNED_AT_ONCE:
            yield keys, values
            keys, values, size = [], [], 0
    if keys:
        yield keys, values


def _trusted(value: bytes, sink: Sink) -> Any:
    return sample_from(lambda data: Snapshots(sink).convert(pickle.loads(data, encoding="latin1")), value, "loading it")
