"""Where a dataset stands, and how that is saved."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import DataChangedError, UsageError

STATE_VERSION = 1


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


class Cursor:
    """A position, with the rules by which passes and `set_epoch` move it."""

    def __init__(self) -> None:
        self.position = Position()
        self.world_size = 0  # under which the position's steps were taken
        self.last = Position()  # of the final batch of the latest pass
        self.just_finished = False  # the epoch before this one, with no step since
        self.is_restored = False  # the next pass goes on from here, rather than starting the epoch again
        self.is_resumed = False  # a pass went on from the middle of this epoch, and has not reached its end
        self.is_spent = False  # the next pass is the empty rest of the epoch that just finished
        self.is_explicit = False  # the user has called set_epoch
        self.is_freshly_set = False  # and no pass has begun since
        self.is_with_workers = False  # the last pass was made by a copy, in a loader's worker
        self.refusal = ""  # why such a copy may not be used
        self.restarts = 0
        self.moves = 0  # a pass that began before the last move no longer owns the position

    @property
    def epoch(self) -> int:
        return self.position.epoch - self.is_spent

    def set_epoch(self, epoch: int) -> None:
        self.is_explicit = self.is_freshly_set = True
        self.is_with_workers = False
        self.go_to_epoch(epoch)

    def go_to_epoch(self, epoch: int) -> None:
        self.restarts = 0
        if self.is_restored and self.just_finished and epoch == self.position.epoch - 1:
            self.is_spent = True
        elif epoch == self.position.epoch:
            self.is_spent = False
            if not self.is_restored:
                self.position = Position(epoch)
        else:
            self._move(Position(epoch), restored=False)

    def go_to_step(self, step: int, world_size: int) -> None:
        self._move(Position(self.epoch, step), restored=True)
        self.world_size = world_size

    def go_to_end(self) -> None:
        self._move(Position(self.epoch + 1), restored=True)
        self.is_spent = self.just_finished = True

    def begin_pass(self, world_size: int) -> Position | None:
        """None for a pass that has nothing left."""
        self.is_freshly_set = self.is_with_workers = False
        if self.is_spent:
            self.is_spent = self.is_restored = False
            return None
        if self.is_restored:
            return self.position.moved(self.world_size, world_size)
        self.restarts += self.position.steps_taken > 0
        return Position(self.position.epoch)

    def repeat_warnings(self, is_random: bool) -> list[str]:
        """For a pass that has just begun."""
        undoes_resume = self.is_resumed and not self.is_restored
        self.is_resumed = self.is_restored and self.position.steps_taken > 0
        if undoes_resume:
            return [
                "a pass that resumed in mid-epoch was abandoned, so this one starts over and repeats samples. "
                "Look at batches before load_state_dict(), or through a view such as whole()."
            ]
        if is_random and self.restarts == 2:
            return ["this epoch starts over yet again, in the same order. If you stop epochs early, call set_epoch()."]
        return []

    def advance(self, position: Position, world_size: int) -> None:
        self.position, self.world_size, self.is_restored = position, world_size, False
        self.just_finished = not position.step
        if self.just_finished:
            self.restarts, self.is_resumed = 0, False

    def save(self, fingerprint: str, settings: dict[str, str], *, repeat_latest: bool) -> dict[str, Any]:
        position, just_finished = self.position, self.just_finished
        if repeat_latest and not self.is_restored and (position.step or just_finished):
            position, just_finished = self.last if just_finished else position._replace(step=position.step - 1), False
        return {
            "version": STATE_VERSION,
            "epoch": position.epoch,
            "step": position.step,
            "world_size": self.world_size if position.step else 0,
            "earlier": [list(leg) for leg in position.earlier],
            "just_finished": just_finished,
            "fingerprint": fingerprint,
            "settings": settings,
        }

    def restore(self, state: Mapping[str, Any], name: str, fingerprint: str, settings: dict[str, str]) -> None:
        version = state.get("version") if isinstance(state, Mapping) else None
        if type(version) is int and version > STATE_VERSION:
            raise UsageError(
                f"This state has version {version}, and this graphfeed reads {STATE_VERSION}. Upgrade graphfeed."
            )
        try:
            earlier = tuple((_count(size), _count(steps)) for size, steps in state["earlier"])
            position = Position(_count(state["epoch"]), _count(state["step"]), earlier)
            world_size, just_finished = _count(state["world_size"]), bool(state["just_finished"])
            saved_fingerprint, saved = state["fingerprint"], {key: state["settings"][key] for key in settings}
            if version != STATE_VERSION or (position.step and not world_size) or not all(map(all, earlier)):
                raise ValueError
        except (KeyError, TypeError, ValueError, IndexError):
            raise UsageError(
                "This is not a RemoteGraphDataset's state. Pass what state_dict() returned, unchanged."
            ) from None
        if saved_fingerprint != fingerprint:
            raise DataChangedError(
                f"This state was saved from other data than {name}: its fingerprint is {saved_fingerprint}, and the "
                f"server's {fingerprint}. Serve the same data with the same options, or start afresh with set_epoch()."
            )
        if changed := [
            f"{key} was {saved[key]}, and is {value}" for key, value in settings.items() if saved[key] != value
        ]:
            raise UsageError(
                f"This state of {name} was saved under other settings: {'; '.join(changed)}. "
                "Use the same settings, or start afresh with set_epoch()."
            )
        # StatefulDataLoader restores only as its pass begins, and so after the set_epoch of that pass.
        is_spent = just_finished and self.is_freshly_set and self.epoch == position.epoch - 1
        self._move(position, restored=True)
        self.world_size, self.just_finished, self.is_spent = world_size, just_finished, is_spent
        self.is_with_workers = False

    def _move(self, position: Position, *, restored: bool) -> None:
        self.position, self.is_restored, self.is_spent, self.just_finished = position, restored, False, False
        self.restarts, self.is_resumed = 0, False
        self.moves += 1


def has_spare_nodes(state: Any) -> bool:
    """Whether a state's Budget names them. Version 0.1 never did, and refuses such a state as of other settings."""
    try:
        return "spare_nodes=" in state["settings"]["batch_size"]
    except (KeyError, TypeError, IndexError):
        return False  # `restore` says what is wrong


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError
    return value
