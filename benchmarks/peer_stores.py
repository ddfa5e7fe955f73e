"""The peers that, as graphfeed does, keep one copy of the data for all ranks."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from .peer_atompack import Atompack
from .peer_lmdb import PickledSamples
from .peer_shared import SharedTensors
from .peers import IndexBatches
from .workloads import Workload


class Store(Protocol):
    def loader(self, batches: IndexBatches, workers: int) -> Iterable[Any]: ...


SHARED, ATOMPACK, LMDB = "shared tensors", "Atompack", "LMDB"
STORES: dict[str, Callable[[Workload], Store]] = {SHARED: SharedTensors, ATOMPACK: Atompack, LMDB: PickledSamples}
