"""Checks a stream request against its dataset, and makes its planner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfeed_common.batches.corners import CORNERS, ends_with_positions, spare_nodes
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import LimitError, UsageError, choices
from graphfeed_protos.text import printable

from .. import memory
from ..collate.static import StaticShape, numbered
from ..plan import budget
from ..plan.planner import BudgetPlanner, FixedPlanner, Legs, Sampling
from ..plan.steps import TAILS, Share
from ..plan.tokens import TokenLimits, TokenPlanner
from ..rules.schema import FIRST_STORED, Dataset
from . import padded_lengths

MAX_WORLD_SIZE = 2**20
_MAX_BUDGET = 2**40
_MAX_STATIC_GRAPHS = 2**22
_PLAN_BYTES_PER_SAMPLE = 40

Planner = FixedPlanner | BudgetPlanner | TokenPlanner


@dataclass
class StreamPlan:
    planner: Planner
    rank: int
    rows: np.ndarray | None  # of the subset, in the dataset
    static: StaticShape | None = None
    warnings: Sequence[str] = ()

    @property
    def has_repeats(self) -> bool:
        planner = self.planner
        length, ranks = planner.sampling.length, planner.world_size
        is_padded = isinstance(planner, FixedPlanner) and planner.tail == "pad"
        return bool(length % ranks) if is_padded else length < planner.steps_per_epoch * ranks

    def share(self, epoch: int, earlier: Legs) -> Share:
        if any(not 0 < world_size <= MAX_WORLD_SIZE for world_size, _ in earlier):
            raise UsageError("The position names a world size that is not valid. Load an unchanged state_dict.")
        try:
            share = self.planner.share(self.rank, epoch, earlier)
        except IndexError as error:
            raise UsageError(f"The position is past the epoch's end: {error}. Load an unchanged state_dict.") from None
        if self.rows is not None:
            share.samples = self.rows[share.samples]
        return share


def plan_seeds(name: str, count: int, request: pb.StreamRequest) -> StreamPlan:
    if request.WhichOneof("size") != "batch_size":
        raise UsageError("Seeds are dealt by a batch_size, and not by a budget.")
    rows = _numbers(request.subset, "<i8", "subset") if request.subset else None
    if rows is not None and not 0 <= rows.min() <= rows.max() < count:
        raise UsageError(f"The subset names a seed that is not among the {count:,} of {name}.")
    return _fixed_plan(name, _sampling(count if rows is None else len(rows), request), rows, request)


def plan_stream(dataset: Dataset, request: pb.StreamRequest) -> StreamPlan:
    if request.HasField("sampling"):
        raise UsageError("Only Plan and Stream take a request with sampling.")
    world_size, tail = _world_size_and_tail(request)
    rows = _rows(dataset, request.subset)
    sampling = _sampling(len(dataset) if rows is None else len(rows), request)
    if tail == "pad" and request.WhichOneof("size") in ("budget", "token_budget"):
        raise UsageError('tail="pad" gives every rank as many graphs, which a Budget cannot. Use tail="exact".')
    if request.HasField("token_budget"):
        tokens, warnings = _token_limits(dataset, rows, sampling, request)
        by_length = TokenPlanner(sampling, tokens, world_size, request.token_budget.keeps_order)
        return StreamPlan(by_length, request.rank, rows, warnings=list(map(printable, warnings)))
    if request.HasField("budget"):
        limits, static = _limits(dataset, rows, sampling, request.budget)
        room, warnings = _filler_room(dataset, rows, request.budget, limits, static) if static else (None, [])
        return StreamPlan(BudgetPlanner(sampling, limits, world_size, room), request.rank, rows, static, warnings)
    return _fixed_plan(dataset.name, sampling, rows, request)


def _world_size_and_tail(request: pb.StreamRequest) -> tuple[int, str]:
    world_size, tail = request.world_size or 1, request.tail or "exact"
    if not request.rank < world_size <= MAX_WORLD_SIZE:
        raise UsageError(
            f"rank must be below world_size, at most {MAX_WORLD_SIZE:,}; got {request.rank} of {world_size}."
        )
    if tail not in TAILS:
        raise UsageError(f"There is no tail {tail!r}. {choices(tail, TAILS)}")
    return world_size, tail


def _fixed_plan(name: str, sampling: Sampling, rows: np.ndarray | None, request: pb.StreamRequest) -> StreamPlan:
    world_size, tail = _world_size_and_tail(request)
    if not request.batch_size:
        raise UsageError("A request needs a batch_size of at least 1, or a budget.")
    planner = FixedPlanner(sampling, request.batch_size, tail, world_size)
    if not planner.steps_per_epoch:
        raise UsageError(
            f'tail="drop" leaves no step: {name} has {sampling.length:,} samples here, and a step takes '
            f'{request.batch_size:,} on each of {world_size} ranks. Use a smaller batch_size, or tail="exact".'
        )
    return StreamPlan(planner, request.rank, rows)


def _numbers(data: bytes, dtype: str, name: str) -> np.ndarray:
    if len(data) % 8:
        raise UsageError(f"{name} must hold numbers of 8 bytes; got {len(data)} bytes.")
    return np.frombuffer(data, dtype)


def _rows(dataset: Dataset, subset: bytes) -> np.ndarray | None:
    if not subset:
        return None
    indices = _numbers(subset, "<i8", "subset")
    row_of = np.full(dataset.source_samples + 1, -1, np.int64)
    row_of[dataset.values(dataset.positions)] = np.arange(len(dataset))
    rows = row_of[np.clip(indices, -1, dataset.source_samples)]
    if rows.min() < 0:
        raise UsageError(f"{dataset.name} has no sample with sample_index {indices[rows.argmin()]}.")
    return rows.astype(np.uint32)


def _sampling(count: int, request: pb.StreamRequest) -> Sampling:
    sampling = Sampling(count, request.shuffle, request.seed)
    if data := request.weights:
        weights = _numbers(data, "<f8", "weights")
        if len(weights) != count or not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise UsageError(f"weights must be {count:,} finite numbers, none negative and not all 0.")
        sampling.cumulative_weights, sampling.draws = (
            np.cumsum(weights / weights.max()),
            request.draws or count,
        )
    if sampling.length >= 2**32 or sampling.length * _PLAN_BYTES_PER_SAMPLE > max(memory.available()[0], 64 << 20):
        raise LimitError(
            f"An epoch of {sampling.length:,} samples is too long to plan in the server's memory. Use fewer."
        )
    return sampling


def _limits(
    dataset: Dataset, rows: np.ndarray | None, sampling: Sampling, given: pb.Budget
) -> tuple[budget.Limits, StaticShape | None]:
    chosen = slice(None) if rows is None else rows
    counts = {"nodes": dataset.node_counts, "edges": dataset.edge_counts}
    wanted = {"nodes": given.nodes, "edges": given.edges, "graphs": given.graphs}
    if not 0 < max(wanted.values()) <= _MAX_BUDGET:
        raise UsageError(f"A Budget needs nodes, edges or graphs, each from 1 to {_MAX_BUDGET:,}.")
    # A static batch keeps room for one filler graph, with a node for the filler edges to point at.
    spare = {"nodes": given.static * len(dataset.node_counts), "edges": 0, "graphs": int(given.static)}
    if given.static and len(dataset.edge_counts) == 1:  # and an edge, if an index numbers edges
        spare["edges"] = int(dataset.edge_counts[0] in numbered(dataset))
    drawn = sampling.can_be_drawn

    sizes, limits = [], []
    for name, limit in wanted.items():
        if limit and not counts.get(name, True):
            raise UsageError(f"{dataset.name} has no {name}, so a Budget cannot limit them. Use a plain batch_size.")
        if limit:
            sizes.append(
                (dataset.total(counts[name])[chosen] if name in counts else np.ones(sampling.count, np.int64)) * drawn
            )
            limits.append(max(limit - spare[name], 1))
            if (largest := int(sizes[-1].max())) > limit - spare[name]:
                index = dataset.values(dataset.positions)[chosen][sizes[-1].argmax()]
                enough = largest + max(spare[name], given.spare_nodes if name == "nodes" else 0)
                raise UsageError(
                    f"{dataset.name}, sample {index}: has {largest:,} {name}, and the Budget allows {limit:,}"
                    f"{', of which a static batch keeps one for filler' if spare[name] else ''}. "
                    f"Raise {name} to at least {enough:,}, or leave such graphs out with subset()."
                )
    found = budget.Limits(np.column_stack(sizes), np.array(limits, np.int64), bool(given.nodes) + bool(given.edges))
    static = None
    if given.static:
        static = _static_shape(dataset, chosen, given, found)
    if not found.balanced:  # equal work still means equal nodes
        nodes = dataset.total(dataset.node_counts)[chosen] if dataset.node_counts else sizes[0]
        found = budget.Limits(np.column_stack([nodes, found.sizes]), np.append(_MAX_BUDGET, found.limits), 1)
    return found, static


def _token_limits(
    dataset: Dataset, rows: np.ndarray | None, sampling: Sampling, request: pb.StreamRequest
) -> tuple[TokenLimits, list[str]]:
    given, chosen = request.token_budget, slice(None) if rows is None else rows
    if not 0 < given.tokens <= _MAX_BUDGET:
        raise UsageError(f"A Budget's tokens must be from 1 to {_MAX_BUDGET:,}.")
    counted = padded_lengths.counted_fields(dataset, request.fields)
    lengths = np.maximum(padded_lengths.longest_of(dataset, counted)[chosen] * sampling.can_be_drawn, 1)
    if (longest := int(lengths.max())) > given.tokens:
        row = np.arange(len(dataset))[chosen][lengths.argmax()]
        field = max(counted, key=lambda each: int(padded_lengths.longest_of(dataset, [each])[row]))
        raise UsageError(
            f"{dataset.name}, sample {dataset.values(dataset.positions)[row]}, field {field.name}: has length "
            f"{longest:,}, and the Budget allows {given.tokens:,} tokens. Raise tokens to at least {longest:,}, "
            "or leave such samples out with subset()."
        )
    sizes, limits = np.empty((sampling.count, 0), np.int64), np.empty(0, np.int64)
    if given.nodes or given.edges or given.graphs:
        totals = pb.Budget(nodes=given.nodes, edges=given.edges, graphs=given.graphs)
        found, _ = _limits(dataset, rows, sampling, totals)
        sizes, limits = found.sizes, found.limits
    warnings = padded_lengths.uncounted_sequences(dataset, request.fields, counted)
    return TokenLimits(lengths, given.tokens, sizes, limits), warnings


def _static_shape(dataset: Dataset, chosen: np.ndarray | slice, given: pb.Budget, limits: budget.Limits) -> StaticShape:
    """Every varying length needs a fixed total. Where the Budget gives none, we add one to `limits`."""
    known = budget.Limits(limits.sizes, limits.limits, limits.balanced)

    def add_limit(sizes: np.ndarray) -> int:
        limit = budget.rarely_reached(sizes, known)
        limits.sizes, limits.limits = np.column_stack([limits.sizes, sizes]), np.append(limits.limits, limit)
        return limit

    lengths = [field.dims[field.axis] for field in dataset.fields if field.join in ("concat", "index")]
    spare = dict.fromkeys(numbered(dataset), 1) | dict.fromkeys(dataset.node_counts, spare_nodes(dataset))
    capacities = {}
    for ref in dict.fromkeys([*dataset.node_counts, *lengths]):
        if given.nodes and dataset.node_counts == [ref]:
            capacities[ref.column] = given.nodes
        elif given.edges and dataset.edge_counts == [ref]:
            capacities[ref.column] = given.edges
        elif ref.column >= FIRST_STORED:
            capacities[ref.column] = add_limit(dataset.values(ref)[chosen]) + spare.get(ref, 0)
    graphs = given.graphs or add_limit(np.ones(len(known.sizes), np.int64)) + 1
    if graphs > _MAX_STATIC_GRAPHS:
        raise UsageError(f"A static batch holds at most {_MAX_STATIC_GRAPHS:,} graphs. Set a lower Budget(graphs=...).")
    return StaticShape(graphs, capacities)


def _filler_room(
    dataset: Dataset, rows: np.ndarray | None, given: pb.Budget, limits: budget.Limits, static: StaticShape
) -> tuple[budget.FillerRoom | None, list[str]]:
    """Where the Budget itself sets the nodes' total, only the plan can leave several for filler. Also warns."""
    needed = spare_nodes(dataset)
    if needed == 1 or not given.nodes or len(dataset.node_counts) > 1:
        return None, []
    risk = "the filler edges have length 0, which can make gradients NaN even where they are masked"
    if given.spare_nodes <= 1:
        return None, [
            f"this run keeps the plan of graphfeed 0.1, so that its saved states stay valid. In a batch with fewer "
            f"than {needed} filler nodes, {risk}. For a plan without such batches, make a new dataset with a "
            "current client, and call set_epoch() in place of load_state_dict()."
        ]
    chosen, spare = slice(None) if rows is None else rows, min(given.spare_nodes, CORNERS)
    lengths = list(dict.fromkeys(ends.field.dims[ends.field.axis] for ends in ends_with_positions(dataset)))
    edges = np.column_stack([dataset.values(ref)[chosen] for ref in lengths])
    capacities = np.array([static.capacities[ref.column] for ref in lengths])
    nodes, most = limits.sizes[:, 0], max(given.nodes - spare, 1)
    narrower = budget.Limits(
        np.column_stack([np.minimum(nodes, most), limits.sizes[:, 1:]]),
        np.append(most, limits.limits[1:]),
        limits.balanced,
    )
    warnings = []
    if (exposed := nodes * (edges < capacities).any(1)).max() > max(given.nodes - spare, 0):
        index, largest = dataset.values(dataset.positions)[chosen][exposed.argmax()], int(exposed.max())
        warnings.append(
            f"sample {index} has {largest:,} nodes, which leaves fewer than {spare} of the Budget's {given.nodes:,} "
            f"for filler. In its batch {risk}. Raise nodes to at least {largest + spare:,}."
        )
    return budget.FillerRoom(narrower, edges, capacities), warnings
