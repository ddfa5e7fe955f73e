"""Where a dataset stands, and the rules by which passes, `set_epoch` and saved states move it."""

import enum
import weakref
from typing import Any

from .position import Position
from .state import State


class Phase(enum.Enum):
    """How the cursor came to its position, which decides what the next pass does."""

    OPEN = "open"  # at an epoch's start, or within a pass from there. The next pass begins at the start
    FINISHED = "finished"  # the same, just after the last batch of the epoch before
    RESUMED = "resumed"  # within a pass that began in mid-epoch. The next pass would repeat samples
    RESTORED = "restored"  # by a state. The next pass goes on from here
    RESTORED_FINISHED = "restored finished"  # by a state that was saved when FINISHED
    SPENT = "spent"  # the same, and asked for the epoch that had finished. The next pass is its empty rest


class Epochs(enum.Enum):
    """Who counts them."""

    AUTOMATIC = "automatic"
    JUST_SET = "just set"  # by set_epoch, with no pass since
    SET_EARLIER = "set earlier"


class Reader(enum.Enum):
    """Who made the latest pass."""

    ORIGINAL = "original"
    WORKER = "worker"  # a copy, whose progress this cursor never hears of


_RESTORED = (Phase.RESTORED, Phase.RESTORED_FINISHED, Phase.SPENT)
_JUST_FINISHED = (Phase.FINISHED, Phase.RESTORED_FINISHED, Phase.SPENT)


class Claim:
    """One pass's right to move the cursor. It lapses when the epoch ends, or the cursor is sent elsewhere."""

    def __init__(self, position: Position, world_size: int, moves: int) -> None:
        self.position, self.world_size, self.moves = position, world_size, moves


class Cursor:
    def __init__(self) -> None:
        self.position = Position()
        self.world_size = 0  # under which the position's steps were taken
        self.last = Position()  # of the final batch of the latest pass
        self.phase, self.epochs, self.reader = Phase.OPEN, Epochs.AUTOMATIC, Reader.ORIGINAL
        self.refusal = ""  # why a worker's copy may not be used
        self.restarts = 0  # of this epoch
        self.moves = 0
        self._claims: weakref.WeakSet[Claim] = weakref.WeakSet()

    @property
    def epoch(self) -> int:
        return self.position.epoch - (self.phase is Phase.SPENT)

    @property
    def is_restored(self) -> bool:
        return self.phase in _RESTORED

    def set_epoch(self, epoch: int) -> None:
        self.epochs, self.reader = Epochs.JUST_SET, Reader.ORIGINAL
        self.go_to_epoch(epoch)

    def go_to_epoch(self, epoch: int) -> None:
        self.restarts = 0
        if self.phase in (Phase.RESTORED_FINISHED, Phase.SPENT) and self.position.epoch - epoch in (0, 1):
            self.phase = Phase.RESTORED_FINISHED if epoch == self.position.epoch else Phase.SPENT
        elif epoch != self.position.epoch:
            self._move(Position(epoch), Phase.OPEN)
        elif not self.is_restored:
            self.position = Position(epoch)
            self._claims.clear()

    def go_to_step(self, step: int, world_size: int) -> None:
        self._move(Position(self.epoch, step), Phase.RESTORED)
        self.world_size = world_size

    def go_to_end(self) -> None:
        self._move(Position(self.epoch + 1), Phase.SPENT)

    def begin_pass(self, world_size: int) -> Claim | None:
        """None for a pass that has nothing left."""
        self.reader = Reader.ORIGINAL
        if self.epochs is Epochs.JUST_SET:
            self.epochs = Epochs.SET_EARLIER
        if self.phase is Phase.SPENT:
            self.phase = Phase.FINISHED
            return None
        if self.is_restored:
            start = self.position.moved(self.world_size, world_size)
        else:
            self.restarts += self.position.steps_taken > 0
            start = Position(self.position.epoch)
        self._claims.add(claim := Claim(start, world_size, self.moves))
        return claim

    def repeat_warnings(self, is_random: bool) -> list[str]:
        """For a pass that has just begun."""
        if self.phase is Phase.RESUMED:
            self.phase = Phase.OPEN
            return [
                "a pass that resumed in mid-epoch was abandoned, so this one starts over and repeats samples. "
                "Look at batches before load_state_dict(), or through a view such as whole()."
            ]
        if is_random and self.restarts == 2:
            return ["this epoch starts over yet again, in the same order. If you stop epochs early, call set_epoch()."]
        return []

    def advance(self, claim: Claim, position: Position) -> None:
        claim.position = position
        if claim.moves != self.moves:
            return
        self.world_size = claim.world_size
        if not position.step:
            return self._move(position, Phase.FINISHED)
        if self.phase is not Phase.OPEN and self.phase is not Phase.RESUMED:
            self.phase = Phase.RESUMED if self.is_restored and self.position.steps_taken else Phase.OPEN
        self.position = position

    def save(self, *, repeat_latest: bool) -> State:
        position, just_finished = self.position, self.phase in _JUST_FINISHED
        if repeat_latest and not self.is_restored and (position.step or just_finished):
            position, just_finished = self.last if just_finished else position._replace(step=position.step - 1), False
        return State(position, self.world_size, just_finished)

    def save_warnings(self) -> list[str]:
        """Nothing tells which of two passes is the trainer's, and which a look at some batches."""
        own = self.position.steps_taken
        furthest = max((claim.position.steps_taken for claim in self._claims), default=0)
        if furthest <= own:
            return []
        return [
            f"this state is at step {own}, where the latest batch came from, but an earlier pass is still open at "
            f"step {furthest}. A resume would repeat the steps between. Look at batches through a view, such as "
            "whole()."
        ]

    def restore(self, state: State) -> None:
        phase = Phase.RESTORED_FINISHED if state.just_finished else Phase.RESTORED
        # StatefulDataLoader restores only as its pass begins, and so after the set_epoch of that pass.
        if state.just_finished and self.epochs is Epochs.JUST_SET and self.epoch == state.position.epoch - 1:
            phase = Phase.SPENT
        self._move(state.position, phase)
        self.world_size, self.reader = state.world_size, Reader.ORIGINAL

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_claims"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "phase" in state else _with_named_states(dict(state)), _claims=weakref.WeakSet())

    def _move(self, position: Position, phase: Phase) -> None:
        self.position, self.phase, self.restarts = position, phase, 0
        self.moves += 1
        self._claims.clear()


def _with_named_states(old: dict[str, Any]) -> dict[str, Any]:
    """A cursor that version 0.1 pickled has booleans in their place."""
    flags = {name for name in list(old) if name.startswith(("is_", "just_")) and old.pop(name)}
    phases = {
        Phase.SPENT: {"is_spent"},
        Phase.RESTORED_FINISHED: {"is_restored", "just_finished"},
        Phase.RESTORED: {"is_restored"},
        Phase.RESUMED: {"is_resumed"},
        Phase.FINISHED: {"just_finished"},
    }
    epochs = {Epochs.JUST_SET: "is_freshly_set", Epochs.SET_EARLIER: "is_explicit"}
    return old | {
        "phase": next((phase for phase, needs in phases.items() if needs <= flags), Phase.OPEN),
        "epochs": next((each for each, flag in epochs.items() if flag in flags), Epochs.AUTOMATIC),
        "reader": Reader.WORKER if "is_with_workers" in flags else Reader.ORIGINAL,
    }
