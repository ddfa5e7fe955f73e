"""What a dataset counts for `stats()`."""

from .._info import Stats


class Counters:
    batches = 0
    bytes = 0
    wait_seconds = 0.0
    unpinned_batches = 0

    def stats(self) -> Stats:
        return Stats(self.batches, self.bytes, self.wait_seconds, self.unpinned_batches)
