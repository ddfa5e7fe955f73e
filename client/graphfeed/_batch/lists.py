"""Fields that come encoded, in one array of bytes each: those with the rule `list`, and sparse tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from graphfeed_common.tensors import to_tensor
from graphfeed_protos import values as codec

from .join_sparse import join_sparse
from .parts import GRAPHS, REAL, Node


class Decoded(NamedTuple):
    value: Any  # on the CPU
    has_tensors: bool


def compile_lists(tree: Node) -> list[tuple[int, Callable[[list[Any]], Decoded]]]:
    """Each one's array, with a function that decodes it from the batch's parts."""
    if tree["kind"] in ("values", "sparse"):
        return [(tree["array"], partial(_values if tree["kind"] == "values" else _sparse, tree))]
    return list(dict(each for _, child in tree.get("children", ()) for each in compile_lists(child)).items())


def _values(node: Node, parts: list[Any]) -> Decoded:
    has_tensors, graphs = False, parts[GRAPHS]

    def convert(array: np.ndarray) -> torch.Tensor:
        nonlocal has_tensors
        has_tensors = True
        return to_tensor(array)

    members = max(parts[REAL], 1) if node["static"] else graphs
    values = codec.decode(parts[node["array"]].numpy().data, members, convert)
    return Decoded(values + [None] * (graphs - members), has_tensors)


def _sparse(node: Node, parts: list[Any]) -> Decoded:
    samples = codec.decode(parts[node["array"]].numpy().data, parts[GRAPHS])
    return Decoded(join_sparse(samples, node["layout"], node["rule"]), True)
