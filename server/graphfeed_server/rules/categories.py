"""The rule `category`: names become codes."""

import reprlib
from itertools import islice
from typing import Any

import numpy as np

from ..store.context import Context
from ..store.gatherers import ArrayGatherer
from .casting import Piece
from .lists import Chunks
from .rectangles import gathered_piece
from .schema import is_unicode


def coded(chunks: Chunks, name: str, context: Context) -> tuple[list[Piece], list[Any]]:
    """The codes count the names as they first appear."""
    codes: dict[Any, int] = {}
    gatherers = [ArrayGatherer(name, context, "int64", ndim) for ndim in (0, 1)]
    for chunk, positions in chunks:
        found: list[tuple[list[np.ndarray], list[int]]] = [([], []), ([], [])]
        for value, position in zip(map(_plain, chunk), positions):
            is_several = isinstance(value, list | tuple)
            names = (
                [_plain(each) if isinstance(each, np.generic) else each for each in value] if is_several else [value]
            )
            kinds = {int if kind is bool else kind for kind in map(type, [*names, *islice(codes, 1)])}
            if (kinds <= {str} and all(map(is_unicode, names))) or (
                kinds <= {int} and all(abs(n) < 2**63 for n in names)
            ):
                array = np.array([codes.setdefault(each, len(codes)) for each in names], np.int64)
                found[is_several][0].append(array if is_several else array.reshape(()))
                found[is_several][1].append(position)
            else:
                problem = f"{reprlib.repr(value)} is no category: they are all valid strings, or all int64."
                context.faults.sample(position, name, problem)
        for gatherer, (arrays, good) in zip(gatherers, found):
            if arrays:
                gatherer.add(arrays, good)
    names = [int(each) if type(each) is bool else each for each in codes]
    return [gathered_piece(each) for each in gatherers if len(each)], names


def recoded(data: np.ndarray, names: list[Any], new_names: list[Any]) -> np.ndarray:
    code = {name: at for at, name in enumerate(new_names)}
    narrow = np.min_scalar_type(len(new_names))
    return np.array([code[name] for name in names], narrow)[data]


def _plain(value: Any) -> Any:
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM"
    return value.tolist() if is_numpy else value
