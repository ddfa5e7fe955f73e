"""Reads the split/ folder of an OGB dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..layouts import Layout, Objects
from ..places import naming
from ..pt import NeedsTrustError, read_pickles
from ..samples import as_array
from .ogb_raw import AGAIN, RawFolder, csv_file

Split = dict[Any, np.ndarray]  # positions by node type, or under None
_NAMES = ("train", "valid", "test")
_NOT_SPLITS = "it is not a dict of train, valid and test to arrays of positions.\nSave it as ogb's DatasetSaver does."


def read_splits(raw: RawFolder, official: str, sizes: dict[Any, int]) -> dict[str, Split]:
    """`sizes` says how many positions there are, by type. With several schemes and no official one, it gives all."""
    schemes = sorted(path for path in (raw.root / "split").glob("[!.]*") if path.is_dir())
    schemes = [path for path in schemes if path.name == official] or schemes
    splits = {}
    for scheme in schemes:
        saved = scheme / "split_dict.pt"
        for name, split in (_saved_splits(saved, raw) if saved.exists() else _csv_splits(scheme, raw)).items():
            with naming(scheme, raw.root):
                _check(name, split, sizes)
            splits[f"{scheme.name}_{name}" if len(schemes) > 1 else name] = split
    return splits


def _csv_splits(scheme: Path, raw: RawFolder) -> dict[str, Split]:
    folders = {kind: scheme / kind for kind in raw.nodes if kind and (scheme / kind).is_dir()} or {None: scheme}
    return {name: {kind: raw.whole_numbers(csv_file(path, name)) for kind, path in folders.items()} for name in _NAMES}


def _saved_splits(path: Path, raw: RawFolder) -> dict[str, Split]:
    splits: dict[str, Split] = {}

    def keep(top: Any, _: Objects) -> None:
        if not isinstance(top, dict) or not top.keys() >= set(_NAMES):
            raise LoadError(_NOT_SPLITS)
        for name, value in top.items():
            by_type = value if isinstance(value, dict) else {None: value}
            splits[str(name)] = {kind: _positions(each) for kind, each in by_type.items()}

    with naming(path, raw.root):
        try:
            read_pickles(path, Layout(_NoSamples(), on_top=keep), raw.progress)
        except NeedsTrustError:
            raise LoadError(_NOT_SPLITS) from None
    return splits


class _NoSamples:
    many_files = False

    def add(self, samples: list[Any]) -> None:
        if samples:
            raise LoadError(_NOT_SPLITS)

    def warn(self, message: str) -> None:
        pass


def _positions(saved: Any) -> np.ndarray:
    is_list = type(saved) is list and all(type(item) is int for item in saved)
    positions = np.array(saved) if is_list else as_array(saved)
    if not isinstance(positions, np.ndarray) or positions.ndim != 1:
        raise LoadError(_NOT_SPLITS)
    if len(positions) and positions.dtype.kind not in "iu":  # such as a mask
        raise LoadError(_NOT_SPLITS)
    return np.array(positions, np.int64)


def _check(name: str, split: Split, sizes: dict[Any, int]) -> None:
    for kind, positions in split.items():
        if kind not in sizes:
            raise LoadError(f"{printable(name)} does not go by the node types of the graph.\n{AGAIN}")
        for row in np.flatnonzero((positions < 0) | (positions >= sizes[kind]))[:1]:
            raise LoadError(
                f"row {row + 1} of {printable(name)} is {positions[row]}, but the positions are 0 to "
                f"{sizes[kind] - 1}.\n{AGAIN}"
            )
