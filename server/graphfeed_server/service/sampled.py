"""The answers to a request that has `sampling`, whose samples are the seeds in one large graph."""

import contextlib
from collections.abc import Sequence

import numpy as np

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPE_NAMES
from graphfeed_protos.errors import GraphFeedError, UsageError, choices
from graphfeed_protos.text import printable

from ..collate.collator import PAIR_FROM_BYTES
from ..plan.steps import Share
from ..rules.schema import Dataset, Field
from ..sampling.draw import Sampler
from ..sampling.graph import Graph, NodeType
from ..sampling.index import Indexes
from ..sampling.recipe import SampledRecipe
from ..sampling.seeds import find_fan_outs, find_seeds
from ..sampling.writer import LaidOut, Writer
from ..store.mapped_files import Guard
from .describe import LARGEST_COLUMN, describe
from .feed import PlannedFeed
from .planning import plan_seeds

_MEASURED_STEPS, _MEASURED_BYTES = 8, 16 << 20


class SampledFeed(PlannedFeed):
    fewest_slots = 3  # the trainer's last two batches, and one ahead: each may take hundreds of megabytes

    def __init__(self, dataset: Dataset, request: pb.StreamRequest, indexes: Indexes) -> None:
        if request.follow_batch or request.start.rows:
            raise UsageError(
                "neighbors() and links() give one graph for each step, so neither follow_batch nor take()."
            )
        self._guard, self._indexes, self._seed = Guard(dataset.field_arrays), indexes, request.seed
        self._graph = graph = Graph(dataset, request.sampling)
        self._seeds = self._guard.read(find_seeds, graph, request.sampling)
        self._fan_outs = find_fan_outs(graph, request.sampling)
        recipe = self._guard.read(SampledRecipe, graph, self._seeds, request.fields, request.format or "auto")
        plan, warnings = plan_seeds(dataset.name, self._seeds.count, request), [*self._seeds.warnings, *recipe.warnings]
        if plan.has_repeats and not recipe.has_sample_mask:
            warnings.append("some batches repeat seeds as filler, and have no sample_mask. Add it to fields=.")
        super().__init__(plan, request, [each.array for each in recipe.outputs], recipe.tree, map(printable, warnings))
        self.header.has_seeds = True
        self._writer, self._guard_of_draws = Writer(recipe.outputs), Guard(dataset.field_arrays)
        self._latest: tuple[tuple[Share, int, int], LaidOut] | None = None

    def prepare(self) -> None:
        """Builds the indexes that are lacking, and compiles, while the client still hears heartbeats."""
        self._sampler = Sampler(self._graph, self._seeds, self._fan_outs, self._indexes)
        while planning := self.plan_ready():
            planning.result()
        self._laid_out(self.step)

    def write(self, targets: Sequence[int], room: int) -> list[list[int]]:
        layouts = []
        for target in targets[: self._steps - self.step]:
            if not (batch := self._guard.read(self._write_step, target, room)):
                break
            layouts.append(batch.layout)
            self.step += 1
            if batch.size >= PAIR_FROM_BYTES:  # the trainer should not wait for another
                break
        return layouts

    def room_for_next_steps(self) -> int:
        """Nothing bounds a batch usefully, so a few real ones are measured, or one if it is large."""
        sizes: list[int] = []
        for step in range(self.step, min(self.step + _MEASURED_STEPS, self._steps)):
            if sum(sizes) < _MEASURED_BYTES:
                sizes.append(self._laid_out(step).size)
        return max(sizes)

    def _write_step(self, target: int, room: int) -> LaidOut | None:
        if (batch := self._laid_out(self.step)).size > room:
            return None
        self._writer.write(batch, target, self._draw_ahead)
        return batch

    def _draw_ahead(self) -> None:
        if self.step + 1 < self._steps:
            with contextlib.suppress(GraphFeedError):  # it is raised again at its own step
                self._laid_out(self.step + 1)

    def _laid_out(self, step: int) -> LaidOut:
        share, latest = self._in_use, self._latest
        assert share is not None
        if not latest or latest[0][0] is not share or latest[0][1:] != (self.epoch, step):
            self._latest = None  # the next draw overwrites its arrays, even if it fails
            places = share.samples[share.bounds[step] : share.bounds[step + 1]]
            arguments = self._seed, self.epoch, places, int(share.real[step])
            batch = self._guard_of_draws.read(lambda: self._writer.lay_out(self._sampler.draw(*arguments)))
            latest = self._latest = (share, self.epoch, step), batch
        return latest[1]


def describe_seeds(dataset: Dataset, sampling: pb.Sampling) -> pb.Description:
    graph, description = Graph(dataset, sampling), describe(dataset)
    description.num_samples = description.source_samples = find_seeds(graph, sampling).count
    find_fan_outs(graph, sampling)
    # Those that offer a rule are about joining many graphs, and following one could do harm here.
    description.warnings[:] = [each for each in description.warnings if "--rule" not in each or "how many" in each]
    description.spare_nodes, description.has_seeds = 0, True
    return description


def seed_column(dataset: Dataset, name: str, sampling: pb.Sampling) -> pb.ColumnReply:
    graph = Graph(dataset, sampling)
    seeds = find_seeds(graph, sampling)
    places, owner = np.arange(seeds.count), seeds.owner
    columns = {"sample_index": lambda: places, "input_id": lambda: seeds.input_ids(places)}
    if isinstance(owner, NodeType):
        columns["n_id"] = lambda: seeds.nodes_at(places)[0]
        for key, field in owner.group.children.items():
            if isinstance(field, Field) and field.dtype and (values := graph.values(field)).shape[:1] == (owner.count,):
                columns[str(key)] = lambda values=values: values.take(seeds.nodes_at(places)[0], 0)  # type: ignore[misc]
    elif (labels := seeds.labels) is not None:
        columns["edge_label"] = lambda: labels
    if name not in columns:
        raise UsageError(f"The seeds of {dataset.name} have no field {name}. {choices(name, columns)}")
    if (column := columns[name]()).nbytes > LARGEST_COLUMN:
        raise UsageError(f"{name} takes more than 2 GiB, too much for a column. Iterate over whole() instead.")
    shape = column.shape[:1] if column.size == len(column) else column.shape
    return pb.ColumnReply(dtype=DTYPE_NAMES[column.dtype], shape=shape, data=column.tobytes())
