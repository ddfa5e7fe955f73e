"""How far a load has got. The loading thread writes, and any other may read."""

import time
from dataclasses import dataclass

from graphfeed_protos import graphfeed_pb2 as pb

from . import memory


@dataclass
class Progress:
    dataset: str = ""
    stage: str = "starting"
    bytes_read: int = 0
    bytes_total: int = 0
    samples: int = 0
    samples_total: int = 0  # 0 where it is not known
    _ticks: int = 1
    _began: float = 0

    def begin(self, dataset: str, bytes_total: int) -> None:
        self.dataset, self.bytes_total, self.bytes_read, self.samples = dataset, bytes_total, 0, 0
        self.samples_total, self._began = 0, time.monotonic()
        self.enter("reading")

    def enter(self, stage: str) -> None:
        self.stage = stage
        self.tick()

    def read(self, count: int) -> None:
        self.bytes_read += count
        self.tick()

    def tick(self) -> None:
        self._ticks += 1

    def message(self) -> pb.LoadProgress:
        return pb.LoadProgress(
            dataset=self.dataset,
            stage=self.stage,
            bytes_read=self.bytes_read,
            bytes_total=self.bytes_total,
            samples=self.samples,
            work=self.work,
            samples_total=self.samples_total,
            seconds=time.monotonic() - self._began if self.stage == "reading" else 0,
        )

    @property
    def work(self) -> int:
        # A user's factory reports nothing while it loads its own files, but its memory grows.
        return self._ticks + (memory.peak_bytes() >> 20)
