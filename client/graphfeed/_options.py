"""A dataset's options, checked as soon as they are given."""

import numbers
import operator
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError, choices

_CHOICES = {
    "tail": ("exact", "pad", "drop"),
    "format": ("auto", "dict", "pyg"),
    "transport": ("auto", "shm", "grpc"),
}
_FUNCTIONS = {
    "transform": "batch to batch",
    "sample_transform": "sample to sample",
    "collate_fn": "a list of samples to a batch",
}


def whole_number(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not least <= number <= most:
        bounds = f"of at least {least}" if most >= 2**63 - 1 else f"from {least} to {most}"
        raise UsageError(f"{name} must be a whole number {bounds}; got {value!r}.")
    return number


def _names(option: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable):
        raise UsageError(f"{option} must be a list of names; got {value!r}.")
    return (value,) if isinstance(value, str) else tuple(map(str, value))


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on each batch's total nodes, edges, graphs and tokens, in place of a fixed batch size.

    >>> train = RemoteGraphDataset("train", Budget(nodes=16))
    >>> all(len(batch["x"]) <= 16 for batch in train)
    True

    With `static`, every batch is padded to the same shapes with filler graphs, and gains `node_mask`
    and `edge_mask`. Where nodes have positions, filler edges join filler nodes that lie apart.

    >>> train = RemoteGraphDataset("train", Budget(nodes=16, edges=16, static=True))
    >>> {tuple(batch["x"].shape) for batch in train}
    {(16, 4)}

    `tokens` is for padded fields. It limits a batch's rows times its longest padded length, and puts samples of
    like length together.
    """

    nodes: int | None = None
    edges: int | None = None
    graphs: int | None = None
    static: bool = False
    tokens: int | None = None  # the default also serves pickles from before there was such a limit

    def __post_init__(self) -> None:
        given = [name for name in ("nodes", "edges", "graphs", "tokens") if getattr(self, name) is not None]
        if not given:
            raise UsageError("A Budget needs at least one of nodes, edges, graphs and tokens.")
        for name in given:
            object.__setattr__(self, name, whole_number(f"A Budget's {name}", getattr(self, name), 1))
        if self.tokens and self.static:
            raise UsageError(
                "A static Budget pads every sample to the dataset's longest, so tokens cannot apply. "
                "Leave out static=True, or use Budget(graphs=ROWS, static=True)."
            )

    def __repr__(self) -> str:
        tokens = f", tokens={self.tokens}" if self.tokens else ""
        return f"Budget(nodes={self.nodes}, edges={self.edges}, graphs={self.graphs}, static={self.static!r}{tokens})"


@dataclass
class Settings:
    batch_size: int | Budget
    shuffle: bool
    seed: int
    tail: str
    fields: Iterable[str] | None
    format: str
    transform: Callable[[Any], Any] | None
    device: torch.device | str | int | None
    rank: int | None
    world_size: int | None
    address: str | os.PathLike[str] | None
    transport: str
    timeout: float
    # These defaults also serve pickles from before there were such options.
    follow_batch: Iterable[str] | None = None
    sample_transform: Callable[[Any], Any] | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    num_workers: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.batch_size, Budget):
            self.batch_size = whole_number("batch_size", self.batch_size, 1)
        self.seed = whole_number("seed", self.seed, -(2**63), 2**64 - 1)
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                raise UsageError(f"There is no {name} {value!r}. {choices(str(value), allowed)}")
        if self.shuffle not in (True, False, None):
            raise UsageError(f"shuffle must be True or False; got {self.shuffle!r}.")
        if self.fields is not None:
            self.fields = _names("fields", self.fields)
            if not self.fields:
                raise UsageError("fields is empty. Name the keys that you want, or pass None for all.")
        if self.follow_batch is not None:
            self.follow_batch = _names("follow_batch", self.follow_batch)
        for name, does in _FUNCTIONS.items():
            if (value := getattr(self, name)) is not None and not callable(value):
                raise UsageError(f"{name} must be a function from {does}; got {value!r}.")
        self.num_workers = whole_number("num_workers", self.num_workers, 0)
        if self.collate_fn is not None:
            self._refuse_shaping()
        if self.world_size is not None:
            self.world_size = whole_number("world_size", self.world_size, 1, 2**20)
        if self.rank is not None:
            self.rank = whole_number("rank", self.rank, 0, (self.world_size or 2**20) - 1)
        if not isinstance(self.timeout, numbers.Real) or not self.timeout > 0:
            raise UsageError(f"timeout must be a number of seconds above 0; got {self.timeout!r}.")
        if self.device not in ("auto", None) and not isinstance(self.device, int):
            try:
                torch.device(self.device)
            except (RuntimeError, TypeError):
                raise UsageError(f'device must be "auto" or a torch device; got {self.device!r}.') from None

    @property
    def changes_samples(self) -> bool:
        """Then the batches are made here, and not by the server."""
        return self.sample_transform is not None or self.collate_fn is not None

    def without_batch_transform(self) -> "Settings":
        return replace(self, transform=None)

    def _refuse_shaping(self) -> None:
        shaping = {
            "fields=": self.fields,
            "follow_batch=": self.follow_batch,
            "format=": self.format != "auto",
            "a static Budget": isinstance(self.batch_size, Budget) and self.batch_size.static,
        }
        for option in filter(shaping.get, shaping):
            raise UsageError(
                f"What collate_fn returns is the batch, so {option} cannot apply. Leave out one of the two: "
                "sample_transform= changes samples and keeps graphfeed's batches."
            )

    def request(self) -> pb.StreamRequest:
        request = pb.StreamRequest(
            shuffle=bool(self.shuffle),
            seed=self.seed % 2**64,
            tail=self.tail,
            fields=self.fields,
            format=self.format,
            follow_batch=self.follow_batch,
        )
        size = self.batch_size
        if not isinstance(size, Budget):
            request.batch_size = size
            return request
        totals: dict[str, Any] = {"nodes": size.nodes, "edges": size.edges, "graphs": size.graphs}
        if size.tokens:
            request.token_budget.CopyFrom(pb.TokenBudget(**totals, tokens=size.tokens))
        else:
            request.budget.CopyFrom(pb.Budget(**totals, static=bool(size.static)))
        return request
