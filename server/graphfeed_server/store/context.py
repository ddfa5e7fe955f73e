"""What all the steps of one dataset's load share."""

from dataclasses import dataclass, field

from graphfeed_protos.dtypes import DTYPES

from ..progress import Progress
from .buffer import Allocator
from .faults import Faults
from .pool import Pool

# Equal values of this many bytes are stored once. Below it, remembering a file's values costs more than it saves.
SHARE_FROM_IN_FILES = 2048
SHARE_FROM_IN_CODE = 32  # a join repeats its small parts too


@dataclass
class Context:
    faults: Faults
    allocator: Allocator
    progress: Progress
    share_from: int = SHARE_FROM_IN_FILES
    has_structures: bool = False  # the source is in one of ASE's formats
    warnings: list[str] = field(default_factory=list)  # for the trainer's user
    pools: dict[tuple[str, str, str, int], Pool] = field(default_factory=dict)  # the same for all of a source's parts

    def pool(self, name: str, holder: str, dtype: str, ndim: int) -> Pool:
        if (key := (name, holder, dtype, ndim)) not in self.pools:
            self.pools[key] = Pool(DTYPES[dtype], self.allocator, self.progress)
        return self.pools[key]

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
