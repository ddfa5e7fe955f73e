"""Draws the neighbourhood of one step's seeds, in the order of PyG's samplers."""

import math
from dataclasses import dataclass, field

import numpy as np
import xxhash

from graphfeed_protos.errors import LimitError

from .. import memory
from .graph import EdgeType, Graph, NodeType
from .hop import Hop, fill_at_random
from .index import Indexes
from .numbering import Numbering, grown
from .seeds import Seeds

_BYTES_PER_EDGE = 80  # here, in the numbering and in the batch


@dataclass
class Draw:
    """Its arrays last until the next draw."""

    places: np.ndarray  # of its seeds, among all
    real: int  # of those, that are no repeats
    label_index: np.ndarray = field(init=False)  # for links
    nodes: dict[NodeType, np.ndarray] = field(default_factory=dict)
    edges: dict[EdgeType, np.ndarray] = field(default_factory=dict)  # rows of sources, targets and ids
    per_hop: dict[NodeType | EdgeType, list[int]] = field(default_factory=dict)


class Sampler:
    """For one caller at a time."""

    def __init__(self, graph: Graph, seeds: Seeds, fan_outs: dict[EdgeType, list[int]], indexes: Indexes) -> None:
        self._seeds, self._fan_outs = seeds, fan_outs
        self._hops = max(map(len, fan_outs.values()), default=0)
        self._indexes = {kind: indexes.of(kind) for kind, counts in fan_outs.items() if kind.count and any(counts)}
        self._numberings = {kind: Numbering(kind.count) for kind in graph.nodes.values()}
        self._edges = {kind: np.empty((3, 0), np.int64) for kind in fan_outs}

    def draw(self, seed: int, epoch: int, places: np.ndarray, real: int) -> Draw:
        draw, ends = Draw(places, real), self._seeds.nodes_at(places)
        facts = np.concatenate([np.array([seed, epoch], np.uint64).view(np.int64), *ends])
        random = np.array([xxhash.xxh3_64_intdigest(facts.data)], np.uint64)
        first = self._ends_of_links(draw, ends, random) if len(ends) == 2 else dict(zip(self._seeds.end_types, ends))
        for node_type, numbering in self._numberings.items():
            numbering.begin(first.get(node_type, ends[0][:0]))
            draw.per_hop[node_type] = [numbering.count]
        draw.per_hop |= {kind: [] for kind in self._edges}
        for hop in range(self._hops):
            for kind, counts in self._fan_outs.items():
                draw.per_hop[kind].append(self._follow(kind, counts[hop], draw, random))
            for node_type, numbering in self._numberings.items():
                draw.per_hop[node_type].append(numbering.count - sum(draw.per_hop[node_type]))
        draw.nodes = {kind: numbering.nodes for kind, numbering in self._numberings.items()}
        draw.edges = {kind: rows[:, : sum(draw.per_hop[kind])] for kind, rows in self._edges.items()}
        return draw

    def _ends_of_links(self, draw: Draw, ends: list[np.ndarray], random: np.ndarray) -> dict[NodeType, np.ndarray]:
        """The sorted distinct ones, with those of the negatives."""
        (source, target), positives = self._seeds.end_types, len(draw.places)
        count = positives + math.ceil(positives * self._seeds.negatives)
        _require_room(count)
        pairs = np.empty((2, count), np.int64)
        for row, given, kind in zip(pairs, ends, (source, target)):
            row[:positives] = given
            fill_at_random(random, kind.count, row[positives:])
        found = {}
        for kind, rows in {source: pairs}.items() if source is target else zip((source, target), pairs):
            found[kind], numbers = np.unique(rows, return_inverse=True)
            rows[...] = numbers.reshape(rows.shape)
        draw.label_index = pairs
        return found

    def _follow(self, kind: EdgeType, fan_out: int, draw: Draw, random: np.ndarray) -> int:
        """From the nodes that the hop before has found. Returns how many edges."""
        *earlier, latest = draw.per_hop[kind.target]
        if not (fan_out and latest and kind.count):
            return 0
        first, used = sum(earlier), sum(draw.per_hop[kind])
        hop = Hop(kind, self._indexes[kind], self._numberings[kind.target].nodes[first : first + latest], fan_out)
        if used + hop.count > self._edges[kind].shape[1]:
            _require_room(used + hop.count)
            self._edges[kind] = grown(self._edges[kind], used, used + hop.count)
        hop.write(first, random, rows := self._edges[kind][:, used : used + hop.count])
        self._numberings[kind.source].renumber(rows[0])
        return hop.count


def _require_room(edges: int) -> None:
    try:
        memory.require_unless_small(edges * _BYTES_PER_EDGE)
    except memory.OutOfMemoryError as error:
        raise LimitError(
            f"A batch of {edges:,} edges does not fit in the server's memory: {error}. "
            "Use smaller fan-outs, or a smaller batch_size."
        ) from None
