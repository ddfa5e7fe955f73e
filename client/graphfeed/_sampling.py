"""From the arguments of `neighbors` and `links` to what a server is asked to sample."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from graphfeed_common.tensors import to_array
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPE_NAMES
from graphfeed_protos.errors import UsageError

from ._options import Budget, Settings, whole_number


def of_nodes(fanouts: Any, nodes: Any) -> pb.Sampling:
    sampling = pb.Sampling(fan_outs=_fan_outs(fanouts))
    if isinstance(nodes, tuple | list) and len(nodes) == 2 and isinstance(nodes[0], str):
        sampling.seed_type.append(nodes[0])
        nodes = nodes[1]
    if nodes is not None and not isinstance(nodes, str):
        nodes = _array(nodes, "nodes")
        if nodes.dtype == bool and nodes.ndim == 1:
            sampling.mask_length, nodes = len(nodes), np.flatnonzero(nodes)
    _give(sampling.seeds, nodes, "nodes")
    return sampling


def of_links(fanouts: Any, edges: Any, labels: Any, negatives: Any) -> pb.Sampling:
    negatives = 0 if negatives is None else negatives
    if not isinstance(negatives, numbers.Real) or not 0 <= float(negatives) < math.inf:
        raise UsageError(f"negatives is how many to draw for each seed, such as 1.0 or 0; got {negatives!r}.")
    sampling = pb.Sampling(fan_outs=_fan_outs(fanouts), are_links=True, negatives=float(negatives))
    if isinstance(edges, tuple | list) and len(edges) == 3 and _is_type(edges):
        edges = edges, None
    if isinstance(edges, tuple | list) and len(edges) == 2 and _is_type(edges[0]):
        sampling.seed_type.extend(_words(edges[0]))
        edges = edges[1]
    _give(sampling.seeds, edges, "edges")
    _give(sampling.labels, labels, "labels")
    return sampling


def check_settings(settings: Settings) -> None:
    refused = {
        "a Budget": isinstance(settings.batch_size, Budget),
        "follow_batch=": settings.follow_batch,
        "sample_transform=": settings.sample_transform,
        "collate_fn=": settings.collate_fn,
    }
    for option in filter(refused.get, refused):
        raise UsageError(
            f"neighbors() and links() give one graph for each step's seeds, so {option} cannot apply. "
            "Give batch_size a number of seeds, and change a batch with transform=."
        )


def _fan_outs(fanouts: Any) -> list[pb.FanOut]:
    by_type = fanouts if isinstance(fanouts, Mapping) else {(): fanouts}
    for kind, counts in by_type.items():
        if not _is_type(kind) or not isinstance(counts, Iterable) or isinstance(counts, str):
            raise UsageError(
                "fanouts is a number for each hop, such as [15, 10], or a dict of such lists by edge type; "
                f"got {fanouts!r:.200}."
            )
    return [
        pb.FanOut(edge_type=_words(kind), counts=[whole_number("A fan-out", count, -1) for count in counts])
        for kind, counts in by_type.items()
    ]


def _is_type(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, tuple | list) and all(isinstance(each, str) for each in value))


def _words(kind: Any) -> list[str]:
    return [kind] if isinstance(kind, str) else list(kind)


def _give(given: pb.Given, value: Any, name: str) -> None:
    if isinstance(value, str):
        if not value:
            raise UsageError(f"{name} is an empty string. Name a field, or pass None.")
        given.field = value
    elif value is not None:
        array = _array(value, name)
        given.dtype, given.data = DTYPE_NAMES[array.dtype], array.tobytes()
        given.shape.extend(array.shape)


def _array(value: Any, name: str) -> np.ndarray:
    """Python's floats become float32, as in torch."""
    try:
        if isinstance(value, torch.Tensor):
            return np.asarray(to_array(value.detach().cpu()))
        array = np.asarray(sorted(value) if isinstance(value, set | frozenset) else value)
    except (TypeError, ValueError, RuntimeError):
        array = np.empty(0, object)
    if array.dtype not in DTYPE_NAMES:
        raise UsageError(f"{name} must be a field's name, or a tensor or array of numbers; got {value!r:.200}.")
    if not isinstance(value, np.ndarray) and array.dtype == np.float64:
        return array.astype(np.float32 if array.size else np.int64)
    return array
