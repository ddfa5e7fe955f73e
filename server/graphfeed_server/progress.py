"""How far a load has got. The loading thread writes, and any other may read."""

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
    _ticks: int = 1

    def begin(self, dataset: str, bytes_total: int) -> None:
        self.dataset, self.bytes_total, self.bytes_read, self.samples = dataset, bytes_total, 0, 0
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
        )

    @property
    def work(self) -> int:
        # A user's factory reports nothing while it loads its own files, but its memory grows.
        return self._ticks + (memory.peak_bytes() >> 20)
