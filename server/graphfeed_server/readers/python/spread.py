"""Makes samples with the user's code in workers, and hands them to a sink as one process would."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
import xxhash

from graphfeed_protos.errors import LoadError

from ..samples import CHUNK_SAMPLES, FIDELITY, BadSample, EnoughSamples, Fidelity, Sink
from .objects import Snapshots, hash_of
from .workers import Task, WorkerDied, Workers, dumps

Make = Callable[[Any, Callable[[str], None]], Iterable[Any]]  # from an item and a way to warn, to its samples
_TASK_SECONDS, _TASK_BYTES = 0.05, 4 << 20
_PICKLING_ERRORS = (pickle.PickleError, TypeError, AttributeError, RuntimeError, ValueError, RecursionError)
_DEPENDS_ON_THE_PROCESS = (
    "comes out otherwise in another worker. So your code keeps something from one sample to the next, such as a "
    "vocabulary that grows, or draws from a generator of its own; or else pickling changes the sample.\n"
    "Build such a table beforehand, seed that generator for each sample, give plain values, or leave out --workers."
)


class _Made(NamedTuple):
    samples: list[Any]
    warnings: list[str]
    hashes: list[int]  # of the samples of its first item
    has_lost_fidelity: bool = False


class _Share(NamedTuple):
    first: int  # the number of its first item
    items: int
    is_check: bool = False


class Spread:
    def __init__(self, workers: int, make: Make, sink: Sink, salt: int, first_item: Any) -> None:
        """`salt` tells it from the others of one load, whose random draws must differ."""
        self._make, self._sink, self._fidelity = make, sink, FIDELITY.get(Fidelity())
        self._first_item = first_item  # a worker inherits it, to check that pickling an item changes nothing
        self._only_checks = 1 if workers == 1 else -1
        self._seeds = _Seeds(salt)
        self._items: list[Any] = []
        self._given = self._delivered = self._bytes = self._next_check = 0
        self._size = 1  # of a task, in items
        self._unchecked: Task | None = None
        self._workers = Workers(max(workers, 2), self._work)
        self._workers.start()

    @property
    def pending(self) -> int:
        return self._given + len(self._items) - self._delivered

    def add(self, item: Any) -> None:
        """It keeps no reference to the item."""
        if type(item) is not int:
            item = self._pickled(item)
            self._bytes += len(item)
        self._items.append(item)
        if len(self._items) >= self._size or self._bytes >= _TASK_BYTES:
            self._give()

    def finish(self) -> None:
        if self._items:
            self._give()
        for task in self._workers.rest():
            self._deliver(task)

    def close(self) -> None:
        self._workers.close()

    def _pickled(self, item: Any) -> bytes:
        try:
            return dumps(item)
        except _PICKLING_ERRORS as error:
            problem = f"cannot be pickled for a worker: {error}.\nHave the source give plain values, or no --workers."
            return dumps(BadSample(problem, stops=True))

    def _give(self) -> None:
        items, first, workers = self._items, self._given, self._workers
        self._items, self._bytes, self._given = [], 0, first + len(items)
        for task in workers.give((first, items), _Share(first, len(items)), not_to=self._only_checks):
            self._deliver(task)
        if first >= self._next_check:
            self._next_check = 2 * first + 2
            for task in workers.give(
                (first, items[:1] if first else [None]), _Share(first, 1, True), not_to=workers.last_worker
            ):
                self._deliver(task)

    def _deliver(self, task: Task) -> None:
        share = task.about
        if isinstance(task.error, WorkerDied):
            problem = (
                f"the worker that had it {task.error.cause}.\nMend or leave out this sample, or use fewer --workers."
            )
            self._stop(max(task.error.mark, share.first) - self._delivered, problem)
        if task.error:
            raise task.error
        self._fidelity.is_lost |= task.result.has_lost_fidelity
        for warning in task.result.warnings:
            self._sink.warn(warning)
        if share.is_check:
            if self._unchecked and self._unchecked.result.hashes != task.result.hashes:
                raise LoadError(f"sample {share.first} {_DEPENDS_ON_THE_PROCESS}")
            return
        fitting = min(_TASK_SECONDS / max(task.seconds, 1e-6), _TASK_BYTES / task.size) * share.items
        self._size = max(min(int(fitting), 2 * self._size, CHUNK_SAMPLES), 1)
        self._unchecked, self._delivered = task, self._delivered + share.items
        try:
            self._sink.add(task.result.samples)
        except EnoughSamples:
            self._items.clear()
            self._workers.close()
            raise

    def _stop(self, ahead: int, problem: str) -> None:
        """The sink knows the file and the place of a sample, so the ones before it get stand-ins."""
        self._sink.add([*[None] * ahead, BadSample(problem, stops=True)])

    def _work(self, task: tuple[int, list[Any]]) -> _Made:
        made = _Made([], [], [])
        snapshots = Snapshots(cast(Sink, SimpleNamespace(add=made.samples.extend)), copies_all=True)
        for number, item in enumerate(task[1], task[0]):
            self._workers.mark(number)
            self._seeds.start(number)
            item = self._first_item if item is None else item if type(item) is int else pickle.loads(item)
            for sample in self._make(item, made.warnings.append):
                snapshots.add(sample)
            if number == task[0]:
                snapshots.flush()
                made.hashes.extend(map(hash_of, made.samples))
        snapshots.flush()
        made.warnings[:] = dict.fromkeys(made.warnings)
        return made._replace(has_lost_fidelity=self._fidelity.is_lost)


class _Seeds:
    """Forks would all draw the same numbers. Each item gets its own, which follow from the user's seeds."""

    def __init__(self, salt: int) -> None:
        torch = sys.modules.get("torch")
        of_torch = torch.default_generator.get_state().numpy().tobytes() if torch else b""
        states = pickle.dumps(random.getstate()), pickle.dumps(np.random.get_state()), of_torch
        self._bases = [xxhash.xxh32_intdigest(state, salt) for state in states]

    def start(self, number: int) -> None:
        python, numpy, of_torch = ((base + number) % 2**32 for base in self._bases)
        random.seed(python)
        np.random.seed(numpy)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(of_torch)
