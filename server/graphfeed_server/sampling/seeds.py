"""What a client wants sampled: its seeds, their labels and the fan-outs, checked against the graph."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphfeed_common.batches.schema import key_text
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import UsageError, choices

from ..rules.schema import Field, Group, child_name
from .graph import EdgeType, Graph, NodeType, Values

MOST_HOPS, MOST_NEGATIVES = 64, 10_000


@dataclass
class Seeds:
    owner: NodeType | EdgeType
    count: int
    ends: tuple[np.ndarray, ...]  # one array of nodes, or two for links; none for all the nodes
    is_mask: bool = False
    labels: np.ndarray | None = None
    negatives: float = 0
    warnings: list[str] = field(default_factory=list)

    @property
    def end_types(self) -> list[NodeType]:
        return [self.owner] if isinstance(self.owner, NodeType) else [self.owner.source, self.owner.target]

    def nodes_at(self, places: np.ndarray) -> list[np.ndarray]:
        """For each end. They are clipped, because a mapped file may come to hold any bytes."""
        chosen = [each[places] for each in self.ends] or [places]
        return [each.astype(np.int64).clip(0, kind.count - 1) for each, kind in zip(chosen, self.end_types)]

    def input_ids(self, places: np.ndarray) -> np.ndarray:
        """As in PyG."""
        return self.nodes_at(places)[0] if self.is_mask else places.astype(np.int64)


def find_seeds(graph: Graph, sampling: pb.Sampling) -> Seeds:
    seeds = (_seed_links if sampling.are_links else _seed_nodes)(graph, sampling)
    if not seeds.count:
        raise UsageError(f"{graph.name}: there is no seed among these {'edges' if sampling.are_links else 'nodes'}.")
    return seeds


def find_fan_outs(graph: Graph, sampling: pb.Sampling) -> dict[EdgeType, list[int]]:
    """In the graph's order of types."""
    given: dict[EdgeType | None, list[int]] = {}
    for each in sampling.fan_outs:
        if (kind := graph.edge_type(list(each.edge_type)) if each.edge_type else None) in given:
            raise UsageError(f"The fan-outs name the edge type {key_text(kind and kind.key)} twice. Leave out one.")
        given[kind] = list(each.counts)
    if lacking := [key_text(kind.key) for kind in graph.edges.values() if kind not in given and None not in given]:
        raise UsageError(f"The fan-outs lack the edge type {', '.join(lacking)}. Give it zeros to follow none of it.")
    hops = sorted(set(map(len, given.values())))
    if len(hops) != 1 or hops[0] > MOST_HOPS or any(count < -1 for each in given.values() for count in each):
        raise UsageError(
            f"Every edge type needs the same number of hops, at most {MOST_HOPS}, each with a fan-out of -1 or more; "
            f"got {str(list(given.values()))[:200]}."
        )
    fan_outs = {kind: given[kind if kind in given else None] for kind in graph.edges.values()}
    for kind in (kind for kind, counts in fan_outs.items() if any(counts) and not kind.fields):
        raise graph.without_edges(kind.group)
    return fan_outs


def _seed_nodes(graph: Graph, sampling: pb.Sampling) -> Seeds:
    words, name = list(sampling.seed_type), sampling.seeds.field
    if graph.has_types and not words and name in graph.nodes:
        words, name = [name], ""
    if graph.has_types and not words:
        raise UsageError(
            f"{graph.name} has node types, so pass nodes=(TYPE, {repr(name) if name else 'IDS'}), or just a type. "
            f"{choices(name, list(map(str, graph.nodes)))}"
        )
    kind = graph.node_type(key_text(tuple(words))) if words else graph.nodes[None]
    given = _named(graph, kind.group, name) if name else _sent(sampling.seeds)
    if given is None:
        return Seeds(kind, kind.count, ())
    what, array = f"{graph.name}, field {name}" if name else "nodes", _integers(given, sampling.seeds, "nodes")
    if array.ndim != 1:
        raise UsageError(f"{what}: it has the shape {list(array.shape)}. Pass one flat mask, or flat ids, as nodes=.")
    if sampling.HasField("mask_length") or array.dtype == bool:
        if (length := len(array) if array.dtype == bool else sampling.mask_length) != kind.count:
            raise UsageError(f"{what}: the mask has {length:,} entries, and {_of(graph, kind)}. Pass one for each.")
        array, is_mask = np.flatnonzero(array) if array.dtype == bool else array, True
    elif len(array) == kind.count > 2 and array.max() <= 1:
        remedy = f"serve it with --dtype {child_name(kind.group.name, name)}=bool" if name else "pass it as bools"
        raise UsageError(f"{what}: it has a 0 or 1 for each node, so it may be a mask or ids. If a mask, {remedy}.")
    else:
        is_mask = False
    _check_range(what, array, graph, kind)
    return Seeds(kind, len(array), (array,), is_mask)


def _seed_links(graph: Graph, sampling: pb.Sampling) -> Seeds:
    words, name = list(sampling.seed_type), sampling.seeds.field
    is_field = any(name in kind.group.children for kind in graph.edges.values())
    if graph.has_types and not words and name and not is_field:
        words, name = [name], ""
    if graph.has_types and not words and len(graph.edges) != 1:
        known, pairs = choices("", list(map(key_text, graph.edges))), repr(name) if name else "PAIRS"
        raise UsageError(f"{graph.name} has edge types, so pass edges=(TYPE, {pairs}), or just a type. {known}")
    kind = graph.edge_type(words) if words else next(iter(graph.edges.values()))
    given, ends = _named(graph, kind.group, name) if name else _sent(sampling.seeds), kind.ends
    if given is not None:
        what, array = f"{graph.name}, field {name}" if name else "edges", _integers(given, sampling.seeds, "edges")
        array = array.T if isinstance(given, Values) and given.field.join == "index" and not given.field.axis else array
        if array.ndim != 2 or len(array) != 2 or array.dtype == bool:
            raise UsageError(f"{what}: it has the shape {list(array.shape)}. Pass integer node ids as [2, K].")
        ends = array[0], array[1]
        for end, end_type in zip(ends, (kind.source, kind.target)):
            _check_range(what, end, graph, end_type)
    if not 0 <= sampling.negatives <= MOST_NEGATIVES:
        raise UsageError(f"negatives must be from 0 to {MOST_NEGATIVES:,} for each seed; got {sampling.negatives}.")
    seeds = Seeds(kind, len(ends[0]), ends, negatives=sampling.negatives)
    labels = _named(graph, kind.group, sampling.labels.field) if sampling.labels.field else _sent(sampling.labels)
    if labels is not None:
        _add_labels(seeds, labels.whole() if isinstance(labels, Values) else labels)
    elif isinstance(stored := kind.group.children.get(name.removesuffix("_index")), Field) and stored.dtype:
        values = graph.values(stored)
        if (
            name.endswith("_index")
            and values.shape == (seeds.count,)
            and np.count_nonzero(values.whole()) < seeds.count
        ):
            seeds.warnings.append(
                f"every edge in {name} counts as a positive, and {stored.name} is 0 for some. If those are negatives, "
                f"pass labels={name.removesuffix('_index')!r} and negatives=0."
            )
    return seeds


def _add_labels(seeds: Seeds, labels: np.ndarray) -> None:
    if labels.shape[:1] != (seeds.count,):
        raise UsageError(f"labels has the shape {list(labels.shape)}. Pass one for each of the {seeds.count:,} edges.")
    if seeds.negatives and labels.dtype.kind not in "biuf":
        raise UsageError("With negatives, labels must be real numbers, and not bfloat16. Convert them to float32.")
    if seeds.negatives and labels.size and labels.min() == 0:  # as in PyG, 0 is for the negatives
        if labels.dtype.kind in "iu" and labels.max() == np.iinfo(labels.dtype).max:
            raise UsageError(f"With negatives, labels from 0 gain 1, which {labels.dtype} cannot hold. Pass int64.")
        if ((labels == 0) | (labels == 1)).all() and labels.any():
            seeds.warnings.append(
                "its labels are 0 and 1, and as in PyG they become 1 and 2 beside the negatives that are drawn. "
                "If the edges labelled 0 are your negatives, pass negatives=0."
            )
        labels = labels.astype(np.int64) + 1 if labels.dtype == bool else labels + labels.dtype.type(1)
    seeds.labels = labels


def _named(graph: Graph, group: Group, name: str) -> Values:
    tensors = {str(key): each for key, each in group.children.items() if isinstance(each, Field) and each.dtype}
    if name not in tensors:
        raise UsageError(
            f"{graph.name} has no tensor {name}{f' in {group.name}' * bool(group.name)}. {choices(name, tensors)}"
        )
    return graph.values(tensors[name])


def _sent(given: pb.Given) -> np.ndarray | None:
    if not given.dtype:
        return None
    if given.dtype not in DTYPES or math.prod(given.shape) * DTYPES[given.dtype].itemsize != len(data := given.data):
        raise UsageError("An array's bytes do not match its dtype and shape.")
    return np.frombuffer(data, DTYPES[given.dtype]).reshape(tuple(given.shape))


def _integers(given: Values | np.ndarray, message: pb.Given, option: str) -> np.ndarray:
    """Or bools."""
    dtype = given.field.dtype if isinstance(given, Values) else message.dtype
    if DTYPES[dtype].kind not in "biu":
        raise UsageError(f"{message.field or option} is {dtype}, and {option}= takes integer ids or a mask of bools.")
    return given.stored() if isinstance(given, Values) else given


def _check_range(what: str, ids: np.ndarray, graph: Graph, kind: NodeType) -> None:
    if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < kind.count:
        at = int(ids.argmin() if ids.min() < 0 else ids.argmax())
        raise UsageError(f"{what}: seed {at} is node {ids[at]}, but {_of(graph, kind)}, counted from 0.")


def _of(graph: Graph, kind: NodeType) -> str:
    return f"{graph.name} has {kind.count:,} nodes{f' of the type {kind.key}' * graph.has_types}"
