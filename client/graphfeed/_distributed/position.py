"""A place in the run of epochs."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from graphfeed_protos import graphfeed_pb2 as pb


class Position(NamedTuple):
    """What has been consumed is a prefix of the epoch's order, and the server works out which from these."""

    epoch: int = 0
    step: int = 0  # since the earlier legs
    earlier: tuple[tuple[int, int], ...] = ()  # the world size and steps of each earlier leg of this epoch

    @property
    def steps_taken(self) -> int:
        return self.step + sum(steps for _, steps in self.earlier)

    def moved(self, old_world_size: int, world_size: int) -> "Position":
        """The same place, for a job of another size."""
        if old_world_size == world_size or not self.step:
            return self
        return Position(self.epoch, 0, (*self.earlier, (old_world_size, self.step)))

    def onward(self, steps: int) -> Iterator["Position"]:
        """From here to the last step of a leg of so many."""
        return map(_from_tuple, zip(repeat(self.epoch), range(self.step, steps), repeat(self.earlier)))

    def after_each(self, steps: int) -> Iterator["Position"]:
        """What follows each of `onward`'s positions."""
        return islice(chain(self.onward(steps), [Position(self.epoch + 1)]), 1, None)

    def message(self) -> pb.Position:
        legs = [pb.Leg(world_size=world_size, steps=steps) for world_size, steps in self.earlier]
        return pb.Position(epoch=self.epoch, step=self.step, earlier=legs)


_from_tuple: Any = partial(tuple.__new__, Position)  # Position(...) runs Python code, and this is once for each batch
