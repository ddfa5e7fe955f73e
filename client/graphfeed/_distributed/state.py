"""What `state_dict` gives, and the checks on it when it comes back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from graphfeed_protos.errors import DataChangedError, UsageError

from .position import Position

STATE_VERSION = 1


class State(NamedTuple):
    position: Position
    world_size: int  # under which the position's steps were taken
    just_finished: bool  # the epoch before the position's, with no step since


def write_state(state: State, fingerprint: str, settings: dict[str, str]) -> dict[str, Any]:
    position = state.position
    return {
        "version": STATE_VERSION,
        "epoch": position.epoch,
        "step": position.step,
        "world_size": state.world_size if position.step else 0,
        "earlier": [list(leg) for leg in position.earlier],
        "just_finished": state.just_finished,
        "fingerprint": fingerprint,
        "settings": settings,
    }


def read_state(state: Mapping[str, Any], name: str, fingerprint: str, settings: dict[str, str]) -> State:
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
    if changed := [f"{key} was {saved[key]}, and is {value}" for key, value in settings.items() if saved[key] != value]:
        raise UsageError(
            f"This state of {name} was saved under other settings: {'; '.join(changed)}. "
            "Use the same settings, or start afresh with set_epoch()."
        )
    return State(position, world_size, just_finished)


def has_spare_nodes(state: Any) -> bool:
    """Whether a state's Budget names them. Version 0.1 never did, and refuses such a state as of other settings."""
    try:
        return "spare_nodes=" in state["settings"]["batch_size"]
    except (KeyError, TypeError, IndexError):
        return False  # `read_state` says what is wrong


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError
    return value
