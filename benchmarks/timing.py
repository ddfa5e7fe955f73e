"""Interleaved rounds over loaders, each with the same consumer."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

ROUNDS = 5
_ROUND_SECONDS = 0.8
_LONGEST_EPOCH_SECONDS = 1.5


def read_graphs(batch: Any) -> int:
    """Reads the last element of each tensor, and returns the graphs."""
    for key in ("x", "edge_index", "y", "batch"):
        batch[key].numpy().item(-1)
    ptr = batch["ptr"].numpy()
    ptr.item(-1)
    return len(ptr) - 1


@dataclass
class Contender:
    loader: Iterable[Any]
    consume: Callable[[Any], int] = read_graphs
    whole_epochs: bool = True  # or, for a slow peer, the start of one, without its time to the first batch
    runs_ahead: bool = False  # across epochs, so each round first uses up what it prepared while others ran
    settle: Callable[[], object] = object  # waits for work that the loader has only queued
    rates: list[float] = field(default_factory=list)

    def run_round(self) -> float:
        if self.runs_ahead:
            self.run_epoch()
        samples, seconds = 0, 0.0
        while seconds < _ROUND_SECONDS:
            count, taken = self.run_epoch()
            samples, seconds = samples + count, seconds + taken
        return samples / seconds

    def run_epoch(self) -> tuple[int, float]:
        consume, samples, started = self.consume, 0, time.perf_counter()
        if self.whole_epochs:
            for batch in self.loader:
                samples += consume(batch)
            self.settle()
            return samples, time.perf_counter() - started
        batches = iter(self.loader)
        next(batches)
        started = time.perf_counter()
        for batch in batches:
            samples += consume(batch)
            if time.perf_counter() - started > _LONGEST_EPOCH_SECONDS:
                break
        self.settle()
        return samples, time.perf_counter() - started

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def spread(self) -> float:
        """Half the range, as a share of the median."""
        return (max(self.rates) - min(self.rates)) / 2 / self.rate

    def __str__(self) -> str:
        return f"{self.rate:,.0f} ±{self.spread:.0%}"


def race(contenders: Iterable[Contender], rounds: int = ROUNDS) -> None:
    contenders = list(contenders)
    for _ in range(rounds):
        for contender in contenders:
            contender.rates.append(contender.run_round())
            if not contender.whole_epochs:
                wait_for_quiet()


def best_of_workers(make: Callable[[int], Iterable[Any]], **options: Any) -> tuple[Contender, int]:
    """The faster of 0 and 2 workers, warmed up."""
    trials = []
    for workers in (0, 2):
        trial = Contender(make(workers), **options | {"whole_epochs": False})
        trials.append((trial.run_round(), workers, trial.loader))
        wait_for_quiet()
    _, workers, loader = max(trials, key=lambda each: each[0])
    best = Contender(loader, **options)
    if best.whole_epochs:
        best.run_epoch()
    return best, workers


def wait_for_quiet() -> None:
    """The workers of a pass that was cut short go on prefetching, at the next contender's cost."""
    import psutil

    for _ in range(100):
        if psutil.cpu_percent(0.05) < 15:
            return


def cpu_per_batch(loader: Iterable[Any], seconds: float = 1.5) -> float:
    """Of this whole process, with a consumer that does nothing."""
    batches, started, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - started < seconds:
        for _ in loader:
            batches += 1
    return (time.process_time() - cpu) / batches
