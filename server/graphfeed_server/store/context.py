"""What all the steps of one dataset's load share."""

from dataclasses import dataclass, field

from ..progress import Progress
from .buffer import Allocator
from .faults import Faults

# Equal values of this many bytes are stored once. Below it, remembering a file's values costs more than it saves.
SHARE_FROM_IN_FILES = 2048
SHARE_FROM_IN_CODE = 32  # a join repeats its small parts too


@dataclass
class Context:
    faults: Faults
    allocator: Allocator
    progress: Progress
    share_from: int = SHARE_FROM_IN_FILES
    warnings: list[str] = field(default_factory=list)  # for the trainer's user

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
